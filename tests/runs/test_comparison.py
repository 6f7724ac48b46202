"""Tables and flat rows, on folders whose scores are written here."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxrl
from tests.runs.scripted import SCRIPTED
from tests.runs.support import cli, edit, rows

FIRST = [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0]
SECOND = [2.0, 7.0, 1.0, 8.0, 2.0, 8.0, 18.0, 8.0]
AWKWARD = "=1+1 | _a_ [b] $c$ 50% & <d> #~^{e}"


def with_scores(source, folder, scores):
    shutil.copytree(source, folder)
    result = json.loads((folder / "result.json").read_text())
    for member, score in zip(result["members"], scores, strict=True):
        member |= {"eval_return_mean": score} | ({"error": "diverged"} if score is None else {})
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def table(tmp_path, *arguments):
    ending = cli("compare", *arguments, "--out", tmp_path / "table.csv")
    assert ending.status == 0, ending
    with (tmp_path / "table.csv").open(newline="") as file:
        return list(csv.DictReader(file)), ending


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "sweep"
    jaxrl.run(SCRIPTED, folder, overrides={"seeds": 2, "seed": 5, "sweep.agent.gain": [1.0, -2.0]})
    return folder


def test_the_figures_are_scipys(eight_seeds, tmp_path):
    first = with_scores(eight_seeds, tmp_path / "first", FIRST)
    second = with_scores(eight_seeds, tmp_path / "second", SECOND)
    edit(second / "config.toml", "gamma = 0.99", "gamma = 0.5")
    found, ending = table(tmp_path, first, second)
    assert [(row["run"], row["agent.gamma"], row["steps"]) for row in found] == [
        ("first", "0.99", "160"),
        ("second", "0.5", "160"),
    ]
    assert (list(found[0])[2], found[0]["improvement"], ending.err) == ("seeds", "", "")

    def iqm(scores, axis):
        return scipy.stats.trim_mean(scores, 0.25, axis)

    def beats(ours, theirs, axis):
        return scipy.stats.mannwhitneyu(ours, theirs, axis=axis, method="asymptotic").statistic / 64

    for name, statistic, samples, noise in [
        ("mean", np.mean, [SECOND], 0.3),
        ("iqm", iqm, [SECOND], 0.5),
        ("improvement", beats, [SECOND, FIRST], 0.03),
    ]:
        assert float(found[1][name]) == pytest.approx(statistic(*samples, axis=0))
        wanted = scipy.stats.bootstrap(samples, statistic, method="percentile", rng=0)
        interval = [float(found[1][f"{name}_{end}"]) for end in ("low", "high")]
        assert interval == pytest.approx(list(wanted.confidence_interval), abs=noise)


def test_each_sweep_point_is_a_row_of_its_last_or_its_best_policies(sweep, tmp_path):
    last, ending = table(tmp_path, sweep)
    assert [(x["agent.gain"], x["mean"], x["improvement"]) for x in last] == [
        ("1.0", "4.0", ""),
        ("-2.0", "-8.0", "0.0"),
    ]
    assert "too few seeds: a row has 2" in ending.err
    assert [row["mean"] for row in table(tmp_path, sweep, "--best")[0]] == ["6.0", "-2.0"]


def test_other_environments_and_failed_members_are_pointed_out(eight_seeds, sweep, tmp_path):
    lossy = with_scores(eight_seeds, tmp_path / "lossy", [*FIRST[:-1], None])
    found, ending = table(tmp_path, lossy, sweep)
    assert (found[0]["seeds"], found[0]["failed"]) == ("7", "1")
    assert "agent.capacity" not in found[0]  # only one of the agents has it
    assert "the environments differ in env.name" in ending.err
    assert "1 failed" in ending.out


def test_names_stay_text_in_every_format(reference, tmp_path):
    folder = shutil.copytree(reference, tmp_path / AWKWARD)
    found, ending = table(tmp_path, folder, "--out", tmp_path / "t.md", "--out", tmp_path / "t.TEX")
    assert (found[0]["run"], AWKWARD in ending.out) == (f"'{AWKWARD}", True)
    assert r"| =1+1 \| \_a\_ \[b\] \$c\$ 50% \& \<d\> #\~^{e} |" in (tmp_path / "t.md").read_text()
    assert (
        r"=1+1 \textbar{} \_a\_ {[}b] \$c\$ 50\% \& \textless{}d\textgreater{} "
        r"\#\textasciitilde{}\textasciicircum{}\{e\} & 1 &"
    ) in (tmp_path / "t.TEX").read_text()


def test_bad_input_writes_no_table(reference, interrupted, tmp_path):
    out = "--out", tmp_path / "table.csv"
    cli("compare", reference, tmp_path, *out).assert_error(2, "is not a run folder")
    cli("compare", reference, interrupted, *out).assert_error(2, "has not finished")
    cli("compare", reference, *out, "--out", "table.xls").assert_error(2, "must end in .csv")
    assert list(tmp_path.iterdir()) == []


def test_pandas_takes_the_rows_as_they_are(sweep, reference):
    frame = pd.DataFrame(jaxrl.read_runs([sweep, reference]))
    assert all(pd.api.types.is_scalar(cell) for cell in frame.to_numpy().ravel())
    dqn = frame[frame["run"] == "run"]
    assert dqn["action_frequencies.1"].tolist() == [
        x["action_frequencies"][1] for x in rows(reference)
    ]
    assert dqn[["network.hidden", "agent.capacity"]].iloc[0].tolist() == ["[]", 64]

    curves = pd.DataFrame(jaxrl.read_runs(sweep, "evaluations"))
    assert curves.groupby("agent.gain")["eval_return_mean"].max().to_dict() == {-2: -2, 1: 6}
    results = pd.DataFrame(jaxrl.read_runs(str(sweep), "results"))
    assert results[["seed", "best.step"]].to_numpy().tolist() == [
        [5, 30],
        [6, 30],
        [5, 10],
        [6, 10],
    ]


def test_a_setting_that_one_run_of_a_class_lacks_is_a_difference(reference, tmp_path):
    other = shutil.copytree(reference, tmp_path / "other")
    edit(other / "config.toml", "[env]\n", "[env]\nmore = 2\n")
    assert [row["env.more"] for row in table(tmp_path, reference, other)[0]] == ["", "2"]


def test_a_log_that_is_cut_short_gives_no_steps_or_seconds(finished):
    log = finished / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:2]))
    cli("compare", finished).assert_error(2, "is cut short", "jaxrl resume")
