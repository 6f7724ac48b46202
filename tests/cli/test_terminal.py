"""The commands that need a terminal, in a pseudo-terminal."""

import contextlib
import io
import os
import pty
import re
import select
import termios
import time

import numpy as np
import pytest

import jaxrl
from jaxrl.cli import play, progress
from jaxrl.cli.keyboard import parse_keys
from jaxrl.cli.play import Game
from jaxrl.cli.screen import Screen
from jaxrl.envs import make
from tests.runs.support import TINY, cli, spawn
from tests.toys import Corridor


@contextlib.contextmanager
def terminal(*arguments):
    """Yields the process, the keyboard's descriptor, and a function that waits for some text."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = spawn(*arguments, variables={"TERM": "xterm-256color"}, **streams)

    def expect(pattern):
        seen = b""
        while not (match := re.search(pattern.encode(), seen)):
            assert select.select([ours], [], [], 120)[0], seen[-2000:]
            seen += os.read(ours, 65536)
            assert len(seen) < 20_000_000, seen[-2000:]
        return match

    try:
        yield process, ours, expect
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_snake_is_played_with_the_arrows_and_the_terminal_is_restored():
    arguments = ["--seed", 0, "--fps", 50, "--set", "move_limit=3"]
    with terminal("play", "snake", *arguments) as (process, keys, expect):
        expect("(?s)▀.*move 0  return 0.00  paused")
        assert not termios.tcgetattr(keys)[3] & termios.ECHO
        os.write(keys, b"\x1b[A")
        expect(r"move 3  return \S+  game over")
        os.write(keys, b"r")
        expect("move 0  return 0.00  paused")
        os.write(keys, b"q")
        expect("return 0.00 after 0 moves")
        assert process.wait(60) == 0
        assert termios.tcgetattr(keys)[3] & termios.ECHO


@pytest.mark.parametrize(("turns", "moves"), [(True, 2), (False, 3)])
def test_the_last_action_repeats_unless_there_are_turns(monkeypatch, capsys, turns, moves):
    typed = iter([["0"], ["0"], [], ["q"]])

    def read_keys(timeout):
        time.sleep(timeout)
        return next(typed)

    monkeypatch.setattr(play, "keyboard", lambda: contextlib.nullcontext(read_keys))
    play.play_in_terminal(Corridor(), None, seed=0, fps=5, turns=turns)
    assert f"after {moves} moves" in capsys.readouterr().out


def test_a_game_carries_out_the_keys_or_the_policy():
    def go_right(key, carry, observation, mask):
        return carry, 1, {}

    for policy, key, total in [(None, 0, 0.0), (None, 1, 1.0), (go_right, 0, 1.0)]:
        game = Game(Corridor(), policy, seed=0)
        while not game.is_over:
            game.move(key)
        assert game.total == total


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("can_draw", [True, False])
def test_training_shows_a_bar_and_a_game_if_it_can_be_drawn(tmp_path, monkeypatch, can_draw):
    class Eager(progress.Display):
        def advanced(self, group, rows):
            super().advanced(group, rows)
            self._live.refresh()

    monkeypatch.setenv("TERM", "xterm-256color")
    if not can_draw:
        monkeypatch.setattr(progress, "play_games", lambda *_, **__: 1 / 0)
    with contextlib.redirect_stdout(Terminal()) as screen, Eager(render=True) as display:
        jaxrl.run(TINY, tmp_path, watcher=display)
    assert re.search(r"━.*100%  [\d,]+ steps/s", screen.getvalue())
    assert ("▀" in screen.getvalue()) == can_draw
    assert screen.getvalue().count("no game is shown") == (not can_draw)


def test_play_refuses_a_pipe():
    cli("play", "snake").assert_error(2, "needs a POSIX terminal", "jaxrl render")


def test_keys_are_read_as_terminals_send_them():
    assert parse_keys("\x1b[A\x1bOB\x1b[1;5CA\x1b[15~ \x1b") == [
        *("up", "down", "right", "left"),
        *(" ", "q"),
    ]


@pytest.mark.parametrize("size", [(200, 60), (80, 24), (20, 10), (8, 6)])
@pytest.mark.parametrize("env", [make("snake"), Corridor()], ids=["tiles", "pixels"])
def test_a_frame_fits_the_terminal(env, size):
    lines = Screen(env).draw(np.zeros((112, 176, 3), np.uint8), size).plain.splitlines()
    assert 0 < len(lines) <= size[1] - 2
    assert 0 < len(lines[0]) <= size[0]
