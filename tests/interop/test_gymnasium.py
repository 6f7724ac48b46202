"""The outward adapters against Gymnasium's own checker and vector env."""

import dataclasses
import importlib
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl.interop
from jaxrl import spaces
from tests.agents.test_spaces import Aim

gymnasium = pytest.importorskip("gymnasium")

from gymnasium.utils.env_checker import check_env, data_equivalence  # noqa: E402
from gymnasium.vector import AutoresetMode, SyncVectorEnv  # noqa: E402

from jaxrl.interop import GymnasiumEnv, GymnasiumVectorEnv  # noqa: E402

# Advice on infinite or unnormalised bounds, which Gymnasium's own tasks draw too.
pytestmark = pytest.mark.filterwarnings("error:.*WARN", "ignore:.*WARN.*(infinity|symmetric)")


@dataclasses.dataclass(frozen=True)
class Stairs(jaxrl.Env):
    """Adds up its actions, without chance. It terminates at height 3 and is cut after 4 steps."""

    observation_space = spaces.Dict(height=spaces.Discrete(5), time=spaces.Box(0.0, 4.0, (1,)))
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        height, time = state[0] + action, state[1] + 1
        info = {"totals": {"height": height}}
        ended = height >= 3
        return (height, time), jaxrl.Outcome(action / 2, ended, (time >= 4) & ~ended, info)

    def observe(self, state):
        return {"height": state[0], "time": jnp.float32(state[1])[None]}

    def action_mask(self, state):
        return jnp.arange(3) != state[0]


@pytest.mark.parametrize("name", ["cartpole-v0", "pendulum-v0", "2048-v0"])
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(f"jaxrl/{name}").unwrapped)


def test_gymnasiums_checker_passes_on_nested_observations():
    check_env(GymnasiumEnv(Stairs()), skip_render_check=True)


def test_every_environment_for_one_player_is_registered():
    ids = {name.removeprefix("jaxrl/") for name in gymnasium.registry if name.startswith("jaxrl/")}
    assert ids == set(jaxrl.envs.names()) - {"snake-arena-v0", "connect-four-v0"}


def test_options_pass_through_make_and_the_limit_truncates():
    env = gymnasium.make("jaxrl/cartpole-v0", max_steps=3)
    starts = {env.reset(seed=seed)[0].tobytes() for seed in (0, 0, None, None)}
    assert len(starts) == 3
    assert [env.step(step % 2)[2:4] for step in range(3)] == [(False, False)] * 2 + [(False, True)]


def present(info):
    """`info` with only the rows that its masks mark."""
    kept = {}
    for name, value in info.items():
        if not name.startswith("_") and (rows := info[f"_{name}"]).any():
            entry = present(value) if isinstance(value, dict) else value[rows]
            kept[name] = rows, entry
    return kept


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_env_matches_gymnasiums_over_single_envs(mode):
    ours = GymnasiumVectorEnv(Stairs(), 3, mode)
    theirs = SyncVectorEnv([lambda: GymnasiumEnv(Stairs())] * 3, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space

    def both(call):
        (*values, info), (*wanted, wanted_info) = call(ours), call(theirs)
        assert data_equivalence(values, wanted, exact=True)
        assert data_equivalence(present(info), present(wanted_info), exact=True)
        return values

    both(lambda envs: envs.reset(seed=0))
    endings = np.zeros(2, int)
    for actions in np.random.default_rng(0).choice(3, (30, 3), p=[0.6, 0.2, 0.2]):
        *_, terminated, truncated = both(lambda envs, actions=actions: envs.step(actions))
        endings += terminated.sum(), truncated.sum()
        if mode == AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            both(lambda envs, ended=ended: envs.reset(options={"reset_mask": ended}))
    assert endings.all()


def test_make_vec_gives_the_compiled_vector_env_with_seeds_and_pictures():
    envs = gymnasium.make_vec("jaxrl/cartpole-v0", 3, render_mode="rgb_array")
    assert isinstance(envs, GymnasiumVectorEnv)
    first, again, later = (envs.reset(seed=seed)[0] for seed in (1, 1, None))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([*first, *later], axis=0)) == 6
    listed, _ = envs.reset(seed=[5, 6, 5])
    assert listed[0].tolist() == listed[2].tolist() != listed[1].tolist()
    assert [frame.shape for frame in envs.render()] == [(112, 320, 3)] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GymnasiumEnv("snake-arena"), "env must be a jaxrl.Env for one player"),
        (lambda: GymnasiumEnv(Stairs(), rows=3), "rows is an option"),
        (lambda: GymnasiumEnv("catch", render_mode="human"), "render_mode must be"),
        (lambda: GymnasiumEnv("catch").step(3), "action must be from 0 to 2"),
        (lambda: GymnasiumEnv("catch").step(0.5), "action must hold int32"),
        (lambda: GymnasiumEnv("catch").reset(options={"low": 0}), "options must be empty"),
        (lambda: GymnasiumVectorEnv("catch", 0), "num_envs must be"),
        (lambda: GymnasiumVectorEnv("catch", 2, "never"), "autoreset_mode must be"),
        (lambda: GymnasiumVectorEnv("catch", 2).step([0]), r"actions must have shape \(2,\)"),
        (lambda: GymnasiumVectorEnv("catch", 2).reset(seed=[1]), "seed must be one number or 2"),
        (lambda: GymnasiumVectorEnv("catch").reset(options={"reset_mask": [1]}), "reset_mask must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_step_before_reset_is_refused():
    with pytest.raises(gymnasium.error.ResetNeeded):
        GymnasiumEnv("catch").step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        GymnasiumVectorEnv("catch").step([0])


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "jaxrl.interop")
    with pytest.raises(ImportError, match=r'pip install "\.\[gymnasium\]"'):
        importlib.import_module("jaxrl.interop")


def test_a_vector_env_takes_a_step_limit_and_partial_seeds_as_gymnasiums_own_does():
    for mode in ("sync", "vector_entry_point"):
        envs = gymnasium.make_vec("jaxrl/pendulum-v0", 2, mode, max_episode_steps=3)
        first, second = (envs.reset(seed=[1, None])[0] for _ in range(2))
        assert (first == second).all(axis=1).tolist() == [True, False]
        assert [envs.step(np.zeros((2, 1)))[3].all() for _ in range(3)] == [False, False, True]


def test_the_mask_of_several_parts_is_one_that_the_action_space_can_sample_under():
    aim = Aim(jaxrl.spaces.Discrete(3, (2,)))
    env, envs = jaxrl.interop.GymnasiumEnv(aim), jaxrl.interop.GymnasiumVectorEnv(aim, 2)
    for mask in (env.reset(seed=0)[1]["action_mask"], envs.reset(seed=0)[1]["action_mask"][1]):
        assert {int(env.action_space.sample(mask=mask)[0]) for _ in range(60)} == {0, 1}


def test_environments_do_not_share_their_metadata():
    first, second = (jaxrl.interop.GymnasiumEnv("catch") for _ in range(2))
    first.metadata["render_modes"].append("human")
    assert second.metadata == type(second).metadata != first.metadata
