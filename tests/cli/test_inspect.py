"""`jaxrl inspect` around its compilers, which tests/compilers runs."""

import dataclasses
import json
import platform
import sys
import tomllib

import pytest

import jaxrl.envs.maze
from jaxrl.cli.inspection import print_report
from jaxrl.inspection.census import Census, Copy, Loop
from jaxrl.inspection.hlo import Array, Frame
from jaxrl.inspection.report import Report
from jaxrl.inspection.targets import TARGETS
from tests.runs.support import ROOT, cli

CLEAN = Report(
    title="dqn on maze-v0",
    devices=1,
    steps_per_iteration=2048,
    census=Census(launches=1234, branches=0, loops=(), copies=()),
    replay_copies=(),
    replay_bytes=10**8,
    state_bytes=11 * 10**7,
    temporary_bytes=2 * 10**9,
    needed_bytes=22 * 10**8,
)


@pytest.fixture(autouse=True)
def _on_linux_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


def set_modules(monkeypatch, target, *modules):
    monkeypatch.setitem(TARGETS, target, dataclasses.replace(TARGETS[target], modules=modules))


@pytest.mark.parametrize("target", TARGETS)
def test_a_missing_compiler_is_named_with_its_extra(target, monkeypatch):
    set_modules(monkeypatch, target, "no_such_compiler")
    ending = cli("inspect", "snake-dqn", "--target", target)
    ending.assert_error(2, f'pip install ".[{target}-compiler]"')
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"{target}-compiler" in project["optional-dependencies"]


@pytest.mark.parametrize(("system", "machine"), [("Darwin", "x86_64"), ("Linux", "aarch64")])
def test_another_kind_of_machine_is_told_what_is_needed(system, machine, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    cli("inspect", "snake-dqn", "--target", "tpu").assert_error(2, "x86-64 Linux", machine, system)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("snake-dqn", "--target"),
        ("snake-dqn --target cpu", "'cpu' is not one of"),
        ("snake-dqm --target gpu", "did you mean snake-dqn?"),
        ("snake-dqn --target gpu --devices 9", "devices must be at most 8"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, monkeypatch):
    set_modules(monkeypatch, "gpu", "json")
    cli("inspect", *arguments.split()).assert_error(2, message)


def test_the_compiler_starts_with_no_way_to_a_metadata_server(tmp_path, monkeypatch):
    """The child is a stand-in, which prints its environment and fails."""
    stand_in = tmp_path / "python"
    script = "import json, os; print(json.dumps(dict(os.environ))); raise SystemExit(7)"
    stand_in.write_text(f"#!/bin/sh\nexec '{sys.executable}' -c '{script}'\n")
    stand_in.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(stand_in))
    set_modules(monkeypatch, "tpu", "json")
    given = {"TPU_SKIP_MDS_QUERY": "0", "JAX_PLATFORMS": "tpu", "XLA_FLAGS": "--mine"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)

    ending = cli("inspect", "snake-dqn", "--target", "tpu")
    output, error = ending.err.splitlines()
    seen = json.loads(output)
    assert [seen[name] for name in given] == ["1", "cpu", "--mine --xla_gpu_autotune_level=0"]
    assert (ending.status, error) == (1, "error: compiling for the tpu failed, with status 7")


def test_a_clean_report(capsys):
    assert print_report(CLEAN, TARGETS["gpu"])
    assert capsys.readouterr().out.splitlines() == [
        "dqn on maze-v0, for NVIDIA H100",
        "  launches       1,234 an iteration of 2,048 steps",
        "  branches       none",
        "  serial loops   none",
        "  replay copies  none",
        "  memory         2.2 GB of 84.9 GB (state 110.0 MB, temporaries 2.0 GB)",
    ]


def test_loops_are_listed_under_the_users_own_line_which_stays_text(tmp_path, capsys):
    library = Frame(jaxrl.envs.maze.__file__, 5, "window")
    own = Frame(str(tmp_path / "[red]\x1b[2J.py"), 12, "Game.observe")
    gather = Loop(False, "gather", 2048, (library, own, Frame("<frozen runpy>", 1, "main")))
    loops = gather, gather, Loop(False, "", 8, ()), Loop(True, "while", None, (own,))
    copies = [Copy(Array((), 10**8), each_iteration) for each_iteration in (False, False, True)]
    census = Census(9, 2, (*loops, Loop(True, "while", 16, (own,))), ())
    report = dataclasses.replace(CLEAN, devices=4, census=census, replay_copies=copies)
    print_report(report, TARGETS["tpu"])
    assert capsys.readouterr().out.splitlines()[2:] == [
        "  branches       2 an iteration",
        "  serial loops   3",
        r"    [red]\x1b[2J.py:12 in Game.observe",
        f"      through {library.file}:5 in window",
        "      gather became a loop of 2,048 trips, in 2 places",
        "    no source line is known",
        "      an operation became a loop of 8 trips",
        "  open loops     1, counted as one trip each",
        r"    [red]\x1b[2J.py:12 in Game.observe",
        "      a loop of no fixed length",
        "  replay copies  200.0 MB in each chunk, 100.0 MB in each iteration",
        "  memory         2.2 GB of 17.2 GB on each (state 110.0 MB, temporaries 2.0 GB)",
    ]


@pytest.mark.parametrize(
    ("target", "gigabytes", "fits", "last_line"),
    [
        ("gpu", 60, True, "memory"),
        ("gpu", 70, True, "raise XLA_PYTHON_CLIENT_MEM_FRACTION"),
        ("gpu", 90, False, "does not fit"),
        ("tpu", 17, True, "memory"),
        ("tpu", 18, False, "does not fit"),
    ],
)
def test_memory_is_held_against_the_devices(target, gigabytes, fits, last_line, capsys):
    report = dataclasses.replace(CLEAN, needed_bytes=gigabytes * 10**9)
    assert print_report(report, TARGETS[target]) == fits
    assert last_line in capsys.readouterr().out.splitlines()[-1]
