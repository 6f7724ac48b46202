"""Real processes that are killed, stopped or run out of disk."""

import json
import signal
import subprocess

import pytest

from tests.runs.support import (
    SAVE_EVERY_ROW,
    assert_same_run,
    checkpoints,
    cli,
    contents,
    rows,
    spawn,
    wait,
    write_config,
)

MISHAPS = {"loggers": ["tests.runs.mishaps:Mishap"]}


@pytest.mark.slow
def test_a_run_killed_at_any_moment_resumes_to_the_same_bits(reference, tmp_path):
    config, folder = write_config(tmp_path / "c.toml", SAVE_EVERY_ROW | MISHAPS), tmp_path / "run"

    def killed(mishap, *arguments):
        ending = wait(spawn(*arguments, variables={"MISHAP": mishap}))
        assert ending.status == -signal.SIGKILL, ending

    killed("kill 40", "train", config, "--out", folder)
    assert (checkpoints(folder), len(rows(folder))) == (set(), 1)
    killed("kill 80", "resume", folder)
    assert (checkpoints(folder), len(rows(folder))) == ({"40"}, 2)
    killed("kill_in_save 120", "resume", folder)
    [partial] = checkpoints(folder) - {"40", "80"}
    assert partial.startswith("120")
    assert partial != "120"

    ending = cli("resume", folder)
    assert (ending.status, ending.err) == (0, "")
    assert "resuming from step 80" in ending.out
    assert_same_run(folder, reference)
    assert checkpoints(folder) == {"120", "160"}
    assert len(json.loads((folder / "run.json").read_text())["launches"]) == 4


@pytest.mark.slow
def test_a_live_run_is_locked_and_saves_on_sigterm(reference, tmp_path):
    config, folder = write_config(tmp_path / "c.toml", MISHAPS), tmp_path / "my run"
    options = {"variables": {"MISHAP": "pause 80"}, "stdin": subprocess.PIPE}
    with spawn("train", config, "--out", folder, **options) as process:
        assert "paused\n" in process.stdout
        cli("resume", folder).assert_error(2, "in use by another jaxrl process")
        cli("train", config, "--out", folder).assert_error(2, "already exists")
        assert len(rows(folder)) == 2
        process.terminate()
        ending = wait(process)

    assert ending.status == 128 + signal.SIGTERM
    assert f"stopped at step 80; continue with: jaxrl resume '{folder}'" in ending.err
    assert checkpoints(folder) == {"80"}
    assert cli("resume", folder).status == 0
    assert_same_run(folder, reference)


@pytest.mark.slow
def test_a_full_disk_leaves_earlier_checkpoints_whole(reference, unfinished):
    folder = unfinished
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("loggers = []", f"loggers = {MISHAPS['loggers']}"))
    before = contents(folder / "checkpoints")

    ending = wait(spawn("resume", folder, variables={"MISHAP": "fill_disk 120"}))
    ending.assert_error(1, f"cannot write {folder}/checkpoints/120: File too large")
    assert contents(folder / "checkpoints") == before
    assert cli("resume", folder).status == 0
    assert_same_run(folder, reference)
