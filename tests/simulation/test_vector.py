import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import VectorEnv, spaces
from jaxrl.envs import make
from tests.simulation.games import Dice, plain, rows
from tests.toys import Counting

reset = jax.jit(VectorEnv.reset)
step = jax.jit(VectorEnv.step)
restart = jax.jit(VectorEnv.restart)
MODES = ["same_step", "next_step", "off"]


def start(envs, seed=0):
    return reset(envs, jax.random.key(seed))


def play(envs, state, count, env_id=None):
    """The state after `count` steps, and the transitions stacked on the host."""
    steps, size = [], envs.num_envs if env_id is None else len(env_id)
    for _ in range(count):
        state, transition = step(envs, state, np.ones(size, np.int32), env_id)
        steps.append(transition)
    return state, jax.tree.map(lambda *leaves: np.stack(leaves), *steps)


def test_same_step_keeps_the_final_observation_and_wastes_no_step():
    envs = VectorEnv(Counting(limit=3), 4)
    state, steps = play(envs, start(envs), 9)
    steps = rows(steps, np.s_[:, 0])
    assert steps.observation.ravel().tolist() == [0, 1, 2] * 3
    assert steps.next_observation.ravel().tolist() == steps.elapsed_step.tolist() == [1, 2, 3] * 3
    assert steps.truncated.tolist() == [False, False, True] * 3
    assert steps.valid.all()
    assert not steps.terminated.any()
    assert envs.observe(state).tolist() == [[0]] * 4


def test_next_step_spends_an_invalid_row_on_the_reset():
    envs = VectorEnv(Counting(limit=2), 4, auto_reset="next_step")
    state = start(envs)
    steps = rows(play(envs, state, 4)[1], np.s_[:, 0])
    assert [state.elapsed_step[0], *steps.elapsed_step] == [0, 1, 2, 0, 1]
    assert steps.next_observation.ravel().tolist() == [1, 2, 0, 1]
    assert steps.valid.tolist() == steps.reward.tolist() == [1, 1, 0, 1]
    assert steps.truncated.tolist() == [0, 1, 0, 0]


def test_off_holds_a_finished_instance_completely_still():
    envs = VectorEnv(Counting(limit=2), 4, auto_reset="off")
    finished, _ = play(envs, start(envs), 2)
    later, steps = play(envs, finished, 3)
    assert plain(later) == plain(finished)
    assert not (steps.valid | steps.done).any()
    assert not steps.reward.any()
    assert not envs.active(later).any()


def test_restart_touches_the_finished_the_listed_or_all():
    limits = {"limit": [9, 5, 9]}
    envs = VectorEnv(Counting(truncates=False), 3, auto_reset="off", parameters=limits)
    state = dataclasses.replace(start(envs), env_state=np.int32([2, 4, 1]))
    state, _ = play(envs, state, 1)
    assert (state.env_state.tolist(), state.done.tolist()) == ([3, 5, 2], [False, True, False])
    ordinary = restart(envs, state)
    assert (ordinary.env_state.tolist(), ordinary.elapsed_step.tolist()) == ([3, 0, 2], [1, 0, 1])
    assert not ordinary.done.any()
    assert plain(ordinary.key)[::2] == plain(state.key)[::2]
    assert restart(envs, state, force=True).env_state.tolist() == [0, 0, 0]
    assert restart(envs, state, np.array([2])).env_state.tolist() == [3, 5, 0]
    assert restart(envs, state, np.array([-1, 3, 0, 0])).env_state.tolist() == [0, 5, 2]


def test_a_subset_comes_back_in_request_order():
    envs = VectorEnv(Counting(), 4, parameters={"reward": [10.0, 11.0, 12.0, 13.0]})
    state, transition = step(envs, start(envs), np.array([1, 0]), np.array([2, 0]))
    assert (transition.env_id.tolist(), transition.action.tolist()) == ([2, 0], [1, 0])
    assert transition.reward.tolist() == [12, 10]
    assert state.env_state.tolist() == state.elapsed_step.tolist() == [1, 0, 1, 0]
    assert envs.instance(state, 2).env_state.tolist() == 1
    assert envs.instance(state, [1, 2, 2]).env_state.tolist() == [0, 1, 1]


def test_an_empty_subset_changes_nothing():
    envs = VectorEnv(Counting(), 4)
    state, transition = jax.jit(lambda state: envs.step(state, [], []))(start(envs))
    assert (plain(state), transition.reward.shape) == (plain(start(envs)), (0,))


def test_a_trajectory_does_not_depend_on_the_number_of_instances():
    env = make("snake", rows=2, columns=3, move_limit=4)
    few, many = (play(x, start(x), 10)[1] for x in (VectorEnv(env, 8), VectorEnv(env, 4096)))
    assert few.done.sum(axis=0).min() >= 2
    assert plain(few) == plain(rows(many, np.s_[:, :8]))


@pytest.mark.parametrize("mode", MODES)
def test_a_trajectory_is_the_same_in_subsets(mode):
    envs = VectorEnv(Dice(), 8, auto_reset=mode)
    final, together = play(envs, start(envs), 10)
    state = start(envs)
    for ids in np.array([[6, 1, 3, 4], [7, 5, 2, 0]]):
        state, steps = play(envs, state, 10, ids)
        assert plain(steps) == plain(rows(together, np.s_[:, ids]))
    assert plain(state) == plain(final)


@pytest.mark.parametrize("mode", MODES[:2])
def test_the_episodes_of_one_slot_start_differently(mode):
    envs = VectorEnv(Dice(), 8, auto_reset=mode)
    steps = rows(play(envs, start(envs), 500)[1], np.s_[:, 0])
    starts = steps.observation[steps.elapsed_step == 1, 0][:100]
    assert len(set(starts.tolist())) == 100


def test_instance_i_draws_from_the_root_folded_with_i_or_from_its_own_key():
    envs, root = VectorEnv(Dice(), 8), jax.random.key(5)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(root, np.array([3, 3, 0, 1, 2, 4, 5, 6]))
    folded, explicit = (play(envs, reset(envs, key), 6)[1].observation for key in (root, keys))
    np.testing.assert_array_equal(explicit, folded[:, [3, 3, 0, 1, 2, 4, 5, 6]])
    assert len(np.unique(folded[0, :, 0])) == 8


def test_masks_belong_to_their_observations():
    envs = VectorEnv(Dice(), 8)
    state, steps = play(envs, start(envs), 6)
    for observation, mask in [
        (steps.observation, steps.action_mask),
        (steps.next_observation, steps.next_action_mask),
        jax.jit(lambda state: (envs.observe(state), envs.action_mask(state)))(state),
    ]:
        np.testing.assert_array_equal(mask, np.arange(3) != np.asarray(observation)[..., :1] % 3)


def test_advance_returns_states_in_place_of_observations():
    envs = VectorEnv(Counting(limit=1), 4)
    _, transition = jax.jit(envs.advance)(start(envs), np.zeros(4, np.int32))
    assert plain((transition.observation, transition.next_observation)) == ([0] * 4, [1] * 4)


def test_bad_ids_under_jit_give_invalid_rows_and_touch_nothing():
    envs = VectorEnv(Dice(), 8)
    for ids, valid in [([2, 2, -1, 8], [1, 0, 0, 0]), ([-8, 2**31 - 1, 2, -(2**31)], [0, 0, 1, 0])]:
        actions = np.where(valid, 1, 0).astype(np.int32)
        state, transition = step(envs, start(envs), actions, np.array(ids))
        assert (transition.valid.tolist(), transition.env_id.tolist()) == (valid, ids)
        assert not (transition.reward + transition.done)[~transition.valid].any()
        before, after = plain(start(envs)), plain(play(envs, start(envs), 1)[0])
        for name, values in vars(plain(state)).items():
            assert values == [vars(after if i == 2 else before)[name][i] for i in range(8)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda envs, state: envs.step(state, [0, 0], [1, 1]), "env_id must not repeat, got 1"),
        (lambda envs, state: envs.step(state, [0], [4]), "env_id must be from 0 to 3, got 4"),
        (lambda envs, state: envs.step(state, [0], [0.0]), "env_id must be a list of integers"),
        (lambda envs, state: envs.step(state, 0, 0), "env_id must be a list of integers"),
        (lambda envs, state: envs.restart(state, [-1]), "env_id must be from 0 to 3, got -1"),
        (lambda envs, state: envs.instance(state, 4), "env_id must be from 0 to 3, got 4"),
        (lambda envs, state: envs.step(state, [0] * 3), r"actions must have shape \(4,\), got"),
        (lambda envs, state: step(envs, state, np.zeros((4, 1), int)), "actions must have shape"),
        (lambda envs, state: envs.step(state, [0.5] * 4), "actions must be integers"),
        (lambda envs, state: envs.reset(state.key[:3]), "key must be one key or 4"),
        (lambda envs, state: envs.reset(0), "key must be a JAX key"),
    ],
)
def test_bad_input_is_named(call, message):
    envs = VectorEnv(Counting(), 4)
    with pytest.raises(ValueError, match=message):
        call(envs, start(envs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_envs": 0}, "num_envs must be greater than or equal to 1"),
        ({"env": Counting}, "env must be a jaxrl.Env"),
        ({"auto_reset": True}, "auto_reset must be 'same_step', 'next_step' or 'off'"),
        ({"parameters": [1, 2]}, "parameters must be a dict"),
        ({"parameters": {"limits": [1, 2]}}, "limits is not a leaf; did you mean limit"),
        ({"parameters": {"blind": [True, False]}}, "blind is not a leaf"),
        ({"parameters": {"limit": [1]}}, r"limit must have shape \(2,\), got \(1,\)"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        VectorEnv(**{"env": Counting(), "num_envs": 2} | options)


def test_spaces_gain_a_leading_axis():
    envs = VectorEnv(make("snake-arena"), 5)
    assert envs.observation_space == spaces.Box(0, 1, (5, 4, 7, 11, 7))
    assert envs.action_space == spaces.Discrete(4, (5, 4))


@dataclasses.dataclass(frozen=True)
class Careless(Counting):
    """Uses weakly typed Python numbers throughout."""

    def reset(self, key):
        return 0.0

    def step(self, key, state, action):
        return 1.0, jaxrl.Outcome(1, False, True, {"bonus": 0.5})

    def observe(self, state):
        return jnp.asarray(state, jnp.float32)[None]


@dataclasses.dataclass(frozen=True)
class Stateless(Careless):
    def reset(self, key):
        return None

    def step(self, key, state, action):
        return None, super().step(key, state, action)[1]

    def observe(self, state):
        return jnp.ones(1, jnp.float32)


@pytest.mark.parametrize("env", [Careless(), Stateless()], ids=["weak-types", "stateless"])
def test_reset_and_three_steps_trace_once(env):
    envs, traces = VectorEnv(env, 2), []

    @jax.jit
    def counted(state):
        traces.append(None)
        return envs.step(state, np.zeros(2, np.int32))

    state = start(envs)
    for _ in range(3):
        state, transition = counted(state)
    assert len(traces) == 1
    assert (transition.reward.dtype, transition.observation.shape) == (np.float32, (2, 1))


@pytest.mark.parametrize("mode", MODES)
def test_no_key_is_used_twice(mode):
    envs = VectorEnv(Dice(), 3, auto_reset=mode)

    def use(key, reuse):
        first = envs.reset(key)
        state, _ = envs.step(first, np.zeros(3, int))
        state, _ = envs.step(first if reuse else envs.restart(state), np.zeros(3, int))
        state, _ = envs.step(envs.restart(state, [1]), [0], [2])
        return envs.step(state, np.zeros(3, int))

    with jax.debug_key_reuse(True):
        jax.jit(use, static_argnums=1).trace(jax.random.key(0), False)
        with pytest.raises(jax.errors.KeyReuseError):
            jax.jit(use, static_argnums=1).trace(jax.random.key(0), True)
