import functools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxrl import Transition, spaces
from jaxrl.replay import Frame, Prioritized, RewardBalanced, Sequence, Uniform, n_step_transitions
from tests.replay.model import Item, Model

ROWS, ENVS, DRAWS = 5, 3, 2000
BUFFERS = {
    "uniform": Uniform(ROWS * ENVS, ENVS),
    "sequence": Sequence(ROWS * ENVS, ENVS, length=3),
    "prioritized": Prioritized(ROWS * ENVS, ENVS),
    "balanced": RewardBalanced(ROWS * ENVS, ENVS, length=3),
}
EXAMPLE = {"label": np.int32(0), "reward": np.float32(0)}

init = jax.jit(lambda buffer: buffer.init(EXAMPLE))
add = jax.jit(lambda buffer, state, x, valid, ends: buffer.add(state, x, valid=valid, ends=ends))


@jax.jit
def draw(buffer, state):
    return buffer.sample(jax.random.key(0), state, DRAWS), buffer.can_sample(state)


def fill(buffer, history):
    """`history` has a row of `(valid, ends, reward)` for each add."""
    state, model = init(buffer), Model(buffer.rows, buffer.num_envs)
    for step, cells in enumerate(history):
        row = [Item(step * buffer.num_envs + env, *cell) for env, cell in enumerate(cells)]
        labels, valid, ends, rewards = map(np.array, zip(*row, strict=True))
        items = {"label": labels.astype(np.int32), "reward": rewards.astype(np.float32)}
        state = add(buffer, state, items, valid, ends)
        model.rows.append(row)
    return state, model


def drawn(buffer, state):
    """How often each item, or tuple of items in a window, comes up in a valid row."""
    sample, _ = jax.device_get(draw(buffer, state))
    labels = sample.items["label"]
    if labels.ndim == 1:
        return Counter(labels[sample.valid].tolist())
    rows = zip(labels.tolist(), sample.valid.tolist(), strict=True)
    return Counter(
        tuple(x for x, ok in zip(*row, strict=True) if ok) for row in rows if any(row[1])
    )


def assert_frequencies(counts, probabilities):
    assert counts.keys() == probabilities.keys()
    if len(counts) > 1:
        expected = [DRAWS * probabilities[key] for key in counts]
        assert stats.chisquare(list(counts.values()), expected).pvalue > 1e-4


def even(keys, total=1.0):
    return {key: total / len(keys) for key in keys}


def right_probabilities(name, model):
    if name in ("uniform", "prioritized"):
        return even(model.items())
    if name == "sequence":
        return even(model.sequences(3))
    windows = model.reward_windows(3)
    neutral = {window for window, reward in windows.items() if abs(reward) < 0.002}
    pools = [pool for pool in (neutral, windows.keys() - neutral) if pool]
    return {k: p for pool in pools for k, p in even(pool, 1 / len(pools)).items()}


cell = st.tuples(
    st.sampled_from([True] * 4 + [False]),
    st.sampled_from([False] * 4 + [True]),
    st.sampled_from([0.0, 0.001, 1.0, -0.01]),
)


@pytest.mark.parametrize("name", BUFFERS)
@settings(max_examples=60)
@given(history=st.lists(st.tuples(cell, cell, cell), max_size=3 * ROWS))
def test_samples_what_a_deque_holds_with_the_right_frequencies(name, history):
    buffer = BUFFERS[name]
    state, model = fill(buffer, history)
    probabilities = right_probabilities(name, model)
    counts = drawn(buffer, state)
    assert_frequencies(counts, probabilities)
    assert bool(draw(buffer, state)[1]) == bool(probabilities)
    assert counts.total() == (DRAWS if probabilities else 0)


@pytest.mark.parametrize("name", BUFFERS)
def test_counts_survive_their_own_wrap_around(name):
    random = np.random.default_rng(0)
    history = [[(random.random() < 0.9, False, env % 2) for env in range(ENVS)] for _ in range(600)]
    state, model = fill(BUFFERS[name], history)
    assert state.pool.total.dtype == np.uint8
    assert_frequencies(drawn(BUFFERS[name], state), right_probabilities(name, model))


def steps(rewards):
    return [[(True, False, reward)] for reward in rewards]


def test_sequences_never_cross_the_write_head_and_reach_the_newest_item():
    buffer = Sequence(8, length=3)
    state, _ = fill(buffer, steps([0] * 13))
    assert drawn(buffer, state).keys() == {(x, x + 1, x + 2) for x in range(5, 11)}


def test_reward_windows_are_half_neutral():
    buffer = RewardBalanced(8)
    state, _ = fill(buffer, steps([0, 0, 0, 0, 0, 1]))
    wanted = {(0, 1, 2, 3): 0.25, (1, 2, 3, 4): 0.25, (2, 3, 4, 5): 0.5}
    assert_frequencies(drawn(buffer, state), wanted)


def test_neutral_means_near_the_baseline():
    assert RewardBalanced(8).reward_class(np.array([0, 0.001, 1, -0.01])).tolist() == [0, 0, 1, 2]
    shifted = RewardBalanced(8, baseline=-0.01)
    assert shifted.reward_class(np.array([-0.01, 0, -1])).tolist() == [0, 1, 2]


def test_one_step_episodes_are_kept():
    buffer = Sequence(8, length=3)
    state, _ = fill(buffer, [[(True, True, 0)]] * 5)
    assert drawn(buffer, state).keys() == {(0,), (1,), (2,)}


def test_nothing_is_valid_before_the_ready_threshold_which_evicts_nothing():
    buffer = Uniform(8, ready_at=3)
    sample, ready = draw(buffer, fill(buffer, steps([0, 0]))[0])
    assert not ready
    assert not sample.valid.any()
    assert not sample.weight.any()
    assert drawn(buffer, fill(buffer, steps([0] * 6))[0]).keys() == set(range(6))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"label": np.zeros(3, np.int32)}, "leaf reward is missing"),
        ({**EXAMPLE, "x": 1}, "leaf x was not in the example"),
        ({"label": np.zeros(2, np.int32), "reward": np.zeros(3, "f")}, r"label must be int32\[3\]"),
        ({"label": np.zeros(3, "f"), "reward": np.zeros(3, "f")}, "label must be int32.*float32"),
    ],
)
@pytest.mark.parametrize("name", BUFFERS)
def test_a_wrong_item_is_refused_by_the_name_of_its_leaf(name, items, message):
    with pytest.raises(ValueError, match=message):
        BUFFERS[name].add(init(BUFFERS[name]), items)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sequence(8, 2, length=5), "length must be at most the 4 steps"),
        (lambda: RewardBalanced(3), "length must be at most the 3 steps"),
        (lambda: Uniform(-1), "capacity must be greater than or equal to 1"),
        (lambda: Uniform(8, ready_at=9), "ready_at must be at most the 8"),
    ],
)
def test_impossible_sizes_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_capacity_counts_transitions():
    assert Uniform(100_000, 16).rows == 6250
    assert Uniform(3, 16).rows == 1


@pytest.mark.parametrize(
    ("ending", "reward", "discount", "successor"),
    [(None, 3, 0.125, 3), ("truncated", 2, 0.25, 2), ("terminated", 2, 0, 2)],
)
def test_n_step_transitions_stop_at_an_ending(ending, reward, discount, successor):
    def step(index):
        flags = [np.array([index == 1 and ending == x]) for x in ("terminated", "truncated")]
        place = np.array([index], np.int32)
        return Transition(place, place, np.array([2**index], np.float32), *flags, place + 1)

    @jax.jit
    def extend(transitions):
        buffer = Uniform(4)
        state = buffer.init(jax.tree.map(lambda leaf: leaf[0], transitions[0]))
        state = functools.reduce(buffer.add, transitions, state)
        return n_step_transitions(state, buffer.sample(jax.random.key(0), state, 64), 3, 0.5)

    batch, discounts = jax.device_get(extend([step(index) for index in range(4)]))
    first, newest = np.argmin(batch.observation), np.argmax(batch.observation)
    assert (batch.observation[first], batch.observation[newest]) == (0, 3)
    assert (batch.reward[first], discounts[first]) == (reward, discount)
    assert batch.next_observation[first] == successor
    assert batch.terminated[first] == (ending == "terminated")
    assert (batch.reward[newest], discounts[newest], batch.next_observation[newest]) == (8, 0.5, 4)


def test_a_frame_clips_both_rewards():
    flag = jnp.array(False)
    frame = Frame.of(Transition(0, 2, jnp.float32(-7), flag, flag, 1), 1, 2.5, signal=9)
    assert frame.previous_vector(spaces.Discrete(3)).tolist() == [0, 1, 0, 1]
    assert (frame.reward, frame.previous_reward, frame.signal) == (-1, 1, 9)
