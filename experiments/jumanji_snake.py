"""Plays a policy of egocentric `snake-classic` in Jumanji's own Snake-v1, and in ours beside it.

python -m experiments.jumanji_snake RUN_FOLDER
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np

import jaxrl
from jaxrl.envs.snake.classic import ClassicSnake
from jaxrl.envs.snake.classic_state import ClassicSnakeState

GAMES = 1000


def convert(game: ClassicSnake, theirs: Any, heading: jax.Array) -> ClassicSnakeState:
    """Jumanji's state as ours. It keeps no heading, so the player remembers its last move."""
    head, fruit, dtype = theirs.head_position, theirs.fruit_position, game.board.dtype
    return ClassicSnakeState(
        body=theirs.body_state.ravel().astype(dtype),
        row=head.row.astype(jnp.int16),
        column=head.col.astype(jnp.int16),
        length=theirs.length.astype(dtype),
        food=(fruit.row * game.columns + fruit.col).astype(dtype),
        last_action=heading.astype(jnp.uint8),
        step=theirs.step_count,
    )


def play(key: jax.Array, game: ClassicSnake, policy: Any, games: int) -> tuple[Any, Any]:
    """The foods and the moves of each game. Jumanji starts, steps, masks, pays and ends them."""
    env = jumanji.make(
        "Snake-v1", num_rows=game.rows, num_cols=game.columns, time_limit=game.max_steps
    )

    def move(loop: Any) -> Any:
        state, _, heading, foods = loop
        headings = (heading + jnp.array([3, 0, 1])) % 4
        view = game.observe(convert(game, state, heading))
        heading = headings[policy(key, None, view, state.action_mask[headings])[1]]
        state, timestep = env.step(state, heading)
        return state, timestep.last(), heading, foods + timestep.reward

    def episode(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        first = env.reset(jax.random.key_data(key))[0], False, 0, 0.0
        state, _, _, foods = jax.lax.while_loop(lambda loop: ~loop[1], move, first)
        return foods, state.step_count

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(key, games)))


def compare(policy: Any) -> dict[str, dict[str, float]]:
    game, key = policy.env.unwrapped, jax.random.key(0)
    ours = jax.device_get(jaxrl.evaluate(key, game, policy, GAMES))
    sides = {"jaxrl": (ours.returns, ours.lengths), "Jumanji": play(key, game, policy, GAMES)}
    full = game.board.cells - 1
    return {
        side: {
            "foods": float(np.mean(foods)),
            "filled": float(np.mean(foods == full)),
            "moves_to_fill": float(np.mean(moves[foods == full])),
        }
        for side, (foods, moves) in sides.items()
    }


if __name__ == "__main__":
    for name, figures in compare(jaxrl.load_policy(sys.argv[1])).items():
        print(name, figures)
