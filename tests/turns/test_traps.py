"""What games of turns get wrong most easily, each with a worked value."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from experiments import perfect_play
from jaxrl.agents.parts.symmetries import under_symmetries
from jaxrl.core.turns import Turn
from jaxrl.envs import ConnectFour
from jaxrl.networks import MLP
from jaxrl.returns import turn_returns
from jaxrl.simulation import random_policy
from tests.turns.games import RockPaperScissors, Twice, always

KEY = jax.random.key(0)


def returns(movers, rewards, values, lambda_, is_duel, terminated=(), truncated=(), gamma=1.0):
    turns = Turn(jnp.array(movers[:-1]), jnp.array(movers[1:]), jnp.float32(rewards))
    ends = [jnp.isin(jnp.arange(len(values)), jnp.array(x, int)) for x in (terminated, truncated)]
    found, known = turn_returns(turns, *ends, jnp.float32(values), gamma, lambda_, is_duel=is_duel)
    return [
        round(x, 4) if is_known else None for x, is_known in zip(found.tolist(), known, strict=True)
    ]


NOTHING = [[0, 0]] * 3


def test_a_value_changes_sign_only_when_the_mover_changes():
    assert returns([0, 0, 1, 0], NOTHING, [0.2, 0.4, 0.8], 0.0, True) == [0.2, -0.4, -0.8]
    # Step 1 gets −0.4 / 2 + 0.8 / 2, and step 0 gets 0.2 / 2 + 0.2 / 2.
    assert returns([0, 0, 1, 0], NOTHING, [0.2, 0.4, 0.8], 0.5, True) == [0.2, 0.2, -0.8]


@pytest.mark.parametrize("is_duel", [False, True])
def test_the_losers_last_step_learns_from_its_loss(is_duel):
    rewards = [[0, 0], [-1, 1], [5, -5]]
    found = returns([0, 1, 0, 1], rewards, [9, 9, 9], 1.0, is_duel, terminated=[1, 2], gamma=0.5)
    assert found == [-0.5, 1, 5]


def test_with_hidden_cards_nobody_bootstraps_from_anothers_value():
    """That value is over cards that the mover knows. The last move's return is then not known."""
    assert returns([0, 1, 0, 1], NOTHING, [9, 0.4, 0.8], 0.0, False) == [0.4, 0.8, None]
    assert returns([0, 1, 0, 1], NOTHING, [9, 0.4, 0.8], 0.5, False) == [0.4, 0.8, None]
    assert returns([0, 1, 0, 1], NOTHING, [9, 0.4, 0.8], 1.0, False, truncated=[0]) == [
        None,
        0.8,
        None,
    ]
    three = returns([0, 1, 2, 0], [[1, 0, 0], [2, 1, 0], [4, 1, 3]], [9, 9, 8], 1.0, False)
    assert three == [1 + 2 + 4 + 8, None, None]


def test_a_score_has_both_seats_in_turn_whoever_is_drawn_to_start():
    """Action 1 always wins as the starter. As the second it never moves against a like player."""
    played = jaxrl.match(KEY, Twice(), always(1), always(1), 20, num_envs=8)
    assert played.returns.tolist() == [1, -1] * 10
    played = jaxrl.match(KEY, Twice(), always(1), always(0), 20)
    assert (played.wins, played.draws, played.losses) == (20, 0, 0)


def test_a_score_is_against_fixed_opponents():
    """As the second player, it wins unless the starter takes action 1 twice."""
    by_name = {
        x: jaxrl.match(KEY, Twice(), always(1), x, 2000).returns.mean()
        for x in ("random", "look-ahead")
    }
    assert by_name == {"random": pytest.approx(0.75, abs=0.05), "look-ahead": 0}
    assert jaxrl.evaluate(KEY, Twice(), always(1), 2000).returns.mean() == pytest.approx(
        0.375, abs=0.04
    )


def test_the_look_ahead_takes_a_win_and_blocks_one():
    env, opponent = ConnectFour(), jaxrl.simulation.opponents.LookAhead(ConnectFour())
    for moves, best in [([2, 0, 2, 0, 2, 0], 2), ([5, 0, 5, 1, 5], 5)]:
        state = env.reset(KEY)
        for column in moves:
            state, _ = env.step(KEY, state, column)
        chosen = jax.vmap(lambda key, state=state: opponent.plan(key, None, state)[1])
        assert set(chosen(jax.random.split(KEY, 8)).tolist()) == {best}


def test_a_search_keeps_the_sign_when_a_player_moves_twice():
    pytest.importorskip("mctx")
    search = jaxrl.agents.Search(Twice(), lambda *_: (jnp.zeros(2), jnp.float32(0)), 1.0, 64)
    plans = jax.jit(jax.vmap(lambda mover: search(KEY, (jnp.int32(0), mover))))(jnp.arange(2))
    assert plans.action.tolist() == [1, 1]
    assert (plans.value > 0.8).all()


def test_no_search_reads_hidden_cards_and_no_other_agent_takes_turns():
    agent = jaxrl.SelfPlay(RockPaperScissors(), MLP(()))
    policy = agent.policy(jax.eval_shape(agent.init, KEY))
    for attempt in (lambda: jaxrl.Planner(policy, 4), lambda: jaxrl.AlphaZero(agent.env)):
        with pytest.raises(ValueError, match=r"would read what this game hides.*self-play"):
            attempt()
    with pytest.raises(ValueError, match="cannot play this game"):
        jaxrl.match(KEY, agent.env, always(0), "look-ahead", 2)
    with pytest.raises(ValueError, match=r"game of turns.*self-play.*alphazero"):
        jaxrl.PPO(Twice())
    with pytest.raises(ValueError, match=r"must be a game of turns.*PPO"):
        jaxrl.SelfPlay(jaxrl.envs.make("catch"))


def trained(kind, env, steps, **settings):
    agent = kind(
        env, MLP(()), num_envs=64, rollout_steps=8, batch_size=512, learning_rate=0.03, **settings
    )
    state, _ = jaxrl.train(KEY, agent, steps, 1)
    return jax.vmap(lambda stage: agent.policy(state)(KEY, None, stage)[2])(jnp.arange(2))


@pytest.mark.parametrize(
    "kind", [jaxrl.SelfPlay, pytest.param(jaxrl.AlphaZero, marks=pytest.mark.slow)]
)
def test_agents_learn_that_moving_again_wins(kind):
    extras = trained(kind, Twice(), 150_000)
    assert extras["logits"].argmax(axis=1).tolist() == [1, 1]
    np.testing.assert_allclose(extras["value"], 1, atol=0.1)


def test_regularised_self_play_settles_where_plain_self_play_goes_round():
    def distance(entropy_weight):
        settings = {"kl_weight": 1.0, "entropy_decay": 0.0, "entropy_weight": entropy_weight}
        extras = trained(jaxrl.SelfPlay, RockPaperScissors(), 2_000_000, **settings)
        return np.abs(np.exp(extras["logits"]) - [0.25, 0.5, 0.25]).max()

    assert distance(0.15) < 0.06 < 0.2 < distance(0.0)


def test_the_image_of_a_step_is_a_step_of_the_mirrored_game():
    envs = jaxrl.VectorEnv(ConnectFour(), 16)
    steps = jaxrl.rollout(KEY, envs, random_policy(envs.env.action_space), envs.reset(KEY), 30)[2]
    steps = dataclasses.replace(steps, extras={"policy": jax.nn.one_hot(steps.action, 7)})
    images = under_symmetries(KEY, envs.env, steps)
    is_mirrored = np.asarray(images.action != steps.action)
    assert 0.3 < is_mirrored.mean() < 0.6
    for ours, theirs, axis in [
        (images.observation, steps.observation, 2),
        (images.action_mask, steps.action_mask, 1),
    ]:
        np.testing.assert_array_equal(ours[is_mirrored], np.flip(theirs[is_mirrored], axis))
    np.testing.assert_array_equal(images.extras["policy"].argmax(-1), images.action)


def test_the_measure_of_kuhn_poker_gives_the_published_values():
    pytest.importorskip("pgx")
    env = jaxrl.envs.make("pgx/kuhn_poker")

    def equilibrium(observation, mask):
        """With α = 1/3, where the first player opens as the second does after a pass."""
        card, faces_a_bet = int(np.argmax(observation[:3])), bool(observation[6])
        calls = [0, 2 / 3 if observation[7] else 1 / 3, 1]  # by whether it made the first move
        bet = (calls if faces_a_bet else [1 / 3, 0, 1])[card]
        return np.array([bet, 1 - bet])

    assert perfect_play.kuhn_values(env, lambda *_: np.full(2, 0.5))[1] == pytest.approx(11 / 12)
    assert perfect_play.kuhn_values(env, equilibrium) == pytest.approx((-1 / 18, 0))


@dataclasses.dataclass(frozen=True)
class Unpaid(Twice):
    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, dataclasses.replace(outcome, reward=jnp.maximum(outcome.reward, 0))


@dataclasses.dataclass(frozen=True)
class OneReward(Twice):
    def step(self, key, state, action):
        state, outcome = super().step(key, state, action)
        return state, dataclasses.replace(outcome, reward=outcome.reward[0])


@dataclasses.dataclass(frozen=True)
class FromOne(Twice):
    def current_player(self, state):
        return state[1] + 1


@dataclasses.dataclass(frozen=True)
class UpsideDown(ConnectFour):
    symmetries = (jaxrl.Symmetry(lambda board: board[::-1], range(7)),)


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        (Unpaid(), "zero_sum: "),
        (OneReward(), r"reward: .*return float32\[2\]"),
        (FromOne(), "current_player: it left"),
        (UpsideDown(), r"symmetries\[0\]: "),
    ],
)
def test_the_checker_tests_what_a_game_declares(env, problem):
    with pytest.raises(ValueError, match=problem):
        jaxrl.check_env(env, num_envs=4, num_steps=8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tic_tac_toe", "leduc_holdem", "sparrow_mahjong"])
def test_pgxs_games_keep_the_contract(name):
    pytest.importorskip("pgx")
    jaxrl.check_env(jaxrl.envs.make(f"pgx/{name}"), num_envs=4, num_steps=32)
