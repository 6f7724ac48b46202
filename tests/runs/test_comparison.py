"""Tables and flat rows, on folders whose scores are written here."""

import csv
import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tomli_w

import jaxrl
from jaxrl.runs.config.optimizers import build_optimizer
from jaxrl.runs.reports.comparison import compare
from jaxrl.runs.reports.curves import read_curves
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

    def interval(name):
        return [float(found[1][f"{name}_{end}"]) for end in ("low", "high")]

    wins = scipy.stats.mannwhitneyu(SECOND, FIRST).statistic
    assert [float(found[1][name]) for name in ("mean", "iqm", "improvement")] == pytest.approx(
        [np.mean(SECOND), scipy.stats.trim_mean(SECOND, 0.25), wins / 64]
    )
    assert interval("mean") == pytest.approx(
        scipy.stats.ttest_1samp(SECOND, 0).confidence_interval()
    )
    for name in ("iqm", "improvement"):
        assert interval(name)[0] < float(found[1][name]) < interval(name)[1]


def test_each_sweep_point_is_a_row_of_its_last_or_its_best_policies(sweep, tmp_path):
    last, ending = table(tmp_path, sweep)
    assert [(x["agent.gain"], x["mean"], x["improvement"]) for x in last] == [
        ("1.0", "4.0", ""),
        ("-2.0", "-8.0", "0.0"),
    ]
    assert (last[1]["mean_low"], last[1]["iqm_low"], last[1]["improvement_low"]) == ("-8.0", "", "")
    assert ending.err == ""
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
    assert curves.groupby("agent.gain")["eval_return_mean"].max().to_dict() == {-2: 0, 1: 6}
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


def differing(*folders, best=False):
    return compare(folders, best).differing


def variant(source, folder, **tables):
    """A copy whose config has those entries too, and lacks those given as `None`."""
    config = tomllib.loads((shutil.copytree(source, folder) / "config.toml").read_text())
    for table, entries in tables.items():
        merged = config.get(table, {}) | entries
        config[table] = {key: value for key, value in merged.items() if value is not None}
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        ({"name": "adam"}, []),
        ({"eps_root": 0}, []),
        ({"eps": 0.1}, ["optimizer.eps"]),
        ({"name": "sgd"}, ["optimizer.name"]),
        ({"name": "sgd", "momentum": 0.9}, ["optimizer.name", "optimizer.momentum"]),
    ],
)
def test_no_optimizer_table_means_adams_defaults(reference, tmp_path, table, keys):
    other = variant(reference, tmp_path / "other", optimizer=build_optimizer(table).as_table())
    assert differing(reference, other) == differing(other, reference) == keys


def test_the_table_has_the_default_beside_the_setting(reference, tmp_path):
    other = variant(reference, tmp_path / "other", optimizer={"name": "adam", "eps": 0.1})
    assert [row["optimizer.eps"] for row in table(tmp_path, reference, other)[0]] == [
        "1e-08",
        "0.1",
    ]


def test_a_key_that_an_older_run_lacks_has_the_value_that_it_trained_with(reference, tmp_path):
    older = variant(reference, tmp_path / "older", agent={"double": None, "huber_delta": None})
    assert differing(reference, older) == []
    run = json.loads((older / "run.json").read_text())
    (older / "run.json").write_text(json.dumps(run | {"defaults_version": 1}))
    assert differing(reference, older) == ["agent.huber_delta"]


def test_wrappers_differ_by_their_options_and_not_by_their_spelling(reference, tmp_path):
    spellings = [
        {"name": "scale-reward", "scale": 2},
        {"scale": 2.0, "name": "scale-reward"},
        {"name": "scale-reward", "scale": 3.0},
    ]
    a, b, c = (
        variant(reference, tmp_path / str(n), env={"wrappers": [x]})
        for n, x in enumerate(spellings)
    )
    assert (differing(a, b), differing(a, c)) == ([], ["env.wrappers"])
    assert '"scale": 3.0' in table(tmp_path, a, c)[0][1]["env.wrappers"]


def test_a_sweep_point_has_the_settings_that_its_config_leaves_to_be_derived(reference, tmp_path):
    sweep = {"agent.name": ["dqn"]}
    swept = variant(reference, tmp_path / "swept", sweep=sweep, network={"hidden": None})
    assert differing(reference, swept) == []


def test_how_often_a_run_evaluates_matters_only_to_its_best_policy(sweep, tmp_path):
    other = shutil.copytree(sweep, tmp_path / "other")
    edit(other / "config.toml", "eval_every = 10", "eval_every = 20")
    assert differing(sweep, other) == ["agent.gain"]
    assert differing(sweep, other, best=True) == ["eval_every", "agent.gain"]


def test_control_characters_are_spelt_out_in_every_format(reference, tmp_path):
    folder = shutil.copytree(reference, tmp_path / "a\x1b[1m\nb")
    files = [tmp_path / f"table.{suffix}" for suffix in ("csv", "md", "tex")]
    table(tmp_path, folder, "--out", files[1], "--out", files[2])
    for text in (file.read_text() for file in files):
        assert "x1b" in text
        assert all(line.isprintable() for line in text.splitlines())


def test_a_table_for_80_columns_folds_no_cell(sweep, monkeypatch):
    whole = cli("compare", sweep, sweep).out
    monkeypatch.setattr("jaxrl.cli.text._room", lambda: 80)
    narrow = cli("compare", sweep, sweep).out
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, whole.splitlines()[:-1]))
    cells = [x.strip() for line in whole.splitlines() if "─" not in line for x in line.split("   ")]
    assert [cell for cell in cells if cell not in narrow] == []


def test_a_plot_has_a_title_and_starts_with_the_untrained_policy(sweep, tmp_path):
    assert cli("plot", sweep, "--out", tmp_path / "a.svg").status == 0
    assert "scripted:Scripted on" in (tmp_path / "a.svg").read_text()
    assert {curve.x[0] for curve in read_curves(sweep, "", None, "steps", True)} == {0}
