"""Games as pictures."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxrl._trees import size_in_bytes
from jaxrl.agents.base import AgentPolicy
from jaxrl.core.env import Env
from jaxrl.core.host import HostEnv
from jaxrl.core.seeds import stream
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.runs.errors import InputError
from jaxrl.runs.reports.gif import GIF, write_gif
from jaxrl.runs.reports.host_games import drawn_games
from jaxrl.runs.store.files import require_replaceable
from jaxrl.simulation.checker.calls import abstract_key
from jaxrl.simulation.evaluation import Recording
from jaxrl.simulation.host_play import Games
from jaxrl.simulation.opponents import OPENING
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import act, initial_carry, random_policy
from jaxrl.simulation.vector import VectorEnv
from jaxrl.training.scorer import RECORDED_BYTES, RECORDED_STEPS, state_bytes

_FPS = 12.5
_TURNS_FPS = 2.5
_MAX_FPS = 50  # browsers slow a GIF down whose frames are any shorter
_GAP = 4
_MAX_SIDE = 1280  # of a GIF, in pixels
_MAX_GAMES_BYTES = 10**9
_COPIES_OF_A_FRAME = 8  # the drawing's temporaries, and Pillow's


def drawing_bytes(env: Env) -> int:
    """The memory that drawing a GIF takes, or 0 if `render` fails, which drawing will report."""
    try:
        frame = jax.eval_shape(lambda key: env.render(env.reset(key)), abstract_key())
    except Exception:
        return 0
    return _COPIES_OF_A_FRAME * size_in_bytes(frame)


def play_games(
    policy: AgentPolicy, seed: int, games: int = 1, max_steps: int = RECORDED_STEPS
) -> tuple[np.ndarray, np.ndarray]:
    """A clip of games, which ends with them or when its frames fill their share of memory.

    Returns:
        The frames, uint8[time, games, height, width, 3], and the return so far, [time, games]: in a
        game of several players, the first one's.
    """
    if isinstance(policy.env, HostEnv):
        shown, so_far = [], []
        for pictures, played in drawn_games(policy, seed, games, max_steps):
            shown.append(np.stack(pictures))
            so_far.append(played.task_returns.copy())
            if len(shown) * shown[0].nbytes >= RECORDED_BYTES:
                break
        return np.stack(shown), np.stack(so_far)
    states, returns, _ = _played(policy, seed, games, max_steps)
    frames: list[np.ndarray] = []
    while len(frames) < len(returns) and sum(x.nbytes for x in frames) < RECORDED_BYTES:
        frames.append(np.stack(list(_draw_games(policy.env, states, len(frames), games))))
    return np.stack(frames), returns[: len(frames)]


def _played(
    policy: AgentPolicy, seed: int, games: int, max_steps: int
) -> tuple[Any, np.ndarray, bool]:
    """States and returns, `[time, games]`, and whether a game was cut. An ended one stays still."""
    if (size := state_bytes(policy.env) * games * max_steps) > _MAX_GAMES_BYTES:
        raise InputError(
            f"those games would take {size / 1e9:.1f} GB; lower --games or --max-steps"
        )
    states, done, rewards = jax.device_get(_play(policy, np.uint32(seed), games, max_steps))
    count = min(int(np.sum(~np.all(done, axis=1))) + 1, max_steps + 1)
    rewards = rewards.reshape(max_steps + 1, games, -1)[:count, :, 0]
    return states, np.cumsum(rewards, axis=0) - rewards, not done[-1].all()


def _draw_games(env: Env, states: Any, time: int, games: int) -> Iterator[np.ndarray]:
    for game in range(games):
        state = jax.tree.map(lambda leaf, game=game: leaf[time, game], states)
        yield np.asarray(_draw(env, state))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _play(policy: AgentPolicy, seed: jax.Array, games: int, max_steps: int) -> Any:
    batch = PlayerBatch(VectorEnv(policy.env, games, auto_reset="off"))
    key = jax.random.key(seed)

    def step(policy: Any, loop: tuple[Any, Any], index: jax.Array) -> tuple[Any, Any]:
        state, carry, transition = act(
            jax.random.fold_in(stream(key, "policy"), index), batch, policy, *loop
        )
        if transition.turn is not None:
            transition = dataclasses.replace(transition, reward=transition.turn.rewards[:, 0])
        reward = (transition.info or {}).get("task_reward", transition.reward) * transition.valid
        return (state, carry), (loop[0].env_state, loop[0].done, reward)

    start = batch.reset(stream(key, "games")), initial_carry(policy, batch.num_rows)
    times = jnp.arange(max_steps + 1)
    if not (games > 1 and isinstance(policy.env, TurnBasedEnv) and policy.env.fully_observed):
        return jax.lax.scan(functools.partial(step, policy), start, times)[1]
    uniform = random_policy(policy.env.action_space)
    opened, first = jax.lax.scan(functools.partial(step, uniform), start, times[:OPENING])
    _, rest = jax.lax.scan(functools.partial(step, policy), opened, times[OPENING:])
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), first, rest)


@jax.jit
def _draw(env: Any, state: Any) -> Any:
    return env.render(state)


def save_games(
    policy: AgentPolicy,
    path: Path,
    *,
    seed: int = 0,
    games: int = 1,
    fps: float | None = None,
    max_steps: int = RECORDED_STEPS,
) -> tuple[np.ndarray, bool]:
    """Writes a GIF of one game or a grid. Returns the task's returns, and whether one was cut."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"out must end in .gif, got {path}")
    require_replaceable(path, GIF)
    if isinstance(policy.env, HostEnv):
        pace = _pace(fps or policy.env.host_facts.frame_rate)
        return _save_as_played(drawn_games(policy, seed, games, max_steps), path, *pace)
    states, returns, is_cut = _played(policy, seed, games, max_steps)
    _save(policy.env, states, returns, path, fps)
    return returns[-1], is_cut


def _save_as_played(
    steps: Iterator[tuple[list[np.ndarray], Games]], path: Path, stride: int, milliseconds: int
) -> tuple[np.ndarray, bool]:
    def grids() -> Iterator[tuple[np.ndarray, str]]:
        for time, (pictures, games) in enumerate(steps):
            last[:] = [games]
            if time % stride == 0 or not games.running.any():
                yield _grid(pictures, len(pictures)), _caption(games.task_returns)

    last: list[Games] = []
    with contextlib.closing(steps):  # type: ignore[type-var]
        write_gif(grids(), path, milliseconds)
    return last[0].task_returns, bool(last[0].running.any())


def save_recording(env: Env, recording: Recording, path: Path) -> None:
    require_replaceable(path, GIF)
    states = jax.tree.map(lambda leaf: leaf[:, None], jax.device_get(recording.states))
    _save(env, states, np.asarray(recording.returns)[: int(recording.length), None], path, None)


def _save(env: Env, states: Any, returns: np.ndarray, path: Path, fps: float | None) -> None:
    """`states` and the `returns` so far are `[time, games]`."""
    fps = fps or (_TURNS_FPS if isinstance(env, TurnBasedEnv) else _FPS)
    (stride, milliseconds), (count, games) = _pace(fps), returns.shape
    times = [*range(0, count - 1, stride), count - 1]
    grids = (_grid(_draw_games(env, states, time, games), games) for time in times)
    write_gif(zip(grids, map(_caption, returns[times]), strict=True), path, milliseconds)


def _caption(returns: np.ndarray) -> str:
    number = f"{round(float(returns.mean()), 2) + 0.0:,.2f}".rstrip("0").rstrip(".")
    return f"return {number}" if len(returns) == 1 else f"mean return {number}"


def _grid(frames: Iterable[np.ndarray], games: int) -> np.ndarray:
    def shrink(frame: np.ndarray) -> np.ndarray:
        factor = math.ceil(max(frame.shape[:2]) * math.ceil(math.sqrt(games)) / _MAX_SIDE)
        return np.asarray(Image.fromarray(frame).reduce(factor)) if factor > 1 else frame

    return tile(np.stack(list(map(shrink, frames))))


def _pace(fps: float) -> tuple[int, int]:
    """The moves and the milliseconds of each frame. A GIF counts in hundredths of a second."""
    if fps <= _MAX_FPS:
        return 1, 10 * round(100 / fps)
    paces = [(round(fps * delay / 1000), delay) for delay in (40, 30, 20, 50)]
    return min(paces, key=lambda pace: abs(1000 * pace[0] / pace[1] - fps))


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
