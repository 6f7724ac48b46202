"""A sample and its items agree on which rows count."""

import collections

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import replay

KEY = jax.random.key(0)
FIELDS = "observation action reward terminated truncated next_observation valid"
Named = collections.namedtuple("Named", FIELDS)
KINDS = {
    "transition": jaxrl.Transition,
    "none": lambda **fields: jaxrl.Transition(**fields | {"valid": None}),
    "frame": lambda **x: replay.Frame.of(jaxrl.Transition(**x), x["action"], x["reward"]),
    "named": Named,
    "dict": dict,
}


def filled(buffer, make, steps=6):
    """Step `t` observes `t` and pays 1. Step 2 terminates, and step 4 is not valid."""

    def item(step):
        seen, never = jnp.float32(step), jnp.array(False)
        values = seen, jnp.int32(0), jnp.float32(1), step == 2, never, seen + 1, step != 4
        return make(**dict(zip(FIELDS.split(), values, strict=True)))

    def add(state, step):
        return buffer.add(state, jax.vmap(item)(step[None])), None

    return jax.lax.scan(add, buffer.init(item(jnp.int32(0))), jnp.arange(steps))[0]


def field(items, name):
    return items[name] if isinstance(items, dict) else getattr(items, name)


@pytest.mark.parametrize(
    ("buffer", "kind"),
    [
        (replay.Uniform(16, ready_at=9), "none"),
        (replay.Prioritized(16, ready_at=9), "named"),
        (replay.RewardBalanced(16, ready_at=9, length=2), "dict"),
        (replay.Sequence(16, length=3), "frame"),
    ],
)
def test_items_are_invalid_before_the_buffer_is_ready_and_past_an_ending(buffer, kind):
    sample = jax.jit(lambda: buffer.sample(KEY, filled(buffer, KINDS[kind]), 16))()
    assert not sample.valid.all()
    np.testing.assert_array_equal(field(sample.items, "valid"), sample.valid, strict=True)


def test_a_transition_inside_an_item_is_marked_and_an_observations_entry_is_not():
    def make(**fields):
        return {"step": jaxrl.Transition(**fields | {"observation": {"valid": fields["reward"]}})}

    buffer = replay.Uniform(16, ready_at=9)
    step = jax.jit(lambda: buffer.sample(KEY, filled(buffer, make), 4))().items["step"]
    assert not step.valid.any()
    assert step.observation["valid"].all()


@pytest.mark.parametrize("kind", ["frame", "named", "dict"])
def test_n_steps_of_any_kind_of_item_stop_at_an_ending_or_an_invalid_step(kind):
    @jax.jit
    def extended():
        buffer = replay.Uniform(16)
        state = filled(buffer, KINDS[kind])
        early = replay.Uniform(16, ready_at=9).sample(KEY, state, 32)
        samples = buffer.sample(KEY, state, 32), early
        return [replay.n_step_transitions(state, sample, 3, 0.5) for sample in samples]

    (items, discount), (early, _) = extended()
    names = ("observation", "reward", "next_observation")
    found = set(zip(*(field(items, x).tolist() for x in names), discount.tolist(), strict=True))
    assert found == {(0, 1.75, 3, 0), (1, 1.5, 3, 0), (2, 1, 3, 0), (3, 1, 4, 0.5), (5, 1, 6, 0.5)}
    assert field(items, "valid").all()
    assert not field(early, "valid").any()


def test_an_update_with_no_valid_row_changes_nothing_even_with_momentum_and_decay():
    optimizer = optax.adamw(0.1, weight_decay=0.5)

    @jax.jit
    def updates():
        state, weights = filled(replay.Uniform(16), KINDS["none"]), jnp.ones(2)
        results = [(weights, optimizer.init(weights))]
        for ready_at in (1, 9):
            batch = replay.Uniform(16, ready_at=ready_at).sample(KEY, state, 8).items
            params, optimizer_state = results[-1]
            arguments = optimizer, params, weights, optimizer_state, batch, 0.9
            results.append(jaxrl.dqn_update(jnp.multiply, *arguments)[:2])
        return results

    first, moved, last = updates()
    assert (first[0] != moved[0]).all()
    chex.assert_trees_all_equal(moved, last)
