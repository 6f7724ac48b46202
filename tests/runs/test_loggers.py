import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl
from jaxrl.runs.listeners import make_loggers
from jaxrl.runs.reports.loggers import TensorBoard
from tests.runs.support import STEPS, At, edit, rows, spawn, wait, write_config


class Recorder(jaxrl.Logger):
    def __init__(self):
        self.calls = []

    def start(self, folder, config, history):
        self.calls.append((folder, config["total_steps"], [row["step"] for row in history]))

    def log(self, row):
        self.calls.append(row.pop("step"))  # a logger's row is its own to spoil

    def close(self):
        self.calls.append("close")


def series(folder, member, tag):
    directory = folder / "tensorboard" / f"member-{member}-seed-{member}"
    return [(x.step, x.value) for x in EventAccumulator(str(directory)).Reload().Scalars(tag)]


def logged(folder, member, read):
    own = [row for row in rows(folder) if row["member"] == member]
    return [(row["step"], pytest.approx(read(row))) for row in own]


def test_tensorboard_has_a_series_for_each_member(eight_seeds):
    for member in range(8):
        assert series(eight_seeds, member, "loss") == logged(
            eight_seeds, member, lambda x: x["loss"]
        )
    assert series(eight_seeds, 3, "action_frequencies/1") == logged(
        eight_seeds, 3, lambda row: row["action_frequencies"][1]
    )


def test_loggers_see_each_row_once_across_a_crash(unfinished):
    edit(unfinished / "config.toml", "loggers = []", 'loggers = ["TensorBoard"]')
    first, second = Recorder(), Recorder()
    with pytest.raises(SystemExit):  # which, unlike an error, saves nothing
        jaxrl.resume(unfinished, loggers=[first, TensorBoard(), At(120, sys.exit)])
    assert first.calls == [(unfinished, 160, [40, 80]), 120, "close"]
    assert [step for step, _ in series(unfinished, 0, "loss")] == STEPS[:3]

    jaxrl.resume(unfinished, loggers=[second])
    assert second.calls == [(unfinished, 160, [40, 80]), 120, 160, "close"]
    assert series(unfinished, 0, "loss") == logged(unfinished, 0, lambda row: row["loss"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tensorbord", "did you mean tensorboard"),
        ("pathlib:Path", "subclass of jaxrl.Logger"),
        ("tests.runs.support:At", "must need no arguments"),
    ],
)
def test_a_bad_logger_is_refused(name, message):
    with pytest.raises(ValueError, match=f"^loggers: .*{message}"):
        make_loggers([name], print)


@pytest.mark.parametrize("link", ["", "member-0-seed-0", "member-0-seed-0/events.out.tfevents"])
def test_tensorboard_writes_through_no_link(finished, tmp_path, link):
    theirs = tmp_path / "theirs" / "member-0-seed-0" / "events.out.tfevents"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("kept")
    (finished / "tensorboard" / link).parent.mkdir(parents=True, exist_ok=True)
    (finished / "tensorboard" / link).symlink_to(tmp_path / "theirs" / link)
    TensorBoard().start(finished, {}, rows(finished))
    assert theirs.read_text() == "kept"
    assert [step for step, _ in series(finished, 0, "loss")] == STEPS


def test_tensorboard_keeps_cut_scores_apart_and_removes_nothing_of_the_users(finished):
    (finished / "tensorboard").mkdir()
    (finished / "tensorboard" / "notes.txt").touch()
    board, place = TensorBoard(), {"member": 0, "seed": 0, "eval_episodes": 4}
    board.start(finished, {}, [])
    board.log_evaluation(place | {"step": 1, "eval_return_mean": 9.0, "eval_unfinished": 2})
    board.log_evaluation(place | {"step": 2, "eval_return_mean": 3.0, "eval_unfinished": 0})
    assert series(finished, 0, "cut/eval_return_mean") == [(1, 9)]
    assert series(finished, 0, "eval_return_mean") == [(2, 3)]
    assert series(finished, 0, "eval_unfinished") == [(1, 2), (2, 0)]
    assert (finished / "tensorboard" / "notes.txt").exists()


LEAVES_IT_OPEN = """
import jaxrl

file = open("rows.txt", "w")

class Rows(jaxrl.Logger):
    def log(self, row):
        print(row["step"], file=file)
"""


@pytest.mark.slow
def test_a_file_that_a_users_logger_leaves_open_is_whole_after_the_command(tmp_path):
    (tmp_path / "mine.py").write_text(LEAVES_IT_OPEN)
    config = write_config(tmp_path / "c.toml", {"loggers": ["mine:Rows"]})
    assert wait(spawn("train", config, cwd=tmp_path)).status == 0
    assert (tmp_path / "rows.txt").read_text().split() == ["40", "80", "120", "160"]
