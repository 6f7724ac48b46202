"""A person plays a game of turns against a policy, in the terminal."""

import secrets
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
from jaxrl.core.masks import legal
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.runs.errors import InputError
from jaxrl.simulation.opponents import move

_MOVES_LISTED = 20
_NUMBERS_SHOWN = 12


class Sitting:
    """One game after another. The person starts the first, and takes the next seat in each."""

    def __init__(self, env: TurnBasedEnv, opponent: Any, seed: int) -> None:
        space = env.action_space
        if not isinstance(space, spaces.Discrete) or space.shape:
            raise InputError(f"env must have one Discrete action to be played by hand, got {space}")
        self._env, self._key, self._games, self.num_actions = env, jax.random.key(seed), 0, space.n
        self._step, self._render = jax.jit(env.step), jax.jit(env.render)
        self._choose = jax.jit(lambda key, state: move(env, opponent, key, state)[0])
        self.results = {"won": 0, "drew": 0, "lost": 0}
        self.restart()

    def restart(self) -> None:
        env, self.result, self.replies = self._env, "", list[int]()
        self._state = self._seen = env.reset(self._next_key())
        self._person = (int(env.current_player(self._state)) + self._games) % env.num_players
        self._games, self._returns = self._games + 1, np.zeros(env.num_players)
        self._let_the_others_move()

    @property
    def legal_moves(self) -> list[int]:
        mask = legal(self._env.action_mask(self._state), (self.num_actions,))
        return [] if self.result else np.flatnonzero(mask).tolist()

    def play(self, action: int) -> None:
        self.replies = []
        self._move(action)
        self._let_the_others_move()

    def frame(self) -> np.ndarray:
        """A picture may show the mover's cards, so it is of the person's last turn."""
        return np.asarray(self._render(self._state if self._env.fully_observed else self._seen))

    def legend(self, frame: np.ndarray, width: int) -> str:
        """Under a picture that many characters wide: its columns' moves, or a few numbers seen."""
        tile, count = self._env.tile_size, self.num_actions
        if tile and frame.shape[1] == tile * count and width >= 2 * count:
            return "".join(str(move).center(width // count) for move in range(count))
        seen = np.concatenate(list(map(np.ravel, jax.tree.leaves(self._env.observe(self._seen)))))
        if self.result or seen.size > _NUMBERS_SHOWN:
            return ""
        return "you see " + " ".join(f"{x:g}" for x in seen.tolist())

    def _let_the_others_move(self) -> None:
        while not self.result and int(self._env.current_player(self._state)) != self._person:
            self.replies.append(int(self._choose(self._next_key(), self._state)))
            self._move(self.replies[-1])
        self._seen = self._seen if self.result else self._state

    def _move(self, action: int) -> None:
        self._state, outcome = self._step(self._next_key(), self._state, jnp.int32(action))
        self._returns += np.asarray(outcome.reward)
        if outcome.terminated or outcome.truncated:
            lead = self._returns[self._person] - self._returns.mean()
            self.result = "won" if lead > 0 else "lost" if lead < 0 else "drew"
            self.results[self.result] += 1

    def _next_key(self) -> Any:
        self._key, key = jax.random.split(self._key)
        return key


def play_turns(env: TurnBasedEnv, opponent: Any, seed: int | None) -> None:
    """Runs until `q`. A move is its number, with Enter after it if there are more than ten."""
    console, screen = Console(), Screen(env)
    with keyboard() as read_keys, Live(console=console, auto_refresh=False, screen=True) as live:
        live.update(plain("compiling", "dim"), refresh=True)
        game = Sitting(env, opponent, secrets.randbelow(2**31) if seed is None else seed)
        typed, keys, needs_enter = "", list[str](), game.num_actions > 10
        how = "a number and Enter move" if needs_enter else "digits move"
        while "q" not in keys:
            refusal = ""
            for key in keys:
                if key == "r":
                    game.restart()
                is_digit = key.isascii() and key.isdecimal()
                number = typed + key if is_digit else typed if key in ("\n", "\r") else ""
                typed = number if is_digit and needs_enter else ""
                if number and not typed and int(number) in game.legal_moves:
                    game.play(int(number))
                elif number and not typed:
                    refusal = f"{number} is not legal; "
            status = plain(f"{refusal}{_status(game)} {typed}", "bold")
            hints = plain(f"{how}  r starts a game in the next seat  q quits", "dim")
            board = screen.draw(frame := game.frame(), console.size)
            legend = plain(game.legend(frame, width=board.plain.partition("\n")[0].count("▀")))
            live.update(Stack(board, legend, status, hints), refresh=True)
            keys = read_keys(3600)
    say("you " + ", ".join(f"{name} {count}" for name, count in game.results.items()))


def _status(game: Sitting) -> str:
    replies = f"it played {', '.join(map(str, game.replies))}; " if game.replies else ""
    if game.result:
        return f"{replies}you {game.result}"
    moves = game.legal_moves
    listed = " ".join(map(str, moves[:_MOVES_LISTED])) + (" …" if moves[_MOVES_LISTED:] else "")
    return f"{replies}your move ({listed}):"
