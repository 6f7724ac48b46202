"""`--search` on the commands that play a policy."""

import sys

import jax
import pytest

import jaxrl
from tests.runs.support import TINY, cli


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("run"), {"agent.learning_rate": 0.0, "env.length": 2}
    jaxrl.run(TINY, folder, overrides=settings | {"agent.gamma": 0.5, "env.prize": 100.0})
    return folder


@pytest.mark.slow
def test_search_wins_with_a_policy_that_has_learned_nothing(untrained, tmp_path):
    def mean_return(*flags):
        return float(
            cli("eval", untrained, "--episodes", 32, *flags).out.splitlines()[2].split()[2]
        )

    assert mean_return() < mean_return("--search", 12) == 100
    drawn = cli("render", untrained, "--search", 12, "--games", 2, "--out", tmp_path / "a.gif")
    assert "return 100, 100" in drawn.out


@pytest.mark.parametrize("command", ["eval", "render", "play"])
def test_without_mctx_each_command_gives_the_install_command(untrained, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mctx", None)
    cli(command, untrained, "--search", 4).assert_error(2, "--search needs mctx", '".[search]"')


def test_without_mctx_alphazero_plays_and_does_not_train(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mctx", None)
    agent = jaxrl.AlphaZero(jaxrl.envs.make("catch"), jaxrl.networks.MLP(()))
    jaxrl.save_policy(agent.policy(agent.init(jax.random.key(0))), tmp_path / "policy")
    [row] = cli("eval", tmp_path / "policy", "--episodes", 7).out.splitlines()[2:3]
    assert row.split()[-1] == "7"
    assert "None" not in row  # a saved policy has no seed
    refused = cli("train", "snake-alphazero", "--out", tmp_path / "run")
    refused.assert_error(2, "search needs mctx", '".[search]"')
    assert not (tmp_path / "run").exists()


def test_a_game_by_hand_cannot_be_searched():
    cli("play", "snake", "--search", 4).assert_error(2, "--search needs a trained run")
