import dataclasses
import re

import chex
import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl._trees import raw_data
from jaxrl.simulation import random_policy
from jaxrl.wrappers import TimeLimit
from tests.toys import Corridor, Counting

KEY = jax.random.key(0)
DRAWN = []


@dataclasses.dataclass(frozen=True)
class Expensive(Corridor):
    reset_share: float | None = jaxrl.static(None)

    def reset(self, key):
        state = super().reset(key)
        jax.debug.callback(DRAWN.append, state["cell"])
        return state


def play(key, env, steps=20, **options):
    envs = jaxrl.VectorEnv(env, 12, **options)
    first, second = jax.random.split(key)
    played = jaxrl.rollout(first, envs, random_policy(env.action_space), envs.reset(second), steps)
    return jax.tree.map(raw_data, played)


@pytest.mark.parametrize("share", [0.01, 0.4, 1])
def test_the_games_are_those_of_resetting_at_every_step(share):
    parameters = {"env.time_limit": jnp.arange(2, 14)}
    with jax.debug_key_reuse(True):
        lazy = play(
            jax.random.clone(KEY), TimeLimit(Expensive(reset_share=share), 5), parameters=parameters
        )
    chex.assert_trees_all_equal(lazy, play(KEY, TimeLimit(Corridor(), 5), parameters=parameters))


def test_starts_are_drawn_about_as_often_as_episodes_end_also_for_mapped_seeds():
    def count(share):
        DRAWN.clear()
        env = Expensive(length=200, time_limit=25, reset_share=share)
        steps = jax.vmap(lambda key: play(key, env, 50))(jax.random.split(KEY))[-1]
        jax.effects_barrier()
        return len(DRAWN) - 24, int(steps.done.sum())

    (drawn, endings), (always, _) = count(0.01), count(None)
    assert 48 <= endings <= drawn <= 2 * endings < always == 24 * 50


@dataclasses.dataclass(frozen=True)
class Settling(Counting):
    """Its reset has no callback, which would keep the compiler from moving it."""

    reset_share: float = jaxrl.static(1.0)

    def reset(self, key):
        with jax.named_scope("settling"):
            return jnp.int32(
                jax.lax.fori_loop(0, 99, lambda _, x: jnp.sin(x), jax.random.normal(key))
            )


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_steps_that_end_no_episode_pay_for_no_reset(share):
    envs = jaxrl.VectorEnv(Settling(limit=1000, reset_share=share), 12)

    step = jax.jit(envs.advance).lower(jax.eval_shape(envs.reset, KEY), jnp.zeros(12, jnp.int32))
    loops, always = step.compile().as_text().split("\nENTRY")
    assert "settling" in loops
    assert not re.search(r" while\(.*settling", always)


def test_a_bad_share_is_refused():
    with pytest.raises(ValueError, match="reset_share must be"):
        jaxrl.VectorEnv(Expensive(reset_share=0.0), 4)
