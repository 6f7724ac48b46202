"""How often a trained arena policy wins outright against three fixed opponents.

python -m experiments.arena RUN_FOLDER
"""

import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.agents.base import AgentPolicy
from jaxrl.envs.snake import SnakeArena
from jaxrl.envs.snake.arena import ArenaState
from jaxrl.exploration import greedy

GAMES = 2000


def random_legal(env: SnakeArena, key: jax.Array, state: ArenaState) -> jax.Array:
    return greedy(jax.random.uniform(key, (env.num_players, 4)), env.action_mask(state))


def nearest_food(env: SnakeArena, key: jax.Array, state: ArenaState) -> jax.Array:
    """The legal move into a free cell that is nearest to a food; ties are drawn."""
    moves = jax.vmap(jax.vmap(env.board.neighbor, (None, 0)), (0, None))
    cells = moves(state.snake.head, jnp.arange(4)).astype(jnp.int32)
    here = jnp.divmod(cells[..., None], env.columns)
    foods = jnp.divmod(state.foods.astype(jnp.int32), env.columns)
    gaps = [jnp.abs(mine - theirs) for mine, theirs in zip(here, foods, strict=True)]
    distances = jnp.minimum(gaps[0], env.rows - gaps[0]) + jnp.minimum(
        gaps[1], env.columns - gaps[1]
    )
    blocked = state.snake.body.max(axis=0)[cells] > 0
    merit = 0.5 * jax.random.uniform(key, cells.shape) - distances.min(axis=-1) - 1000 * blocked
    return greedy(merit, env.action_mask(state))


@functools.partial(jax.jit, static_argnums=1)
def _win_rate(policy: AgentPolicy, opponents: Any) -> jax.Array:
    env = policy.env
    envs = jaxrl.VectorEnv(env, GAMES, auto_reset="off")

    def choose(key: jax.Array, state: ArenaState) -> Any:
        own_key, others_key = jax.random.split(key)
        own = policy(own_key, None, env.observe(state)[0], env.action_mask(state)[0])[1]  # type: ignore[index]
        return opponents(env, others_key, state).at[0].set(own)

    def step(loop: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        key, step_key = jax.random.split(loop[0])
        actions = jax.vmap(choose)(jax.random.split(step_key, GAMES), loop[1].env_state)
        return key, envs.advance(loop[1], actions)[0]

    key, reset_key = jax.random.split(jax.random.key(0))
    _, state = jax.lax.while_loop(
        lambda loop: ~loop[1].done.all(), step, (key, envs.reset(reset_key))
    )
    winners = state.env_state.winners
    return jnp.mean(winners[:, 0] & (winners.sum(axis=1) == 1))


def win_rates(policy: AgentPolicy) -> dict[str, float]:
    return {x.__name__: float(_win_rate(policy, x)) for x in (random_legal, nearest_food)}


if __name__ == "__main__":
    for opponent, rate in win_rates(jaxrl.load_policy(sys.argv[1])).items():
        print(f"against {opponent}: {rate:.1%} of {GAMES:,} games won outright")
