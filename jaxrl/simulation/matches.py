"""A match between two policies in a game of turns."""

import reprlib
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, Natural, check
from jaxrl._checks.names import match_name, suggest
from jaxrl.core.description import record
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.simulation.evaluation import DEFAULT_NUM_ENVS, play_round, step_limit
from jaxrl.simulation.opponents import Table, fixed_opponents
from jaxrl.simulation.rollouts import Policy


@record
class Match:
    """Game `i` has the policy in seat `i % num_players`, counted from whoever starts."""

    returns: jax.Array  # float32[games]: the policy's
    results: jax.Array  # int32[games]: 1, 0 or −1, as that is above, at or below the players' mean
    unfinished: jax.Array  # bool[games]: cut at `max_steps`, and counted as they stood
    saw_nan: jax.Array  # bool[]: in any side's action or extras

    @property
    def wins(self) -> jax.Array:
        return jnp.sum(self.results > 0)

    @property
    def draws(self) -> jax.Array:
        return jnp.sum(self.results == 0)

    @property
    def losses(self) -> jax.Array:
        return jnp.sum(self.results < 0)


def match(
    key: jax.Array,
    env: TurnBasedEnv,
    policy: Policy,
    opponent: Policy | str,
    num_games: int,
    *,
    opening: int = 0,
    num_envs: int = DEFAULT_NUM_ENVS,
    max_steps: int | None = None,
) -> Match:
    """Plays `policy` in each seat in turn, against `opponent` in all the others.

    Args:
        opponent: A policy, `"random"`, or in a small game for two with nothing hidden
            `"look-ahead"`, which tries every move and every reply.
        opening: The first moves of each game, which are uniform. Without any, two policies that
            never draw would play the same games again and again.
        num_envs: How many games are played at once.
        max_steps: As in `evaluate`.
    """
    if not isinstance(env, TurnBasedEnv):
        raise ValueError(
            f"a match needs a game of turns, such as connect-four, got {reprlib.repr(env)}"
        )
    num_games, opening = check("num_games", Count, num_games), check("opening", Natural, opening)
    num_envs = min(check("num_envs", Count, num_envs), num_games)
    limit = step_limit(env) if max_steps is None else check("max_steps", Count, max_steps)
    table = Table(env, policy, {"opponent": find_opponent(env, opponent)}, opening)

    def play(games: jax.Array) -> tuple[Any, jax.Array]:
        played = play_round(key, env, table, games, limit)
        results = jnp.int32(played.totals["wins"][0] - played.totals["losses"][0])
        return (played.episodes.returns, results, played.unfinished), played.saw_nan

    idle = -num_games % num_envs
    each, saw_nan = jax.lax.map(play, jnp.arange(-idle, num_games).reshape(-1, num_envs))
    returns, results, unfinished = (x.ravel()[idle:] for x in each)
    return Match(returns, results, unfinished, saw_nan.any())


def find_opponent(env: TurnBasedEnv, opponent: Policy | str) -> Any:
    """A fixed one by its name. A policy stays as it is."""
    if not isinstance(opponent, str):
        return opponent
    fixed = fixed_opponents(env)
    if (name := match_name(opponent, fixed)) is None:
        raise ValueError(f"opponent {opponent!r} cannot play this game; {suggest(opponent, fixed)}")
    return fixed[name]
