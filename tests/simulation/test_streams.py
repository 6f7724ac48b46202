import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl import Transition, simulation, spaces
from jaxrl.simulation import Monitor, PartialStep, Successor, Summary
from tests.simulation import stream_reference as reference
from tests.simulation.games import plain, rows
from tests.simulation.stream_reference import CONTINUE, INTERRUPT, TERMINATE

SIZE = 12

take_episodes = jax.jit(simulation.take_episodes)
take_aligned_steps = jax.jit(simulation.take_aligned_steps)
to_transitions = jax.jit(simulation.to_transitions)
summarize = jax.jit(simulation.summarize)
merge = jax.jit(Summary.merge)


def stream(rewards, successors, valid=None, size=SIZE):
    """Padded to `size`. Step `i` observes `i`, and if it ends an episode, finally `i + 100`."""

    def padded(values, dtype):
        return np.pad(np.array(values, dtype), (0, size - len(values)))

    index = np.arange(size, dtype=np.int32)
    valid = padded([True] * len(rewards) if valid is None else valid, bool)
    rewards, successors = padded(rewards, np.float32), padded(successors, np.int32)
    return PartialStep(index, index % 2, rewards, successors, valid, index + 100)


def as_list(steps):
    columns = np.column_stack([steps.observation, steps.reward, steps.successor])
    return [tuple(step) for step in columns[np.asarray(steps.valid)].tolist()]


@st.composite
def streams(draw):
    successors = st.sampled_from([CONTINUE, CONTINUE, TERMINATE, INTERRUPT])
    step = st.tuples(st.integers(-9, 9), successors, st.sampled_from([True, True, True, False]))
    steps = draw(st.lists(step, min_size=draw(st.integers(0, SIZE)), max_size=SIZE))
    return stream(*np.reshape(steps, (-1, 3)).T)


@jax.jit
def _read(summary):
    return [(x.count.low, x.mean, x.variance) for x in vars(summary).values()]


def read(summary):
    return np.array(_read(summary), float)


EXAMPLE = stream([1, 2, 5, 4], [CONTINUE, TERMINATE, INTERRUPT, CONTINUE])
LENGTHS_2_3_3 = stream([1] * 8, [0, TERMINATE, 0, 0, INTERRUPT, 0, 0, TERMINATE])


def test_the_summary_of_the_example():
    _, summary = summarize(EXAMPLE)
    np.testing.assert_allclose(read(summary), [(4, 3, 2.5), (2, 4, 1), (2, 1.5, 0.25)], rtol=1e-6)
    assert str(summary).splitlines() == [
        "step reward     3 ± 1.581 (n = 4)",
        "episode return  4 ± 1 (n = 2)",
        "episode length  1.5 ± 0.5 (n = 2)",
    ]


def test_a_trailing_continue_is_dropped_unless_its_successor_is_given():
    assert to_transitions(EXAMPLE).valid.sum() == 3
    whole = to_transitions(EXAMPLE, 77)
    assert whole.next_observation[whole.valid].tolist() == [1, 101, 102, 77]


def test_an_interrupt_without_its_final_observation_is_dropped():
    full = to_transitions(dataclasses.replace(EXAMPLE, final_observation=None))
    assert np.flatnonzero(full.valid).tolist() == [0, 1]


def test_partial_steps_round_trip():
    full = to_transitions(EXAMPLE, 77)
    partial = jax.jit(simulation.to_partial)(full)
    assert as_list(partial) == as_list(EXAMPLE)
    assert plain(to_transitions(partial, 77)) == plain(full)


def test_termination_outranks_truncation():
    endings = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], bool)
    codes = jax.jit(simulation.successor)(Transition(None, None, None, *endings, None))
    names = [Successor(code).name for code in codes.tolist()]
    assert names == ["CONTINUE", "TERMINATE", "INTERRUPT", "TERMINATE"]


@pytest.mark.parametrize(("count", "taken"), [(0, 0), (2, 5), (9, 8)])
def test_take_episodes_examples(count, taken):
    assert np.flatnonzero(take_episodes(LENGTHS_2_3_3, count).valid).tolist() == [*range(taken)]


@pytest.mark.parametrize(
    ("min_steps", "slack", "taken"),
    [(0, 2, 0), (2, 3, 2), (3, 0, 3), (3, 1, 4), (3, 2, 5), (3, 2**31 - 1, 5)],
)
def test_take_aligned_steps_examples(min_steps, slack, taken):
    valid = take_aligned_steps(LENGTHS_2_3_3, min_steps, slack).valid
    assert np.flatnonzero(valid).tolist() == [*range(taken)]


@pytest.mark.parametrize(("min_steps", "slack"), [(10, 5), (799, 7), (101_000, 1000)])
def test_the_default_slack(min_steps, slack):
    endless = stream([], [], [True] * 103_000, size=103_000)
    assert np.sum(np.asarray(take_aligned_steps(endless, min_steps).valid)) == min_steps + slack


def test_a_negative_count_is_named():
    with pytest.raises(ValueError, match="count must be greater than or equal to 0"):
        simulation.take_episodes(EXAMPLE, -1)
    with pytest.raises(ValueError, match="slack must be greater than or equal to 0"):
        simulation.take_aligned_steps(EXAMPLE, 1, -1)


@given(streams(), st.integers(0, SIZE), st.integers(0, 4))
def test_taking_agrees_with_plain_python(steps, count, slack):
    listed = as_list(steps)
    assert as_list(take_episodes(steps, slack)) == [*reference.take_episodes(listed, slack)]
    aligned = take_aligned_steps(steps, count, slack)
    assert as_list(aligned) == [*reference.take_aligned_steps(listed, count, slack)]


@jax.jit
def map_and_fold(steps):
    def columns(step):
        return step.observation, step.reward, simulation.successor(step), step.next_observation

    def digest(total, step):
        return (3 * total + step.next_observation) % 1009

    return simulation.map_transitions(columns, steps), simulation.fold_transitions(digest, 1, steps)


@given(streams())
def test_map_and_fold_see_the_full_steps_in_order(steps):
    expected, digest = [*reference.full_steps(as_list(steps), lambda index: index + 100)], 1
    for step in expected:
        digest = (3 * digest + step[3]) % 1009
    (columns, valid), total = jax.device_get(map_and_fold(steps))
    assert [*map(tuple, np.column_stack(columns)[valid].tolist())] == expected
    assert total == digest


def moments(*streams):
    listed = [as_list(steps) for steps in streams]
    episodes = [episode for steps in listed for episode in reference.episodes(steps)]
    rewards = [step[1] for steps in listed for step in steps]
    samples = rewards, [*map(sum, episodes)], [*map(len, episodes)]
    return [(len(x), np.mean(x), np.var(x)) if x else (0, np.nan, np.nan) for x in samples]


@given(streams(), st.integers(0, SIZE))
def test_the_summary_of_two_chunks_agrees_with_plain_python(steps, cut):
    early = np.arange(SIZE) < cut
    episodes, first = summarize(dataclasses.replace(steps, valid=steps.valid & early))
    _, second = summarize(dataclasses.replace(steps, valid=steps.valid & ~early), episodes)
    np.testing.assert_allclose(read(merge(first, second)), moments(steps), rtol=1e-5, atol=1e-5)


@jax.jit
def together_and_merged(steps):
    each = jax.vmap(simulation.summarize, 1)(steps)[1]
    return simulation.summarize(steps)[1], each.merge_axis()


@settings(max_examples=30)
@given(st.tuples(streams(), streams(), streams()))
def test_the_summary_of_several_instances_agrees_with_plain_python(instances):
    steps = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *instances)
    for summary in together_and_merged(steps):
        np.testing.assert_allclose(read(summary), moments(*instances), rtol=1e-5, atol=1e-5)


def test_the_monitor_logs_score_totals_and_action_frequencies_of_valid_rows():
    def beside_an_invalid_row(values, other):
        return np.column_stack([values, [other] * 5])

    foods = beside_an_invalid_row([1, 2, 3, 1, 5], 50)
    steps = Transition(
        observation=None,
        action=beside_an_invalid_row([0, 2, 2, 2, 0], 1),
        reward=np.ones((5, 2), np.float32),
        terminated=beside_an_invalid_row([False, False, True, False, False], True),
        truncated=np.zeros((5, 2), bool),
        next_observation=None,
        valid=beside_an_invalid_row([True] * 5, False),
        info={"score": foods, "totals": {"foods": foods}},
    )

    @jax.jit
    def log(steps):
        start = Monitor.start(2, window=4)
        singly = jax.tree.map(lambda leaf: leaf[:, None], steps)
        _, logs = jax.lax.scan(lambda x, step: x.update(step, spaces.Discrete(3)), start, singly)
        _, whole = start.update(steps, spaces.Discrete(3))
        return logs["score"], whole.pop("score"), {name: x.mean for name, x in whole.items()}

    scores, last_score, means = rows(log(steps), ...)
    np.testing.assert_array_equal(scores, [np.nan, np.nan, np.nan, 1.0, 2.0])
    assert last_score == 2
    with pytest.raises(ValueError, match=r"time axis and then the shape \(2,\)"):
        Monitor.start(2).update(jax.tree.map(lambda leaf: leaf[0], steps), spaces.Discrete(3))
    np.testing.assert_allclose(means.pop("action_frequencies"), [0.4, 0, 0.6], rtol=1e-6)
    assert means == {"step_reward": 1, "episode_return": 3, "episode_length": 3, "episode_foods": 3}
