"""A game in the terminal, played from the keyboard or by a policy."""

import secrets
import time
from collections import deque
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.console import Group as Stack
from rich.live import Live

from jaxrl.cli.keyboard import keyboard
from jaxrl.cli.screen import Screen
from jaxrl.cli.text import plain, say
from jaxrl.core import spaces
from jaxrl.core.env import Env
from jaxrl.core.host import require_pure
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.reports.marks import HIDDEN_STATE, marked
from jaxrl.simulation.evaluation import sees_hidden_state
from jaxrl.simulation.players import PlayerBatch
from jaxrl.simulation.rollouts import Policy, act, initial_carry, random_policy
from jaxrl.simulation.vector import VectorEnv

_QUEUED_MOVES = 3


class Game:
    """One episode after another. The keyboard plays the first player; any others act at random."""

    def __init__(self, env: Env, policy: Policy | None, seed: int) -> None:
        with as_input_error():
            require_pure(env, "play", "watch a run with jaxrl render")
            self._batch = PlayerBatch(VectorEnv(env, 1, auto_reset="off"))
        self._policy = policy or random_policy(env.action_space)
        self._is_manual = policy is None
        self._key, self._games = jax.random.key(seed), 0
        self._step = jax.jit(self._step_once)
        self._render = jax.jit(
            lambda state: env.render(self._batch.envs.instance(state, 0).env_state)
        )
        self._reset = jax.jit(self._batch.reset)
        self.restart()
        self._step(self._key, self._state, self._carry, 0)  # compiles now, not at the first move

    def restart(self) -> None:
        self._games += 1
        self._game_key, reset_key = jax.random.split(jax.random.fold_in(self._key, self._games))
        self._state = self._reset(reset_key)
        self._carry = initial_carry(self._policy, self._batch.num_rows)
        self.moves, self.total, self.is_over = 0, 0.0, False

    def move(self, action: int) -> None:
        key = jax.random.fold_in(self._game_key, self.moves)
        self._state, self._carry, transition = self._step(key, self._state, self._carry, action)
        self.moves, self.total = self.moves + 1, self.total + float(transition.reward[0])
        self.is_over = bool(transition.done[0] if self._is_manual else self._state.done[0])

    def frame(self) -> np.ndarray:
        return np.asarray(self._render(self._state))

    def _step_once(self, key: jax.Array, state: Any, carry: Any, action: Any) -> Any:
        if not self._is_manual:
            return act(key, self._batch, self._policy, state, carry)
        keys, masks = jax.random.split(key, self._batch.num_rows), self._batch.action_mask(state)
        _, actions, _ = jax.vmap(self._policy)(keys, None, None, masks)
        state, transition = self._batch.advance(state, actions.at[0].set(jnp.int32(action)))
        return state, carry, transition


def play_in_terminal(
    env: Env, policy: Policy | None, seed: int | None, fps: float, *, turns: bool = False
) -> None:
    """Runs until `q`.

    By hand, a game starts at the first key, and the last action repeats unless there are `turns`.
    """
    controls = {} if policy else _controls(env)
    help_line = "" if policy else "arrows move  " if env.unwrapped.controls else "digits act  "
    marks = [HIDDEN_STATE] if sees_hidden_state(policy, env) else []

    def score(game: Game) -> str:
        return marked(f"{game.total:.2f}", marks)

    console, screen = Console(), Screen(env)
    with keyboard() as read_keys, Live(console=console, auto_refresh=False, screen=True) as live:
        live.update(plain("compiling", "dim"), refresh=True)
        game = Game(env, policy, secrets.randbelow(2**31) if seed is None else seed)
        queue: deque[int] = deque(maxlen=_QUEUED_MOVES)
        action, paused, keys = 0, policy is None, list[str]()
        while "q" not in keys:
            for key in keys:
                if key == "r":
                    game.restart()
                    queue.clear()
                    paused = policy is None
                elif key == " ":
                    paused = not paused
                elif key in controls and (turns or list(queue)[-1:] != [controls[key]]):
                    queue.append(controls[key])
                    paused = False
            if not (paused or game.is_over) and (queue or not turns):
                action = queue.popleft() if queue else action
                game.move(action)
            state = "game over" if game.is_over else "paused" if paused else ""
            status = plain(f"move {game.moves}  return {score(game)}  {state}", "bold")
            hints = plain(f"{help_line}space pauses  r restarts  q quits", "dim")
            live.update(Stack(screen.draw(game.frame(), console.size), status, hints), refresh=True)

            keys, deadline = [], time.monotonic() + 1 / fps
            while "q" not in keys and (wait := deadline - time.monotonic()) > 0:
                keys += read_keys(wait)
    say(f"return {score(game)} after {game.moves} moves")


def _controls(env: Env) -> dict[str, int]:
    space = env.action_space
    if not isinstance(space, spaces.Discrete) or space.shape:
        raise InputError(f"env must have one Discrete action to be played by hand, got {space}")
    return {str(action): action for action in range(min(space.n, 10))} | {**env.unwrapped.controls}
