"""Users' own gymnax classes and ids, and keys and pickles in adapters."""

import pickle

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl.envs import make
from tests.runs.support import TINY, cli, spawn, wait

pytest.importorskip("tests.envs.shop")


@pytest.mark.parametrize(
    ("name", "options", "reward"),
    [
        ("tests.envs.shop:Queue", {"price": 3.0}, 3),
        ("gymnax/Pricey-v0", {}, 7),
        ("gymnax/Pricey-v0", {"tills": 3}, 7),
        ("gymnax/Pricey-v0", {"price": 1.0}, 1),
        ("gymnax/Taxed-v0", {}, 0.5),
    ],
)
def test_it_plays_as_under_gymnax_make_also_after_a_pickle(name, options, reward):
    env, key = pickle.loads(pickle.dumps(make(name, **options))), jax.random.key(0, impl="rbg")
    state, first = env.step(key, env.reset(key), 0)
    state, last = env.step(key, state, 0)
    assert (first.reward, first.truncated, last.truncated) == (reward, False, True)
    assert env.observe(state) == 1  # the final one
    assert env.action_space.n == options.get("tills", 2)


def endings(env, actions):
    def step(state, action):
        state, outcome = env.step(jax.random.key(0), state, action)
        return state, (outcome, env.observe(state))

    run = jax.jit(lambda: jax.lax.scan(step, env.reset(jax.random.key(0)), jnp.array(actions)))
    outcomes, seen = run()[1]
    return outcomes.terminated.tolist(), outcomes.truncated.tolist(), outcomes.reward, seen


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tests.envs.shop:Stall", {}),
        ("tests.envs.shop:Stall", {"keeps_ledger": True}),
        ("tests.envs.shop:Kiosk", {}),
        ("gymnax/Stall-v0", {}),
        ("gymnax/LoggedStall-v0", {}),
        ("gymnax/LoggedLedger-v0", {}),
    ],
)
def test_a_time_limit_in_done_truncates_and_a_real_end_on_that_step_terminates(name, options):
    env, last, never = make(name, **options), [False, False, True], [False] * 3
    terminated, truncated, rewards, seen = endings(env, [0, 0, 0])
    assert (terminated, truncated, rewards.tolist()) == (never, last, [2, 2, 2])
    assert seen.ravel().tolist() == pytest.approx([1 / 3, 2 / 3, 1])
    assert endings(env, [0, 0, 1])[:2] == (last, never)


def test_a_limit_that_comes_a_step_early_truncates_and_a_rule_at_the_limit_terminates():
    assert endings(make("gymnax/Stall-v0", early=1), [0, 0])[:2] == ([False] * 2, [False, True])
    terminated, truncated, *_ = endings(make("gymnax/Stall-v0", lease=3), [0, 0, 0])
    assert (terminated, truncated) == ([False, False, True], [False] * 3)


@pytest.mark.slow
def test_its_run_opens_in_a_process_that_has_not_registered_it(tmp_path):
    jaxrl.run(TINY | {"env": {"name": "gymnax/tests.envs.shop:Pricey-v0"}}, tmp_path)
    ending = wait(spawn("eval", tmp_path))
    assert (ending.status, "14.00" in ending.out) == (0, True)
    assert "importing tests.envs.shop for gymnax/tests.envs.shop:Pricey-v0" in ending.out
    assert cli("check-env", "tests.envs.shop:Queue").status == 0


def test_an_id_that_is_not_registered_is_told_to_name_its_module():
    with pytest.raises(ValueError, match="write gymnax/MODULE:ID with the module that registers"):
        make("gymnax/Unregistered-v0")


@pytest.mark.parametrize("name", ["jumanji/Game2048-v1", "pgx/2048", "gymnax/CartPole-v1"])
def test_every_suite_takes_rbg_keys_and_pickles(name):
    pytest.importorskip(name.partition("/")[0])
    env = make(name)
    assert pickle.loads(pickle.dumps(env)) == env
    keys = (jax.random.key(0, impl=impl) for impl in ("rbg", "threefry2x32"))
    first, second = (jax.eval_shape(env.reset, key) for key in keys)
    assert first == second
