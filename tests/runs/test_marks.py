"""A score that was cut, failed or saw hidden state says so wherever it is shown."""

import csv
import json
import re
import shutil
import types

import numpy as np
import pytest

import jaxrl
from jaxrl.cli.progress import Display
from jaxrl.cli.reports import print_result
from jaxrl.runs.config.plan import planned
from jaxrl.runs.reports.comparison import compare
from jaxrl.runs.reports.curves import read_curves
from jaxrl.runs.summary import sound_return
from tests.runs.scripted import SCRIPTED
from tests.runs.support import cli, edit

CUT, HIDDEN = {"eval_unfinished": 1}, {"eval_hidden_state": True}
DIVERGED = {"eval_return_mean": None, "eval_episodes": 0, "state_digest": None, "error": "diverged"}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Three seeds, which score 1, 2, 6, 3, 5 and 4 at steps 10 to 60."""
    folder = tmp_path_factory.mktemp("marks") / "sound"
    jaxrl.run(SCRIPTED, folder, overrides={"seeds": 3})
    return folder


@pytest.fixture
def run(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "run")


def change_result(folder, entry, best=None):
    """Of member 0. Returns the whole result."""
    result = json.loads((folder / "result.json").read_text())
    result["members"][0] |= entry
    result["members"][0]["best"] |= best or {}
    (folder / "result.json").write_text(json.dumps(result))
    return result


def change_log(file, change):
    """`change` maps each of member 0's rows to a new one, or to `None`."""
    rows = map(json.loads, file.read_text().splitlines())
    changed = (change(row) if row["member"] == 0 else row for row in rows)
    file.write_text("".join(json.dumps(row) + "\n" for row in changed if row))


def greedy_curve(folder):
    [curve] = read_curves(folder, "run", None, "steps", is_greedy=True)
    return curve


def test_only_a_whole_score_without_an_error_is_sound():
    entry = {"eval_return_mean": 1.0, "eval_task_return_mean": 5.0, "eval_unfinished": 0}
    assert [sound_return(entry | x) for x in ({}, CUT, {"error": ""})] == [5, None, None]


@pytest.mark.parametrize(("entry", "mark"), [(CUT, "(cut)"), (HIDDEN, "(saw hidden state)")])
def test_each_closing_table_has_the_mark(run, capsys, entry, mark):
    print_result(change_result(run, entry, best=entry), None)
    members, totals, seeds, best, _ = capsys.readouterr().out.strip().split("\n\n")
    assert (f"4.00 {mark}" in members, f"8 {mark}" in totals, f"6.00 {mark}" in best) == (True,) * 3
    assert (seeds.count(mark), "[" in seeds) == (2, entry is HIDDEN)


def test_the_closing_tables_say_who_diverged_and_who_has_no_best_policy(run, capsys):
    result = change_result(run, DIVERGED)
    del result["members"][1]["best"]
    assert print_result(result, None) == 1
    *_, seeds, best, _ = capsys.readouterr().out.strip().split("\n\n")
    assert ("2 (1 more failed)" in seeds, "[" in seeds) == (True, False)
    assert re.search(r"0 +6.00 \(diverged later\).*\n1 +none", best)


@pytest.mark.parametrize(
    ("entry", "options", "mark"),
    [(CUT, [], "cut"), (DIVERGED, [], "failed"), (DIVERGED, ["--best"], "diverged later")],
)
def test_a_marked_row_of_a_comparison_decides_nothing(sound, run, tmp_path, entry, options, mark):
    change_result(run, entry)
    files = [tmp_path / f"table.{suffix}" for suffix in ("csv", "md", "tex")]
    ending = cli("compare", sound, run, *options, *(f"--out={file}" for file in files))
    for text in (ending.out, files[1].read_text(), files[2].read_text()):
        [line] = [line for line in text.splitlines() if f"{mark})" in line]
        assert "[" not in line
    with files[0].open(newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["marks"], mark in second["marks"], bool(first["mean_low"])) == ("", True, True)
    assert (second["mean_low"], second["improvement"]) == ("", "")
    assert compare([run, sound], bool(options)).points[1].improvement.value is None


def test_scoring_the_best_policies_names_a_member_that_has_none(run):
    result = json.loads((run / "result.json").read_text())
    del result["members"][1]["best"]
    (run / "result.json").write_text(json.dumps(result))
    for path in run.glob("best/member-1.*"):
        path.unlink()
    ending = cli("eval", run, "--best", "--episodes", "1e1")
    assert (ending.status, "no best policy" in ending.out) == (1, True)
    assert re.findall(r"^(\d) +\d +6\.00", ending.out, re.MULTILINE) == ["0", "2"]


@pytest.mark.parametrize("spelling", ["1000", "1_000", "1e3"])
def test_a_count_is_spelled_as_in_a_config(sound, spelling):
    assert re.search(r"\b1,?000\b", cli("eval", sound, "--episodes", spelling, "--member", 0).out)


@pytest.mark.parametrize("spelling", ["1.5", "0", "many", "nan", "true"])
def test_what_is_no_count_is_refused(sound, spelling):
    ending = cli("eval", sound, "--episodes", spelling)
    assert (ending.status, "whole number" in ending.err) == (2, True)


def test_a_last_policy_does_not_stand_in_for_a_best_one(run):
    result = change_result(run, {})
    del result["members"][0]["best"]
    (run / "result.json").write_text(json.dumps(result))
    [point] = compare([run], best=True).points
    assert (point.returns.tolist(), point.failed) == ([6, 6], 1)


def test_a_cut_point_of_a_curve_is_marked_and_has_no_interval(run, tmp_path):
    change_log(run / "evaluations.jsonl", lambda row: row | CUT if row["step"] == 20 else row)
    curve = greedy_curve(run)
    assert (curve.label, curve.x[curve.is_marked].tolist()) == ("run (cut)", [20])
    assert curve.x[np.isnan(curve.interval[0])].tolist() == [20]
    assert cli("plot", run, "--out", tmp_path / "plot.svg").status == 0
    assert "cut or failed" in (tmp_path / "plot.svg").read_text()


def test_a_cut_return_above_the_aim_is_not_held_after_its_member_diverges(run):
    def change(row):
        return row | CUT | {"eval_return_mean": 100.0} if row["step"] == 10 else None

    edit(run / "config.toml", "eval_every = 10", "eval_every = 10\nstop_at_return = 50.0")
    change_log(run / "evaluations.jsonl", change)
    (run / "result.json").unlink()
    curve = greedy_curve(run)
    assert (curve.label, curve.mean.tolist()) == ("run (cut), 1 failed", [0, 34, 2, 6, 3, 5, 4])
    assert curve.is_marked[1:].all()


def test_a_training_curve_says_that_it_saw_hidden_state(run):
    change_log(run / "metrics.jsonl", lambda row: row | {"hidden_state": 1.0, "episode_return": 1})
    assert next(read_curves(run, "run", None, "steps")).label == "run (saw hidden state)"


def test_flat_rows_have_their_marks(run):
    change_result(run, DIVERGED, best=CUT)
    change_log(run / "evaluations.jsonl", lambda row: row | CUT if row["step"] == 10 else row)
    results = jaxrl.read_runs(run, "results")
    assert [row["marks"] for row in results] == ["failed", "", ""]
    assert results[0]["best.marks"] == "cut, diverged later"
    marks = [row["marks"] for row in jaxrl.read_runs(run, "evaluations")]
    assert marks[3:7] == ["cut, diverged later", "", "", "diverged later"]


def test_the_progress_line_has_the_marks(capsys):
    rows = [
        {"seconds": 1.0, "episode_return": 2.0, "hidden_state": 1.0},
        {"eval_episodes": 4, "eval_return_mean": 7.0} | CUT,
        {"eval_episodes": 4, "eval_return_mean": None, "error": "NaN"},
    ]
    rows = [row | {"member": member, "step": 30} for member, row in enumerate(rows)]
    display = Display()
    with planned(SCRIPTED | {"seeds": 3}) as plan:
        display.began("folder", plan)
    [group] = plan.groups
    state = {"step": 30, "train_seconds": 1.0, "num_diverged": 1}
    display.advanced(types.SimpleNamespace(**vars(group), **state), rows)
    line = "return 2.00 (saw hidden state)  greedy 7.00 (cut) (1 failed)  (1 diverged)"
    assert line in capsys.readouterr().out


def test_the_progress_line_of_a_sweep_averages_seeds_and_never_points(capsys):
    display, returns = Display(), [1.0, 3.0, 10.0, 20.0]
    with planned(SCRIPTED | {"seeds": 2, "sweep": {"agent.gain": [1, 2]}}) as plan:
        display.began("folder", plan)
    rows = [{"member": n, "seconds": 1.0, "episode_return": x} for n, x in enumerate(returns)]
    state = {"step": 30, "train_seconds": 1.0, "num_diverged": 0}
    display.advanced(types.SimpleNamespace(**vars(plan.groups[0]), **state), rows)
    assert "return 2.0 to 15.0 " in capsys.readouterr().out
