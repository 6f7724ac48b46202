import dataclasses

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.replay import EnvReplay
from tests.agents.problems import Treadmill, small
from tests.runs.support import (
    SAVE_EVERY_ROW,
    TINY,
    assert_same_run,
    cli,
    crash_at,
    members,
    write_config,
)
from tests.toys import Corridor, Counting

KEY = jax.random.key(0)


def counted(starts, terminated=(), truncated=()):
    """Transitions from each start to the next number, which pay their start."""
    starts = np.array(starts, float)
    flags = np.isin(starts, terminated), np.isin(starts, truncated)
    return jaxrl.Transition(
        starts[..., None], starts.astype(int) % 2, starts, *flags, starts[..., None] + 1
    )


def everything(transitions, columns):
    """By start: the reward, the discount and the successor of two steps."""
    envs = jaxrl.VectorEnv(Counting(), columns)
    replay = EnvReplay(envs, 64, gamma=0.5, n_step=2, storage="transitions")
    batch = jax.jit(lambda x: replay.sample(KEY, replay.add_recorded(replay.init(), x), 2048))(
        transitions
    ).items
    found = np.column_stack(
        [batch.observation, batch.reward, batch.discount, batch.next_observation]
    )
    counts = np.unique(found[:, 0], return_counts=True)[1]
    assert counts.max() < 1.5 * counts.min()  # padding is never drawn
    return {row[0]: tuple(row[1:]) for row in np.unique(found, axis=0).tolist()}


def test_no_sample_crosses_an_ending_a_gap_or_the_end_of_a_column():
    assert everything(counted([1, 2, 3, 4, 5, 10, 11, 12, 13], [2], [4]), columns=1) == {
        1: (1 + 1, 0, 3),
        2: (2, 0, 3),
        3: (3 + 2, 0.25, 5),
        4: (4, 0.5, 5),
        5: (5, 0.5, 6),
        10: (10 + 5.5, 0.25, 12),
        11: (11 + 6, 0.25, 13),
        12: (12 + 6.5, 0.25, 14),
        13: (13, 0.5, 14),
    }
    successors = {x: row[2] for x, row in everything(counted(range(5)), columns=2).items()}
    assert successors == {0: 2, 1: 2, 2: 4, 3: 5, 4: 5}


def test_a_rollout_is_read_instance_by_instance_and_invalid_steps_are_left_out():
    rollout = counted([[1, 7], [2, 8], [3, 9]])
    rollout = dataclasses.replace(rollout, valid=rollout.reward != 9)
    assert {x: row[2] for x, row in everything(rollout, 1).items()} == {
        1: 3,
        2: 4,
        3: 4,
        7: 9,
        8: 9,
    }


def test_an_offline_agent_learns_the_values_of_the_data_and_nothing_of_its_own_play():
    # Its own play would pay 1 for the action 1 at the count of 1, and the data pay 7.
    data = dataclasses.replace(counted([1] * 4, [1]), reward=np.full(4, 7.0))
    agent = small(
        "dqn", Counting(), offline=True, normalize_observations=True, learning_starts=10**6
    )
    state = agent.add_recorded(agent.init(KEY, 8000), data)
    state, metrics = jaxrl.train(KEY, agent, 8000, 1, state=state)
    assert agent.q_values(state, np.ones(1))[1] == pytest.approx(7, abs=0.05)
    assert int(state.normalizer.moments[0].count) == 4
    assert metrics["episode_return"] == 3
    with pytest.raises(ValueError, match="add_recorded"):
        jaxrl.train(KEY, agent, 8000)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"observation": np.zeros((3, 2))}, r"observation must have shape \(3, 1\)"),
        ({"action": np.array([0, 2, 1])}, r"action must be in Discrete\(2\), and is not at \[1\]"),
        ({"action": np.zeros(3)}, "action must be integers"),
        ({"reward": np.array([0, 0, np.nan])}, r"reward must be finite, and is not at \[2\]"),
        ({"valid": np.zeros(3, bool)}, "valid is False for every step"),
        ({"truncated": np.zeros(2)}, "truncated must have shape"),
        (vars(counted(range(600))), "capacity must be at least 600"),
    ],
)
def test_data_that_do_not_fit_are_refused(changes, cause):
    agent = small("dqn", Counting(), offline=True)
    with pytest.raises(ValueError, match=cause):
        agent.add_recorded(agent.init(KEY), dataclasses.replace(counted(range(3)), **changes))


def test_the_wrong_storage_and_missing_masks_are_refused():
    agent = small("dqn", Counting())
    with pytest.raises(ValueError, match='storage must be "transitions"'):
        agent.add_recorded(agent.init(KEY), counted([1]))
    agent = small("dqn", Treadmill(), storage="transitions")
    seen = agent.env.observation_space.batched(1).zeros()
    data = dataclasses.replace(counted([1]), observation=seen, next_observation=seen)
    with pytest.raises(ValueError, match="next_action_mask is needed"):
        agent.add_recorded(agent.init(KEY), data)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    jaxrl.run(TINY, folder / "run")
    said = cli(
        "record", folder / "run", "--steps", 60, "--epsilon", 1, "--out", folder / "play.npz"
    )
    assert "60 transitions" in said.out, said
    return folder / "play.npz"


def test_a_record_holds_the_environments_own_transitions_and_replaces_only_its_own_file(
    played, tmp_path
):
    with np.load(played) as data:
        moved = np.clip(data["observation"] + 2 * data["action"] - 1, 0, Corridor.length)
        np.testing.assert_array_equal(data["next_observation"], moved)
        np.testing.assert_array_equal(data["terminated"], data["reward"] == 1)
        assert 15 < data["action"].sum() < 45
    command = "record", played.parent / "run", "--steps", 60, "--epsilon", 1, "--out"
    assert cli(*command, played).status == 0
    np.savez(tmp_path / "mine.npz", x=1)
    cli(*command, tmp_path / "mine.npz").assert_error(2, "exists")


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"seeds": 2}, {"devices": 2}], ids=["seeds", "devices"])
def test_a_run_learns_from_a_record_and_needs_only_its_own_copy(played, tmp_path, more):
    (source := tmp_path / "data.npz").write_bytes(played.read_bytes())
    overrides = {"replay_from": source, "agent.offline": True, "agent.learning_rate": 0.1}
    overrides |= {"agent.gamma": 0.8, "agent.target_interval": 4, "agent.batch_size": 32}
    overrides |= more | SAVE_EVERY_ROW | {"total_steps": 800, "log_every": 200, "chunk_steps": 200}
    jaxrl.run(TINY, tmp_path / "whole", overrides=overrides)
    assert {x["eval_return_mean"] for x in members(tmp_path / "whole")} == {1}
    with pytest.raises(SystemExit):
        jaxrl.run(TINY, tmp_path / "broken", overrides=overrides, loggers=[crash_at(200)])
    source.unlink()
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert cli("reproduce", tmp_path / "whole").status == 0


def test_a_run_refuses_what_it_cannot_learn_from(played, tmp_path):
    def refused(overrides, *causes):
        config = write_config(tmp_path / "c.toml", overrides)
        cli("train", config, "--out", tmp_path / "run").assert_error(2, *causes)
        assert not (tmp_path / "run").exists()

    np.savez(tmp_path / "plural.npz", observations=[1])
    np.savez(tmp_path / "short.npz", observation=[1])
    (tmp_path / "text.npz").write_text("observation,action")
    refused({"agent.offline": True}, "set replay_from")
    refused({"replay_from": str(tmp_path / "none.npz")}, "does not exist")
    refused({"replay_from": str(tmp_path / "plural.npz")}, "observations", "observation")
    refused({"replay_from": str(tmp_path / "short.npz")}, "lacks action, reward")
    refused({"replay_from": str(tmp_path / "text.npz")}, "numpy.savez")
    refused({"replay_from": str(played.parent / "run")}, "jaxrl record")
    refused({"replay_from": str(played), "env.name": "cartpole"}, "observation must have shape")
    refused({"replay_from": str(played), "agent.name": "pqn"}, "PQN has no replay")
