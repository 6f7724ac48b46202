import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxrl.statistics.counter import Clock, Counter
from jaxrl.statistics.metrics import Tally
from jaxrl.statistics.moments import Moments

add = jax.jit(operator.add)
moments_of = jax.jit(Moments.of)
merge = jax.jit(Moments.merge)
read = jax.jit(lambda moments: (moments.mean, moments.variance))


@given(st.integers(0, 2**63), st.integers(0, 2**63 - 1))
@example(2**32 - 1, 1)
@example(2**32 - 1, 2**32 - 1)
def test_counters_add_exactly(first, second):
    assert int(add(Counter.of(first), Counter.of(second))) == first + second


def test_a_counter_passes_the_ends_of_int32_and_uint32():
    assert int(add(Counter.of(2**31 - 10), 4096)) == 2_147_487_734
    beyond = add(Counter.of(np.int64(2**32 - 10)), 4096)
    assert (int(beyond), int(beyond.clipped())) == (2**32 + 4086, 2**32 - 1)
    assert float(beyond.to_float()) == pytest.approx(2**32 + 4086, rel=1e-7)


def test_progress_stays_at_its_end():
    progress = jax.jit(lambda clock, steps: (clock.tick(steps)).progress)
    clock = Clock.start(2**31)
    steps = [0, 2**30, 2**31 + 4086, 2**32 + 1]
    assert [progress(clock, Counter.of(count)) for count in steps] == [0, 0.5, 1, 1]


@given(st.lists(st.tuples(st.floats(-1e3, 1e3, width=32), st.integers(0, 3)), max_size=12))
def test_merged_parts_give_the_moments_of_the_whole(items):
    values, parts = np.full(12, np.nan, np.float32), np.full(12, -1)
    values[: len(items)], parts[: len(items)] = [x for x, _ in items], [x for _, x in items]
    merged = functools.reduce(merge, [moments_of(values, parts == part) for part in range(4)])
    assert int(merged.count) == len(items)
    seen = values[: len(items)].astype(float)
    expected = (seen.mean(), seen.var()) if items else (np.nan, np.nan)
    np.testing.assert_allclose(read(merged), expected, rtol=1e-4, atol=1e-3)


def test_merging_empties_poisons_nothing():
    nothing = merge(Moments.empty(), Moments.empty())
    huge = moments_of(np.full(12, 2.0**100, np.float32), np.arange(12) < 1)
    assert read(merge(nothing, huge)) == read(merge(huge, nothing)) == (2.0**100, 0)
    assert str(nothing) == "no data"


def test_moments_stay_accurate_over_billions_of_steps():
    # The second half moves the mean by far less than one float32 step at each merge.
    rounds, batch = 1_200_000, 4096

    @jax.jit
    def run(values):
        early, late = Moments.of(values), Moments.of(values + 1)

        def repeat(total, part):
            return jax.lax.fori_loop(0, rounds // 2, lambda _, x: x.merge(part), total)

        return repeat(repeat(Moments.empty(), early), late)

    total = run(np.tile(np.float32([998, 1002]), batch // 2))
    assert int(total.count) == rounds * batch > 2**32
    np.testing.assert_allclose(read(total), (1000.5, 4.25), rtol=1e-6)
    assert str(total).endswith("± 2.062 (n = 4,915,200,000)")


def test_metrics_of_steps_add_up_to_a_row():
    @jax.jit
    def rows(returns, ended):
        steps = [
            {
                "episode_return": Moments.of(returns[t], ended[t]),
                "shares": Moments.of(jnp.stack([ended[t], ~ended[t]], -1), jnp.ones(2, bool)),
                "epsilon": jnp.float32(0.5**t),
            }
            for t in (0, 1, 2)
        ]
        chunk = Tally.of(steps[0], ["epsilon"]).add(steps[1]).add(steps[2])
        twice = chunk.add(steps[0]).add(steps[2] | {"epsilon": 0.125})
        return [tally.as_row() for tally in (chunk, twice, chunk.cleared())]

    ended = np.array([[1, 0], [0, 0], [0, 1]], bool)
    chunk, twice, cleared = rows(np.float32([[1, 9], [9, 9], [9, 5]]), ended)
    np.testing.assert_allclose(chunk.pop("shares"), [1 / 3, 2 / 3], rtol=1e-6)
    assert chunk == {"episode_return": 3, "episode_return_std": 2, "episodes": 2, "epsilon": 0.25}
    assert (twice["episode_return"], twice["episodes"], twice["epsilon"]) == (3, 4, 0.125)
    assert (cleared["episodes"], cleared["epsilon"]) == (0, 0.25)
    assert np.isnan(cleared["episode_return"])


def test_a_clock_rewinds_no_further_than_its_start():
    rewound = jax.jit(lambda steps: Clock.start(100).tick(steps).rewind(8).steps)
    assert [int(rewound(Counter.of(n))) for n in (0, 7, 9, 2**32 + 1)] == [0, 0, 1, 2**32 - 7]
