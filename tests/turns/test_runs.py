"""Runs and commands on a game of turns."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli.turns import Sitting
from jaxrl.envs import ConnectFour
from jaxrl.runs.reports.animation import play_games
from tests.runs.support import TINY, assert_same_run, cli, crash_at, evaluations, members
from tests.turns.games import RockPaperScissors, always

GAME = TINY | {
    "eval_every": 80,
    "eval_episodes": 16,
    "pictures": True,
    "env": {"name": "connect-four"},
    "agent": {"name": "self-play", "num_envs": 4, "rollout_steps": 5, "batch_size": 20},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turns") / "run"
    jaxrl.run(GAME, folder)
    return folder


def test_the_curve_and_the_result_are_against_the_fixed_opponents(run):
    assert (run / "game.gif").exists()
    for row in (*evaluations(run), *members(run)):
        figures = {key[5:-5]: x for key, x in row.items() if re.fullmatch("eval_.*_mean", key)}
        assert figures["wins"] + figures["draws"] + figures["losses"] == 1
        assert figures["return"] == figures["wins"] - figures["losses"]
        assert 2 * figures["return"] == figures["against_random"] + figures["against_look_ahead"]


def test_a_match_gives_wins_draws_and_losses(run):
    def counts(*arguments):
        done = cli("eval", run, "--episodes", 10, "--against", *arguments)
        assert done.status == 0, done
        return list(map(int, re.search(r"^0 +(\d+) +(\d+) +(\d+) .*\[", done.out, re.M).groups()))

    assert sum(counts("random")) == 10
    wins, draws, losses = counts(run, "--opening", 0)
    assert wins == losses == (10 - draws) / 2  # one game, from both sides
    cli("eval", run, "--against", "nobody").assert_error(2, "look-ahead, random")
    cli("eval", run, "--opening", 2).assert_error(2, "--opening needs --against")


@pytest.mark.slow
def test_search_export_and_render_take_it(run, tmp_path):
    assert cli("eval", run, "--episodes", 4, "--search", 4).status == 0
    assert cli("render", run, "--out", tmp_path / "game.gif").status == 0
    assert cli("export", run, "--out", tmp_path / "a.jaxexport").status == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "a.jaxexport").read_bytes()))
    assert exported.call(np.zeros((1, 6, 7, 2), bool), np.arange(7)[None] == 5) == 5


@pytest.mark.slow
@pytest.mark.parametrize("spread", [{"devices": 2}, {"seeds": 2}])
def test_it_resumes_exactly(spread, tmp_path):
    raw = GAME | spread | {"pictures": False, "chunk_steps": 40, "checkpoint_seconds": 0}
    jaxrl.run(raw, tmp_path / "whole")
    with pytest.raises(SystemExit):
        jaxrl.run(raw, tmp_path / "broken", loggers=[crash_at(120)])
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_person_takes_each_seat_in_turn():
    game = Sitting(ConnectFour(), always(0), seed=0)
    for replies_first in ([], [0]):
        assert game.replies == replies_first
        while not game.result:
            game.play(3)
        game.restart()
    assert game.results == {"won": 1, "drew": 0, "lost": 1}


def test_a_person_is_never_shown_anothers_view():
    game = Sitting(RockPaperScissors(), always(0), seed=0)
    own = game.frame()
    game.play(1)
    assert game.result == "won"
    np.testing.assert_array_equal(game.frame(), own)


def test_the_legend_numbers_the_columns_or_shows_a_small_observation():
    board, hands = (Sitting(x, always(0), seed=0) for x in (ConnectFour(), RockPaperScissors()))
    assert board.legend(board.frame(), width=21) == " 0  1  2  3  4  5  6 "
    assert hands.legend(hands.frame(), width=21) == "you see 0"


def test_a_folder_does_not_hide_an_opponent_of_its_name(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random").mkdir()
    assert cli("eval", run, "--episodes", 10, "--against", "random").status == 0


def test_the_games_of_a_grid_differ(run):
    frames, _ = play_games(jaxrl.load_policy(run), seed=0, games=4, max_steps=4)
    assert len(frames) == 5
    assert len(np.unique(frames[-1], axis=0)) > 1


def test_a_piece_of_pgx_keeps_its_colour():
    env, key = jaxrl.envs.make("pgx/tic_tac_toe"), jax.random.key(0)
    state, corners, step = env.reset(key), set(), jax.jit(env.step)
    for move in (0, 4, 1):
        state, _ = step(key, state, np.int32(move))
        corners.add(tuple(env.render(state)[0, 0].tolist()))
    assert len(corners - {tuple(env.render(env.reset(key))[0, 0].tolist())}) == 1 == len(corners)


class PaysOne(RockPaperScissors):
    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, dataclasses.replace(outcome, reward=outcome.reward[0])


def test_a_reward_for_one_player_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"reward: it is float32\[\]; return float32\[2\]"):
        jaxrl.run(GAME | {"env": {"name": f"{__name__}:PaysOne"}}, tmp_path)
