import csv

import pytest
from PIL import Image

import jaxrl
from tests.runs.support import TINY, cli, compilations


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every policy earns `limit × reward`, whatever it has learned."""
    folder = tmp_path_factory.mktemp("robustness") / "run"
    drawn = {"name": "randomize", "parameter": "reward", "low": 100, "high": 200}
    env = {"env.name": "tests.toys:Counting", "env.wrappers": [drawn], "curriculum.limit": [2, 3]}
    jaxrl.run(TINY, folder, overrides=env | {"seeds": 2})
    return folder


def test_a_sweep_scores_each_member_at_each_point_with_one_compilation(run, tmp_path):
    sweeps = "--sweep", "env.reward=1,-2", "--sweep", "env.limit=5,7", "--episodes", 3
    with compilations() as compiled:
        said = cli("eval", run, *sweeps, "--out", tmp_path / "t.csv", "--out", tmp_path / "p.png")
    assert said.status == 0, said
    assert sum("_play" in x["fun_name"] for x in compiled) == 1
    table = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    keys = "member", "env.reward", "env.limit", "eval_return_mean", "eval_episodes"
    assert [tuple(float(row[key]) for key in keys) for row in table] == [
        (member, reward, limit, reward * limit, 3)
        for member in (0, 1)
        for reward in (1, -2)
        for limit in (5, 7)
    ]
    with Image.open(tmp_path / "p.png") as plot:
        assert plot.width > 500

    said = cli("eval", run, "--set", "env.reward=0.5", "--member", 1, "--out", tmp_path / "t.csv")
    assert "1.50" in said.out
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "agent.gamma=0.5"], "only env.KEY can"),
        (["--set", "env.rewad=1"], "env.rewad is not an option"),
        (["--sweep", "env.limit=1,1"], "must not repeat"),
        (["--sweep", "env.limit=1,x"], "env.limit must be an integer"),
        (["--set", "env.wrappers=frame-stack"], "the observation space is"),
        (["--out", "table.png"], "with --sweep"),
        (["--set", "env.limit=1", "--against", "random"], "cannot be combined"),
    ],
)
def test_a_change_that_cannot_be_scored_is_refused_with_its_cause(run, arguments, cause):
    cli("eval", run, *arguments).assert_error(2, cause)


def test_a_table_replaces_no_file_of_another_kind(run, tmp_path):
    (tmp_path / "mine.csv").write_text("member,seed,note\n0,0,keep\n")
    cli("eval", run, "--out", tmp_path / "mine.csv").assert_error(2, "exists")
