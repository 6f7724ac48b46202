import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.agents import Update
from jaxrl.core.schedules import Schedule
from jaxrl.runs.config.parts import build_agent, describe_agent
from tests.agents.problems import small
from tests.runs.support import cli, rows, write_config
from tests.toys import Corridor

KEY = jax.random.key(0)
FALLING = {"name": "linear", "init_value": 0.8, "end_value": 0.0, "transition_steps": 160}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sliding(jaxrl.OffPolicy):
    """Its one number has a gradient of -1, so under SGD it is the sum of the rates."""

    own_rate: object = jaxrl.static(None)

    def networks(self):
        return {"x": 0.0}

    def updates(self):
        return [Update("x", lambda params, *_: (-params["x"], {}), learning_rate=self.own_rate)]

    def act(self, weights, key, carry, observation, mask):
        return carry, jnp.int32(0), None

    def explore(self, state, key, carry, view):
        return carry, jnp.int32(0), None


@pytest.mark.parametrize("setting", ["learning_rate", "own_rate"])
def test_a_rate_follows_environment_steps_and_replaces_the_decay(setting):
    sizes = {"num_envs": 4, "capacity": 16, "batch_size": 4, "gradient_steps": 1}
    options = {setting: optax.cosine_decay_schedule(0.5, 16), "learning_rate_decay": 1.0}
    agent = Sliding(Corridor(), learning_starts=0, optimizer=optax.sgd, **sizes, **options)
    state, _ = jaxrl.train(KEY, agent, 16, 1)
    wanted = sum(0.25 * (1 + math.cos(math.pi * step / 16)) for step in (0, 4, 8, 12))
    assert state.params["x"] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(
    ("table", "values"),
    [
        (FALLING, [0.8, 0.4, 0]),
        (
            {"name": "piecewise-constant", "init_value": 1, "boundaries_and_scales": {"1_00": 0.1}},
            [1, 1, 0.1],
        ),
        (
            {
                "name": "join_schedules",
                "boundaries": [80],
                "schedules": [{"name": "constant", "value": 2}, FALLING],
            },
            [2, 0.8, 0.4],
        ),
        (FALLING | {"transition_steps": 2**40}, [0.8, 0.8, 0.8]),
    ],
)
def test_a_table_is_optaxs_schedule(table, values):
    np.testing.assert_allclose(Schedule.of("x", table).values([0, 80, 160]), values, atol=1e-6)


def test_a_config_logs_its_schedules_and_its_policy_and_its_copy_keep_them(tmp_path):
    overrides = {"agent.epsilon": FALLING, "agent.learning_rate": FALLING | {"init_value": 0.1}}
    config = write_config(tmp_path / "c.toml", overrides)
    assert cli("train", config, "--out", tmp_path / "run").status == 0
    logged = rows(tmp_path / "run")
    # The last vector step of a row begins 4 steps before its end.
    assert [x["epsilon"] for x in logged] == pytest.approx([0.62, 0.42, 0.22, 0.02], abs=1e-6)
    assert logged[0]["learning_rate"] == pytest.approx(0.1 * (1 - 18 / 160))
    policy = jaxrl.load_policy(tmp_path / "run")
    again, _ = build_agent(describe_agent(policy.agent))
    assert again.epsilon == policy.agent.epsilon == Schedule.of("", FALLING)


def test_a_policy_with_a_function_as_its_rate_can_be_saved_but_not_its_run(tmp_path):
    agent = small("dqn", Corridor(), learning_rate=optax.constant_schedule(0.1))
    jaxrl.save_policy(agent.policy(agent.init(KEY)), tmp_path / "policy")
    assert jaxrl.load_policy(tmp_path / "policy").agent.learning_rate == 1e-3
    with pytest.raises(ValueError, match=r"agent\.learning_rate .* give it as a dict"):
        jaxrl.run(agent, tmp_path / "run")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("learning_rate", {"name": "cosin"}, "agent.learning_rate.name 'cosin' is unknown"),
        ("learning_rate", {"name": "linear"}, "learning_rate.init_value is required"),
        ("learning_rate", FALLING | {"steps": 1}, "learning_rate.steps is not an option"),
        ("learning_rate", FALLING | {"end_value": "x"}, "cannot be run"),
        ("learning_rate", FALLING | {"end_value": -1}, "learning_rate, at step 160"),
        ("epsilon", FALLING | {"init_value": 2}, "agent.epsilon must be less than or equal to 1"),
        ("epsilon", {"start": 1}, "must name a schedule of Optax"),
        ("gamma", FALLING, "agent.gamma cannot follow a schedule; learning_rate, epsilon"),
    ],
)
def test_a_bad_schedule_is_refused_before_the_run(tmp_path, key, value, cause):
    config = write_config(tmp_path / "c.toml", {f"agent.{key}": value})
    cli("train", config, "--out", tmp_path / "run").assert_error(2, cause)
    assert not (tmp_path / "run").exists()
