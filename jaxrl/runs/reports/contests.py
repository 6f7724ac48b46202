"""Matches of the policies that a folder holds."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.seeds import stream
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.runs import backend, intervals
from jaxrl.runs.errors import InputError, RunError, as_input_error
from jaxrl.runs.reports.rescoring import policy_source, searching
from jaxrl.runs.store.policies import load_policy, saved_members
from jaxrl.simulation.matches import find_opponent, match
from jaxrl.simulation.opponents import OPENING, fixed_opponents

_GAMES_AT_ONCE = 128  # a search keeps a tree for each


@dataclasses.dataclass(frozen=True)
class Contest:
    """One member's match."""

    member: int
    wins: int
    draws: int
    losses: int
    unfinished: int
    mean_return: intervals.Estimate
    opening: int

    @property
    def score(self) -> intervals.Estimate:
        """The share of the games that it won, a draw counting half."""
        return intervals.share(self.wins + self.draws / 2, self.wins + self.draws + self.losses)


def load_opponent(env: Any, against: str) -> Any:
    """A fixed one by its name, or the policy of a folder's member 0."""
    _require_turns(env)
    if not _is_folder(env, against):
        with as_input_error("--against names no folder, and "):
            return find_opponent(env, against)
    require_same_game(env, opponent := load_policy(against), against)
    return opponent


def _is_folder(env: Any, against: str) -> bool:
    """A folder that has an opponent's name is written `./random`."""
    return against not in fixed_opponents(env) and Path(against).exists()


def require_same_game(env: Any, opponent: Any, folder: str) -> None:
    _require_turns(env)
    if opponent.env != env:
        raise InputError(f"{folder} plays {opponent.env}, and not {env}")


def _require_turns(env: Any) -> None:
    if not isinstance(env, TurnBasedEnv):
        raise InputError("--against needs a game of turns, such as connect-four")


def play_saved(
    folder: Path,
    against: str,
    games: int,
    seed: int,
    member: int | None,
    *,
    opening: int | None = None,
    max_steps: int | None = None,
    search: int = 0,
    best: bool = False,
) -> list[Contest]:
    """For one member or for all. By default only two runs that never draw get a random opening."""
    folder, contests = policy_source(folder, best=best), []
    options = backend.compiler_options()
    for index in saved_members(folder) if member is None else [member]:
        policy = load_policy(folder, index)
        env, opponent = policy.env, load_opponent(policy.env, against)
        moves = OPENING if _is_folder(env, against) and env.fully_observed else 0
        moves = moves if opening is None else opening

        def play(key: jax.Array, policy: Any, opponent: Any = opponent, moves: int = moves) -> Any:
            settings = {"opening": moves, "num_envs": _GAMES_AT_ONCE, "max_steps": max_steps}
            return match(key, policy.env, policy, opponent, games, **settings)  # type: ignore[arg-type]

        key = stream(jax.random.key(seed), "match")
        played = jax.jit(play, compiler_options=options)(key, searching(policy, search))
        if played.saw_nan:
            raise RunError(f"in the match of member {index}, a policy gave NaN")
        counts = played.wins, played.draws, played.losses, played.unfinished.sum()
        mean = intervals.mean(np.asarray(played.returns, np.float64))
        contests.append(Contest(index, *map(int, counts), mean, moves))  # type: ignore[arg-type,call-arg]
    return contests
