"""Studies of an agent whose return is known: `gain` times 2, 6 and 4 at the three rungs."""

import dataclasses
import shutil
import sys

import optuna
import pytest
import tomli_w

from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.tuning import race, study
from jaxrl.runs.tuning.ranges import Search
from tests.runs.scripted import SCRIPTED, Echo
from tests.runs.support import TINY, cli, compilations, contents, members

CONFIG = SCRIPTED | {"devices": 2, "search": {"agent": {"gain": {"low": -5, "high": 5}}}}


def tune(folder, trials=8, *arguments, config=CONFIG):
    file = folder.with_suffix(".toml")
    file.write_text(tomli_w.dumps(config))
    return cli("tune", file, "--trials", trials, "--batch", 4, "--out", folder, *arguments)


def trials(folder):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db").trials


def outcomes(folder):
    return [(x.params, x.state, x.intermediate_values) for x in trials(folder)]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned") / "study"
    with compilations() as compiled:
        assert tune(folder).status == 0
    # One for each size of a batch, whatever the number of batches, and one for the fresh seeds.
    assert sum("advance" in str(event) for event in compiled) == 4
    return folder


def test_each_batch_is_halved_twice_and_the_best_goes_on(tuned):
    for batch in (trials(tuned)[:4], trials(tuned)[4:]):
        ranked = sorted(batch, key=lambda trial: trial.params["agent.gain"])
        assert [len(trial.intermediate_values) for trial in ranked] == [1, 1, 2, 3]
        assert [trial.state.name for trial in ranked] == ["PRUNED"] * 3 + ["COMPLETE"]
        gain = ranked[-1].params["agent.gain"]
        wanted = {15: 2 * gain, 30: 6 * gain, 60: 4 * gain}
        assert ranked[-1].intermediate_values == pytest.approx(wanted, rel=1e-6)


def test_the_best_settings_are_a_config_and_are_scored_on_fresh_seeds(tuned):
    best = max(trials(tuned), key=lambda trial: trial.params["agent.gain"])
    config, gain = read_toml(tuned / "best.toml"), best.params["agent.gain"]
    assert "search" not in config
    assert [(x.seed, x.agent.gain) for x in resolve(config)[1]] == [(n, gain) for n in range(2, 7)]
    scores = [member["eval_return_mean"] for member in members(tuned / f"trial-{best.number}")]
    assert scores == pytest.approx([4 * gain] * 5, rel=1e-6)


@pytest.mark.slow
def test_a_study_that_was_stopped_ends_as_an_unbroken_one(tuned, tmp_path, monkeypatch):
    def stop_in_the_second_batch(self, *arguments):
        if (tmp_path / "study" / "study.db").exists():
            raise KeyboardInterrupt
        train(self, *arguments)

    train = race.Race._train
    with monkeypatch.context() as patch:
        patch.setattr(race.Race, "_train", stop_in_the_second_batch)
        ending = tune(tmp_path / "study")
    assert (ending.status, len(trials(tmp_path / "study"))) == (130, 4)
    assert "--out" in ending.err
    assert tune(tmp_path / "study").status == 0
    assert outcomes(tmp_path / "study") == outcomes(tuned)


def test_a_folder_of_another_study_or_a_damaged_one_is_left_alone(tuned, tmp_path):
    folder = shutil.copytree(tuned, tmp_path / "study")
    before = contents(folder)
    tune(folder, 12, "--set", "search.agent.gain=[1,2]").assert_error(2, "[search] differs")
    tune(folder, 12, "--set", "total_steps=70").assert_error(2, "total_steps is 60 there")
    cli("resume", folder).assert_error(2, "is a study")
    assert contents(folder) == before
    (folder / "study.db").write_bytes(before[folder / "study.db"][0][:5000])
    tune(folder, 12).assert_error(2, "cannot load", "study.db")


@pytest.mark.parametrize("name", ["study.json", "initial/notes"])
def test_a_users_file_with_one_of_a_studys_names_is_left_alone(name, tmp_path):
    (tmp_path / "study" / name).parent.mkdir(parents=True)
    (tmp_path / "study" / name).write_text("{}")
    tune(tmp_path / "study").assert_error(2, "is not a study")


def test_a_batch_of_too_many_members_is_refused_at_once(tmp_path):
    tune(tmp_path / "study", 4, "--seeds", 2501).assert_error(2, "at most 10,000, got 10,004")
    assert not (tmp_path / "study").exists()


def test_trials_of_other_shapes_race_together_and_diverged_ones_lose(tmp_path):
    search = {"agent.num_envs": [1, 2], "agent.breaks_at": [10, 1000]}
    ending = tune(
        tmp_path / "study", 4, "--seeds", 1, "--seed", 1, config=SCRIPTED | {"search": search}
    )
    drawn = [trial.params for trial in trials(tmp_path / "study")]
    assert all(len({params[key] for params in drawn}) == 2 for key in search)
    assert ending.out.count(": diverged") == sum(x["agent.breaks_at"] == 10 for x in drawn)
    assert read_toml(tmp_path / "study" / "best.toml")["agent"]["breaks_at"] == 1000


@dataclasses.dataclass(frozen=True)
class Greedy(Echo):
    """An action above 0 never ends its episode, and so collects more than any that does."""

    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, dataclasses.replace(outcome, terminated=action <= 0)


ENDLESS = SCRIPTED | {"env": {"name": f"{__name__}:Greedy"}, "eval_max_steps": 3, "devices": 1}


def test_a_cut_return_is_marked_and_never_wins(tmp_path):
    config = ENDLESS | {"search": {"agent.gain": [-1, 5]}}
    ending = tune(tmp_path / "study", 4, "--seeds", 1, "--seed", 1, config=config)
    assert "return 30.00 (cut), stopped at step 15 (agent.gain=5)" in ending.out
    assert read_toml(tmp_path / "study" / "best.toml")["agent"]["gain"] == -1
    assert "of the trials had cut episodes, which cannot be ranked" in ending.out
    cut = [trial for trial in trials(tmp_path / "study") if trial.params["agent.gain"] == 5]
    assert all(trial.value is None and not trial.intermediate_values for trial in cut)


def test_a_study_whose_returns_are_all_cut_has_no_best_and_stops_no_member(tmp_path):
    config = ENDLESS | {"search": {"agent.gain": [1, 2]}, "stop_at_return": 1}
    ending = tune(tmp_path / "study", 1, "--seeds", 1, config=config)
    assert (ending.status, "no trial is best" in ending.err) == (1, True)
    assert not (tmp_path / "study" / "best.toml").exists()
    run = tmp_path / "study" / "trial-0"
    assert not any({"best", "stopped_at"} & member.keys() for member in members(run))
    cli("eval", run, "--best").assert_error(2, "whose episodes all ended")


@pytest.mark.parametrize(
    ("search", "fitting"),
    [
        ({"agent.rollout_steps": [3, 300], "agent.batch_size": [6, 600]}, 4),
        ({"agent.rollout_steps": [3], "agent.batch_size": [6, 600]}, 2),
        ({"agent.batch_size": {"low": 3, "high": 63}}, 0),
    ],
)
def test_sizes_need_only_fit_one_another_and_no_default(search, fitting):
    config = TINY | {"agent": {"name": "ppo", "num_envs": 2}, "search": search}
    found = Search(apply_overrides(config, {}))
    assert len(found.extremes) == fitting
    agent = found.resolve(found.example)[1][0].agent
    assert 2 * agent.rollout_steps % agent.batch_size == 0


def test_a_range_has_the_type_of_its_setting():
    ranges = {
        "agent.gamma": {"low": 0, "high": 1},
        "agent.target_interval": {"low": 10, "high": 1e4, "log": True},
        "network.hidden": [[8], [8, 8]],
    }
    search = Search(apply_overrides(TINY | {"search": ranges}, {}))
    assert list(search.distributions.values())[:2] == [
        optuna.distributions.FloatDistribution(0, 1),
        optuna.distributions.IntDistribution(10, 10_000, log=True),
    ]
    assert search.settings({"network.hidden": "[8, 8]"}) == {"network.hidden": [8, 8]}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, "has no [search]"),
        ({"agent.gamma": []}, "agent.gamma is empty"),
        ({"agent.gamma": {"low": 0.9, "high": 0.9}}, "agent.gamma is empty"),
        ({"agent.gamma": {"low": 0, "high": 1, "log": True}}, "low above 0"),
        ({"agent.gamma": {"low": 0.5, "high": 2}}, "agent.gamma must be less than or equal to 1"),
        ({"agent.gamma": {"low": 0.5, "hihg": 1}}, "did you mean high"),
        ({"agent.gamma": {"low": -1e308, "high": 1e308}}, "too wide"),
        ({"agent.gamma": 0.5}, "must be a list of choices or a table"),
        ({"agent.gamma": [0.5, 2]}, "agent.gamma must be less than or equal to 1"),
        ({"agent.name": ["dqn", "dqm"]}, "did you mean dqn"),
        ({"agent.gama": [0.5]}, "did you mean gamma"),
        ({"total_steps": [10, 20]}, "cannot be searched"),
    ],
)
def test_a_bad_range_is_refused(tmp_path, search, message):
    tune(tmp_path / "study", config=TINY | {"search": search}).assert_error(2, message)
    assert not (tmp_path / "study").exists()


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, study.optuna.__name__, None)
    tune(tmp_path / "study").assert_error(2, 'pip install ".[tune]"')


@pytest.mark.slow
def test_a_trial_that_is_too_large_for_memory_is_left_out(tmp_path):
    config = TINY | {"search": {"agent.capacity": [64, 2**30]}, "env": {"name": "snake"}}
    ending = tune(tmp_path / "study", 4, "--seeds", 1, "--set", "devices=1", config=config)
    assert (ending.status, "is left out" in ending.err) == (0, True)
    assert read_toml(tmp_path / "study" / "best.toml")["agent"]["capacity"] == 64


def test_weights_must_fit_every_choice(reference, tmp_path):
    source = str(reference / "policy/member-0.npz")
    config = TINY | {"init_from": source, "search": {"network.hidden": [[], [8]]}}
    tune(tmp_path / "study", config=config).assert_error(2, "does not fit")
    assert not (tmp_path / "study").exists()
