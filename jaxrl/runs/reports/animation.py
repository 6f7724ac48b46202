"""Games as pictures."""

import functools
import io
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.env import Env
from jaxrl.core.seeds import stream
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.folder import write_atomically
from jaxrl.simulation.evaluation import Recording
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import act, initial_carry
from jaxrl.simulation.vector import VectorEnv

MAX_STEPS = 500
_FPS = 12.5
_GAP = 4
_MIN_WIDTH = 320
_FINAL_PAUSE_MS = 1000


def play_games(
    policy: AgentPolicy, seed: int, games: int = 1, max_steps: int = MAX_STEPS
) -> tuple[np.ndarray, np.ndarray]:
    """Plays until every game has ended. One that ends early stays as it ended.

    Returns:
        The frames, uint8[time, games, height, width, 3], and the return so far, [time, games]: in a
        game of several players, the first one's.
    """
    states, done, rewards = _play(policy, np.uint32(seed), games, max_steps)
    count = min(int(np.sum(~np.all(done, axis=1))) + 1, max_steps + 1)
    rewards = np.asarray(rewards).reshape(max_steps + 1, games, -1)[:count, :, 0]
    return _frames(policy.env, states, count), np.cumsum(rewards, axis=0) - rewards


def _frames(env: Env, states: Any, count: int) -> np.ndarray:
    """Draws the first `count` of `states`, `[time, games]`, and spends nothing on the rest."""
    states = jax.device_get(states)
    return np.stack([_draw(env, jax.tree.map(lambda x, t=t: x[t], states)) for t in range(count)])


@functools.partial(jax.jit, static_argnums=(2, 3))
def _play(policy: AgentPolicy, seed: jax.Array, games: int, max_steps: int) -> Any:
    batch = PlayerBatch(VectorEnv(policy.env, games, auto_reset="off"))
    key = jax.random.key(seed)

    def step(loop: tuple[Any, Any], index: jax.Array) -> tuple[Any, Any]:
        state, carry, transition = act(
            jax.random.fold_in(stream(key, "policy"), index), batch, policy, *loop
        )
        return (state, carry), (loop[0].env_state, loop[0].done, transition.reward)

    start = batch.reset(stream(key, "games")), initial_carry(policy, batch.num_rows)
    return jax.lax.scan(step, start, jnp.arange(max_steps + 1))[1]


@jax.jit
def _draw(env: Any, states: Any) -> Any:
    return jax.vmap(env.render)(states)


def save_games(
    policy: AgentPolicy,
    path: Path,
    *,
    seed: int = 0,
    games: int = 1,
    fps: float = _FPS,
    max_steps: int = MAX_STEPS,
) -> np.ndarray:
    """Writes a GIF of one game or a grid of them, and returns their returns."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"out must end in .gif, got {path}")
    frames, returns = play_games(policy, seed, games, max_steps)
    _write_gif(frames, path, fps)
    final_returns: np.ndarray = returns[-1]
    return final_returns


def save_recording(env: Env, recording: Recording, path: Path) -> None:
    states = jax.tree.map(lambda leaf: leaf[:, None], jax.device_get(recording.states))
    _write_gif(_frames(env, states, int(recording.length)), path, _FPS)


def _write_gif(frames: np.ndarray, path: Path, fps: float) -> None:
    images = [Image.fromarray(tile(frame)) for frame in frames]
    images = [image.quantize(method=Image.Quantize.FASTOCTREE) for image in images]
    zoom = math.ceil(_MIN_WIDTH / images[0].width)
    images = [x.resize((x.width * zoom, x.height * zoom), Image.Resampling.NEAREST) for x in images]
    durations = [round(1000 / fps)] * (len(images) - 1) + [_FINAL_PAUSE_MS]
    content = io.BytesIO()
    images[0].save(
        content, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0
    )
    write_atomically(path, content.getvalue())


def tile(frames: np.ndarray) -> np.ndarray:
    """Lays `[games, height, width, 3]` out as one picture, as near to a square grid as it can."""
    if len(frames) == 1:
        return np.asarray(frames[0])
    columns = math.ceil(math.sqrt(len(frames)))
    padding = [(0, -len(frames) % columns), (0, _GAP), (0, _GAP), (0, 0)]
    cells = np.pad(frames, padding, constant_values=90)
    _, height, width, _ = cells.shape
    grid = cells.reshape(-1, columns, height, width, 3).swapaxes(1, 2)
    return grid.reshape(-1, columns * width, 3)[:-_GAP, :-_GAP]
