"""Pictures of games of a host environment, which draws them as it is played."""

import itertools
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.host import HostEnv
from jaxrl.core.seeds import stream
from jaxrl.simulation.host_play import Games, Player, episode_seeds


def drawn_games(
    policy: AgentPolicy, seed: int, count: int, max_steps: int
) -> Iterator[tuple[list[np.ndarray], Games]]:
    """A frame of each game, at their start and after each step. One that has ended stays still.

    An environment without pictures is drawn from its observations.
    """
    env, key = policy.env, stream(jax.random.key(seed), "games")
    assert isinstance(env, HostEnv)
    seeds, draw = episode_seeds(stream(key, "env"), 0, count), jax.jit(jax.vmap(env.render))
    with env.open_instances(seeds, evaluates=True, renders=True) as instances:
        playing = Player(env, policy).play(key, policy, instances, 0, np.ones(count, bool))
        has_pictures = True
        frames: dict[int, np.ndarray] = {}
        for games in itertools.islice(playing, max_steps + 1):
            own = instances.render() if has_pictures else None
            has_pictures = own is not None
            pictures = own or np.asarray(draw(games.state))
            # Once a game has ended, a vector environment shows the next.
            frames |= {game: pictures[game] for game in range(count) if games.running[game]}
            yield [frames[game] for game in range(count)], games
