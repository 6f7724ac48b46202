"""Runs that are made longer, and runs that start from another's weights."""

import json
import shutil
import signal

import chex
import flax.linen as nn
import jax
import pytest

import jaxrl
from jaxrl.runs.config.parts import build_agent
from jaxrl.runs.errors import Interrupted
from jaxrl.runs.listeners import Watcher
from tests.agents.problems import small
from tests.runs.scripted import SCRIPTED
from tests.runs.support import (
    TINY,
    At,
    assert_same_run,
    cli,
    compilations,
    contents,
    crash_at,
    edit,
    evaluations,
    members,
    policies,
    rows,
    write_config,
)
from tests.toys import Corridor

SHORT = {"total_steps": 30, "log_every": 10, "sweep.agent.num_envs": [1, 2], "seeds": 2}


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Two groups of two members."""
    folder = tmp_path_factory.mktemp("short") / "run"
    jaxrl.run(SCRIPTED, folder, overrides=SHORT)
    return folder


@pytest.fixture(scope="module")
def longer(short, tmp_path_factory):
    folder = shutil.copytree(short, tmp_path_factory.mktemp("longer") / "run")
    assert cli("resume", folder, "--total-steps", "8e1").status == 0
    return folder


def test_schedules_go_on_as_those_of_the_longer_run(longer, short):
    progress = [row["progress"] for row in rows(longer) if row["member"] == 3]
    assert progress == pytest.approx([1 / 3, 2 / 3, 1, 4 / 8, 5 / 8, 6 / 8, 7 / 8, 1])
    assert json.loads((longer / "run.json").read_text())["made_longer"] == [80]
    assert (longer / "config.toml").read_text() == (short / "config.toml").read_text()
    assert [(x["eval_return_mean"], x["best"]["step"]) for x in members(longer)] == [(0, 70)] * 4
    assert float(jaxrl.load_policy(longer / "best", 3).weights["action"]) == 9
    assert "matched: all 68 " in cli("reproduce", longer).out


@pytest.mark.slow
def test_the_earlier_result_and_its_policies_stay_until_the_new_one_is_whole(
    short, longer, tmp_path
):
    folder = shutil.copytree(short, tmp_path / "run")
    with pytest.raises(SystemExit):
        jaxrl.resume(folder, total_steps=80, loggers=[crash_at(60, member=2)])
    assert (members(folder), policies(folder)) == (members(short), policies(short))
    assert "its earlier result" in cli("compare", folder).err
    assert cli("reproduce", folder).status == 0

    jaxrl.run(SCRIPTED, folder, overrides=SHORT, resume=True)  # as a scheduler would
    assert_same_run(folder, longer)
    assert policies(folder) == policies(longer)
    assert "already finished" in cli("resume", folder, "--total-steps", 80).out


def test_it_does_not_matter_when_a_run_is_made_longer(longer, tmp_path):
    with pytest.raises(SystemExit):
        jaxrl.run(SCRIPTED, tmp_path, overrides=SHORT, loggers=[crash_at(20, member=2)])
    jaxrl.resume(tmp_path, total_steps=80)
    assert_same_run(tmp_path, longer)


@pytest.mark.slow
def test_a_longer_run_is_train_going_on_from_its_state(tmp_path):
    agent, key = small("pqn", Corridor()), jax.random.key(0)
    steps = 2 * agent.steps_per_iteration
    keys = {"total_steps": steps, "eval_every": steps, "eval_episodes": 8, "pictures": False}
    jaxrl.run(agent, tmp_path, overrides=keys)
    jaxrl.resume(tmp_path, total_steps=2 * steps)

    first, _ = jaxrl.train(key, agent, steps, 1)
    state, log = jaxrl.train(key, agent, steps, 1, state=first, eval_every=steps, eval_episodes=8)
    chex.assert_trees_all_close(jaxrl.load_policy(tmp_path).weights.params, state.params, atol=1e-6)
    last = evaluations(tmp_path)[-1]
    assert {name: log[name][0] for name in ("step", "eval_length_mean")}.items() <= last.items()


def stop_at(step, member=0):
    return At(step, lambda: signal.raise_signal(signal.SIGINT), member)


def test_a_length_under_which_nothing_was_trained_leaves_no_trace(short, longer, tmp_path):
    for name, steps, wanted in (("on", 80, longer), ("back", 30, short)):
        folder = shutil.copytree(short, tmp_path / name)
        with pytest.raises(SystemExit):
            jaxrl.resume(folder, total_steps=5 * 10**9, loggers=[crash_at(40)])
        jaxrl.resume(folder, total_steps=steps)
        assert_same_run(folder, wanted)
        assert policies(folder) == policies(wanted)
        assert "already finished" in cli("resume", folder).out


def test_a_run_is_made_shorter_from_the_step_that_it_reached(tmp_path):
    keys = {"total_steps": 1000, "log_every": 10, "sweep.agent.num_envs": [1, 2]}
    with pytest.raises(Interrupted):
        jaxrl.run(SCRIPTED, tmp_path, overrides=keys, loggers=[stop_at(20)])
    cli("resume", tmp_path, "--total-steps", 19).assert_error(2, "at least the 20 ")
    jaxrl.resume(tmp_path, total_steps=40)
    for member in (0, 1):  # also the group that had not begun
        progress = [row["progress"] for row in rows(tmp_path) if row["member"] == member]
        assert progress == pytest.approx([10 / 1000, 20 / 1000, 30 / 40, 1])
    assert "matched: all 18 " in cli("reproduce", tmp_path).out


def test_a_run_that_is_ended_where_it_stands_gets_its_last_rows_and_can_go_on(tmp_path):
    class StopsAtThirty(Watcher):
        def advanced(self, trainer, rows):
            if trainer.step == 30:
                signal.raise_signal(signal.SIGINT)

    keys = {"total_steps": 1000, "eval_every": 20, "chunk_steps": 10}
    with pytest.raises(Interrupted):
        jaxrl.run(SCRIPTED, tmp_path, overrides=keys, watcher=StopsAtThirty())
    ending = cli("resume", tmp_path, "--total-steps", 30)
    assert (ending.status, ending.err) == (0, "")
    assert [row["step"] for row in rows(tmp_path)] == [20, 30]
    assert [row["eval_return_mean"] for row in evaluations(tmp_path)] == [0, 2, 6]
    assert cli("reproduce", tmp_path).status == 0
    jaxrl.resume(tmp_path, total_steps=40)
    assert [row["progress"] for row in rows(tmp_path)] == pytest.approx([0.015, 0.03, 1])
    assert cli("reproduce", tmp_path).status == 0


@pytest.mark.parametrize(
    ("steps", "message"), [(159, "cannot be made shorter"), ("many", "total_steps must be")]
)
def test_a_bad_length_changes_nothing(finished, steps, message):
    before = contents(finished)
    cli("resume", finished, "--total-steps", steps).assert_error(2, message)
    assert contents(finished) == before


def test_a_run_that_cannot_go_on_is_left_as_it_is(finished, tmp_path):
    shutil.rmtree(finished / "checkpoints")
    cli("resume", finished, "--total-steps", 200).assert_error(2, "no whole checkpoint")
    assert "already finished" in cli("resume", finished).out
    jaxrl.run(SCRIPTED, tmp_path / "stopped", overrides={"stop_at_return": 1})
    cli("resume", tmp_path / "stopped", "--total-steps", 80).assert_error(2, "stop_at_return")


@pytest.mark.slow
def test_a_run_starts_from_anothers_weights_and_then_stands_alone(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "run"
    shared = {"agent.normalize_observations": True, "seeds": 2}
    jaxrl.run(TINY, source, overrides=shared)
    wanted = [jaxrl.load_policy(source, member).weights for member in range(2)]
    frozen = shared | {"seed": 7, "agent.learning_rate": 0.0, "init_from": source}
    with pytest.raises(SystemExit):
        jaxrl.run(TINY, folder, overrides=frozen, loggers=[crash_at(40)])
    shutil.rmtree(source)

    jaxrl.resume(folder)
    for member, weights in enumerate(wanted):
        found = jaxrl.load_policy(folder, member).weights
        chex.assert_trees_all_equal(found.params, weights.params)
        assert int(found.normalizer.moments[0].count) == 2 * 160
    assert cli("reproduce", folder).status == 0
    jaxrl.run(folder / "config.toml", tmp_path / "again")
    assert_same_run(tmp_path / "again", folder)


def test_the_target_network_starts_from_those_weights_too():
    agent = small("dqn", Corridor())
    state, other = (jax.jit(agent.init)(jax.random.key(seed)) for seed in range(2))
    started = agent.with_weights(state, agent.weights(other))
    chex.assert_trees_all_equal(started.params, started.target_params, other.params)
    assert started.key == state.key


@pytest.mark.parametrize(
    ("overrides", "phrases"),
    [
        (
            {"env.length": 6},
            ["head.kernel is stored as float32[5, 2] but expected as float32[7, 2]"],
        ),
        ({"agent.normalize_observations": True}, ["compare agent.normalize_observations"]),
        ({"network.activation": "tanh"}, ["network.activation was relu", "and is tanh"]),
        ({"seeds": 2}, ["no policy for member 1", "policy/member-0.npz"]),
        ({"sweep.agent.gamma": [0.5, 0.9]}, ["no policy for member 1"]),
        ({"init_from": "nowhere"}, ["init_from: nowhere is not a run folder"]),
    ],
)
def test_weights_that_do_not_fit_are_named_before_compiling(
    reference, tmp_path, overrides, phrases
):
    config = write_config(tmp_path / "start.toml", {"init_from": str(reference)} | overrides)
    with compilations() as compiled:
        cli("train", config, "--out", tmp_path / "run").assert_error(2, *phrases)
    assert "advance" not in str(compiled)
    assert not (tmp_path / "run").exists()


def test_a_policy_from_python_is_saved_and_starts_a_run(tmp_path, reference):
    agent = small("pqn", Corridor())
    state = jax.jit(agent.init)(jax.random.key(5))
    jaxrl.save_policy(agent.policy(state), tmp_path / "mine", member=3)
    chex.assert_trees_all_equal(
        jaxrl.load_policy(tmp_path / "mine", 3).weights.params, state.params
    )
    assert cli("eval", tmp_path / "mine", "--episodes", 2).status == 0

    keys = {"total_steps": 1, "eval_episodes": 1, "pictures": False, "agent.learning_rate": 0.0}
    jaxrl.run(
        agent, tmp_path / "run", overrides=keys | {"init_from": tmp_path / "mine/member-3.npz"}
    )
    chex.assert_trees_all_equal(jaxrl.load_policy(tmp_path / "run").weights.params, state.params)

    mapped = jax.tree.map(lambda leaf: leaf[None], state)
    for policy, folder, message in [
        (agent.policy(state), reference / "policy", "belongs to a run"),
        (agent.policy(mapped), tmp_path / "other", "one member's"),
        (state, tmp_path / "other", "agent.policy"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxrl.save_policy(policy, folder)


def test_a_longer_run_that_diverges_keeps_its_earlier_result(tmp_path):
    jaxrl.run(SCRIPTED, tmp_path, overrides={"agent.breaks_at": 70})
    before = members(tmp_path), policies(tmp_path)
    ending = cli("resume", tmp_path, "--total-steps", 80)
    assert (ending.status, "keeps its result of 60 steps" in ending.err) == (1, True)
    assert (members(tmp_path), policies(tmp_path)) == before


def test_rows_have_the_length_that_a_run_was_given(longer):
    for source in ("metrics", "results"):
        assert {row["total_steps"] for row in jaxrl.read_runs(longer, source)} == {80}


def test_a_lost_source_never_gives_a_member_anothers_weights(short, tmp_path):
    folder, keys = tmp_path / "run", {"seeds": 3}
    source = shutil.copytree(short / "policy", tmp_path / "source")
    jaxrl.run(SCRIPTED, folder, overrides=keys | {"init_from": source})
    for file in (*folder.glob("initial/member-2.*"), *source.glob("member-1.*")):
        file.unlink()
    cli("reproduce", folder).assert_error(2, "member-2.npz is missing")
    with pytest.raises(ValueError, match="lacks member 1"):
        jaxrl.run(SCRIPTED, tmp_path / "other", overrides=keys | {"init_from": source})


def test_only_a_named_file_starts_several_members_also_through_a_runs_config(short, tmp_path):
    source = shutil.copytree(short / "policy", tmp_path / "source")
    for name, init_from in (("each", source), ("one", source / "member-1.npz")):
        jaxrl.run(SCRIPTED, tmp_path / name, overrides={"init_from": init_from, "total_steps": 10})
    with pytest.raises(ValueError, match="no policy for member 1"):
        jaxrl.run(tmp_path / "each/config.toml", tmp_path / "two", overrides={"seeds": 2})
    result = jaxrl.run(tmp_path / "one/config.toml", tmp_path / "two", overrides={"seeds": 2})
    assert len(result["members"]) == 2


def test_the_policy_of_a_failed_member_starts_a_run_only_by_name(short, tmp_path):
    source = shutil.copytree(short / "policy", tmp_path / "source")
    edit(source / "member-0.toml", "format_version", 'error = "it diverged"\nformat_version')
    with pytest.raises(ValueError, match=r"it diverged; .* name that file"):
        jaxrl.run(SCRIPTED, tmp_path / "run", overrides={"init_from": source})
    with pytest.warns(UserWarning, match="it diverged"):
        jaxrl.run(SCRIPTED, tmp_path / "run", overrides={"init_from": source / "member-0.npz"})


class Squashed(nn.Module):
    squash: str | None = None

    def __call__(self, observation):
        return getattr(nn, self.squash or "relu")(observation)


@pytest.mark.parametrize(("was", "now"), [("tanh", None), (None, "tanh")])
def test_an_option_that_is_set_on_one_side_alone_does_not_fit(was, now, tmp_path):
    def config(squash):
        network = {"name": f"{__name__}:Squashed"} | ({"squash": squash} if squash else {})
        return TINY | {"network": network}

    agent = build_agent(config(was))[0]
    jaxrl.save_policy(agent.policy(jax.jit(agent.init)(jax.random.key(0))), tmp_path / "source")
    with pytest.raises(ValueError, match=f"network.squash was {was or 'not set'} for those"):
        jaxrl.run(config(now) | {"init_from": str(tmp_path / "source")}, tmp_path / "run")
