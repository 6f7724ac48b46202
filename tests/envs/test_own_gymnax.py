"""Users' own gymnax classes and ids, and keys and pickles in adapters."""

import pickle

import jax
import pytest

import jaxrl
from jaxrl.envs import make
from tests.runs.support import TINY, cli, spawn, wait

pytest.importorskip("tests.envs.shop")


@pytest.mark.parametrize(
    ("name", "options", "reward"),
    [
        ("tests.envs.shop:Queue", {"price": 3.0}, 3),
        ("gymnax/Dear-v0", {}, 7),
        ("gymnax/Dear-v0", {"tills": 3}, 7),
        ("gymnax/Dear-v0", {"price": 1.0}, 1),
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


@pytest.mark.slow
def test_its_run_opens_in_a_process_that_has_not_registered_it(tmp_path):
    jaxrl.run(TINY | {"env": {"name": "gymnax/Dear-v0"}}, tmp_path)
    ending = wait(spawn("eval", tmp_path))
    assert (ending.status, "14.00" in ending.out) == (0, True)
    assert "importing tests.envs.shop for gymnax/tests.envs.shop:Dear-v0" in ending.out
    assert cli("check-env", "tests.envs.shop:Queue").status == 0


@pytest.mark.parametrize("name", ["jumanji/Game2048-v1", "pgx/2048", "gymnax/CartPole-v1"])
def test_every_suite_takes_rbg_keys_and_pickles(name):
    pytest.importorskip(name.partition("/")[0])
    env = make(name)
    assert pickle.loads(pickle.dumps(env)) == env
    keys = (jax.random.key(0, impl=impl) for impl in ("rbg", "threefry2x32"))
    first, second = (jax.eval_shape(env.reset, key) for key in keys)
    assert first == second
