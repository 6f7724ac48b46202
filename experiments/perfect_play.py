"""Measures a trained policy against perfect play.

    python -m experiments.perfect_play kuhn-poker DIR
    python -m experiments.perfect_play tic-tac-toe DIR [--search N]
    python -m experiments.perfect_play connect-four DIR POSITIONS.csv [--search N]

The positions have the columns `moves`, from 0 to 6, and `outcomes`, which for each column is the
mover's result under perfect play: W, D, L, or - if it is full. Never train or tune on them.
"""

import argparse
import csv
import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.simulation.opponents import move

KEY = jax.random.key(0)
_AT_ONCE = 250

Strategy = Callable[[Any, Any], np.ndarray]
"""From an observation and a mask to the probability of each action."""


def kuhn_values(env: Any, strategy: Strategy) -> tuple[float, float]:
    """The first player's value when both follow `strategy`, and its NashConv, exactly."""
    step, start = jax.jit(env.step), env.reset(KEY)

    def dealt(cards: tuple[int, ...]) -> Any:
        inner = start.inner.replace(current_player=jnp.int32(0), _cards=jnp.int32(cards))
        inner = inner.replace(observation=env.suite_env.observe(inner))
        return dataclasses.replace(start, inner=inner, starter=inner.current_player)

    def value(player: int, responds: bool, reached: list[tuple[float, Any]]) -> float:
        """Over the states that `player` cannot tell apart, each with its chance."""
        is_free = responds and int(env.current_player(reached[0][1])) == player
        totals = []
        for action in range(2):
            total, onward = 0.0, []
            for chance, state in reached:
                if not is_free:
                    chance *= float(strategy(env.observe(state), env.action_mask(state))[action])
                after, outcome = step(KEY, state, jnp.int32(action))
                total += chance * float(outcome.reward[player])
                onward += [] if outcome.terminated else [(chance, after)]
            totals.append(total + (value(player, responds, onward) if onward else 0))
        return max(totals) if is_free else sum(totals)

    def overall(player: int, responds: bool) -> float:
        deals = list(itertools.permutations(range(3), 2))
        hands = ([(1 / 6, dealt(x)) for x in deals if x[player] == card] for card in range(3))
        return sum(value(player, responds, hand) for hand in hands)

    return overall(0, False), overall(0, True) + overall(1, True)


def strategy_of(policy: Any) -> Strategy:
    return jax.jit(lambda *seen: jnp.exp(policy(KEY, None, *seen)[2]["logits"]))


def lost_lines(env: Any, policy: Any) -> tuple[int, int]:
    """How many games `policy` loses, and plays, against every line of play from either seat."""
    choose = jax.jit(lambda states: _moves(env, policy, states))
    step = jax.jit(jax.vmap(env.step, (None, 0, 0)))
    start, lost, games = jax.tree.map(lambda x: np.asarray(x)[None], env.reset(KEY)), 0, 0
    for player in range(2):
        states = start
        while len(movers := jax.vmap(env.current_player)(states)):
            rows, actions = np.nonzero(jax.vmap(env.action_mask)(states))
            if movers[0] == player:  # turns alternate, so all have one mover
                rows = np.arange(len(movers))
                actions = _in_batches(choose, states)
            states, outcome = step(KEY, jax.tree.map(lambda x, rows=rows: x[rows], states), actions)
            ended = np.asarray(outcome.terminated)
            lost += int(np.sum(outcome.reward[:, player] < 0))
            games += int(ended.sum())
            states = jax.tree.map(lambda x, ended=ended: np.asarray(x)[~ended], states)
    return lost, games


def mistakes(env: Any, policy: Any, file: Path) -> float:
    """The share of Connect Four's positions in which its move has a worse result than the best."""
    with file.open() as opened:
        positions = list(csv.DictReader(opened))
    played = [list(map(int, row["moves"])) for row in positions]
    moves = np.array([columns + [-1] * (42 - len(columns)) for columns in played])
    worths = np.array([["-LDW".index(x) for x in row["outcomes"]] for row in positions])

    def after(moves: jax.Array) -> Any:
        def one(state: Any, column: jax.Array) -> tuple[Any, None]:
            moved = env.step(KEY, state, column)[0]
            return jax.lax.cond(column < 0, lambda: state, lambda: moved), None

        return jax.lax.scan(one, env.reset(KEY), moves)[0]

    states = jax.device_get(jax.jit(jax.vmap(after))(moves))
    chosen = _in_batches(jax.jit(lambda states: _moves(env, policy, states)), states)
    return float(np.mean(worths[np.arange(len(worths)), chosen] < worths.max(axis=1)))


def _moves(env: Any, policy: Any, states: Any) -> jax.Array:
    return jax.vmap(lambda state: move(env, policy, KEY, state)[0])(states)


def _in_batches(choose: Callable[[Any], jax.Array], states: Any) -> np.ndarray:
    """Of one size, so that a search compiles once."""
    count = len(jax.tree.leaves(states)[0])
    batches = np.arange(-(-count // _AT_ONCE) * _AT_ONCE).reshape(-1, _AT_ONCE) % count
    found = [choose(jax.tree.map(lambda x, rows=rows: x[rows], states)) for rows in batches]
    return np.concatenate(found)[:count]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("game", choices=["kuhn-poker", "tic-tac-toe", "connect-four"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("positions", type=Path, nargs="?")
    parser.add_argument("--search", type=int, default=0, metavar="N")
    parser.add_argument("--member", type=int, default=0)
    arguments = parser.parse_args()
    if (arguments.game == "connect-four") != bool(arguments.positions):
        parser.error("connect-four, and no other game, needs a file of positions")
    policy = jaxrl.load_policy(arguments.folder, arguments.member)
    env = policy.env
    player = jaxrl.Planner(policy, arguments.search) if arguments.search else policy
    if arguments.game == "kuhn-poker":
        value, nash_conv = kuhn_values(env, strategy_of(policy))
        print(f"first player's value {value:.4f}, NashConv {nash_conv:.4f}")
    elif arguments.game == "tic-tac-toe":
        print("it loses {} of {} games".format(*lost_lines(env, player)))
    else:
        print(f"{mistakes(env, player, arguments.positions):.1%} mistakes")


if __name__ == "__main__":
    main()
