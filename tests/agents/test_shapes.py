"""Every public function refuses an argument whose shape would merely broadcast."""

import dataclasses
import functools
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import agents, exploration, losses, replay, returns
from jaxrl.core.turns import Turn
from jaxrl.networks import MLP, Categorical, Gaussian
from tests.agents.problems import Dartboard, small
from tests.toys import Corridor

KEY = jax.random.key(0)
SGD = optax.sgd(0.1)


def floats(*shape):
    return np.ones(shape, np.float32)


def flags(*shape):
    return np.ones(shape, bool)


def ints(*shape):
    return np.zeros(shape, np.int32)


def dqn_update(gamma, weights, huber_delta, **fields):
    seen = {"observation": floats(4, 2), "next_observation": floats(4, 2)}
    batch, params = jaxrl.Transition(truncated=flags(4), **seen, **fields), floats(2, 4)
    arguments = SGD, params, params, SGD.init(params), batch, gamma
    return jaxrl.dqn_update(
        lambda w, x: x @ w, *arguments, weights=weights, huber_delta=huber_delta
    )


def prioritized(beta, priorities, gamma):
    buffer = replay.Prioritized(8)
    state = buffer.init(jaxrl.Transition(0.0, 0, 0.0, False, False, 0.0))
    sample = buffer.sample(KEY, state, 4, beta)
    replay.n_step_transitions(state, sample, 2, gamma)
    return buffer.set_priorities(state, sample, priorities)


def frame(previous_action, previous_reward):
    step = jaxrl.Transition(None, ints(4), floats(4), flags(4), flags(4), None)
    return replay.Frame.of(step, previous_action, previous_reward)


def categorical(mask, action):
    return Categorical.of(floats(4, 4), mask).log_probability(action)


def gaussian(log_std, action):
    return Gaussian(floats(4, 4), log_std).log_probability(action)


def gradient_step(loss):
    return agents.gradient_step(lambda x: (x * loss, {}), SGD, 1.0, SGD.init(1.0))


def minibatches(rollout):
    return agents.Minibatches(16, 4).scan(KEY, lambda x, _: (x, {}), None, rollout)


def model(observation):
    built = agents.Model(MLP(()), jaxrl.spaces.Box(0, 1, (4,)))
    return built(agents.Weights({}, None), observation)


P = functools.partial
ROW, GRID, ONE = floats(4), floats(4, 4), floats()
ENDINGS = {"terminated": flags(4, 4), "truncated": flags(4, 4)}
WINDOW = {"terminated": flags(4), "valid": flags(4), "gamma": ONE}
# A function with its first array, and other arguments that fit. Every axis has the same length.
CALLS = {
    "action_value": (P(losses.action_value, GRID), {"action": ints(4)}),
    "td_target": (
        P(losses.td_target, next_q_values=GRID),
        {"reward": ROW, "discount": ROW, "next_mask": flags(4, 4), "selector": GRID},
    ),
    "td_loss": (P(losses.td_loss, GRID), {"action": ints(4), "target": ROW, "delta": ONE}),
    "quantile_loss": (P(losses.quantile_loss, GRID, GRID), {"delta": ONE}),
    "turn_returns": (
        P(returns.turn_returns, Turn(ints(4), ints(4), floats(4, 2)), is_duel=True),
        {"terminated": flags(4), "truncated": flags(4), "next_values": ROW, "gamma": ONE},
    ),
    "clipped_policy_loss": (
        P(losses.clipped_policy_loss, ROW),
        {"advantages": ROW, "clip_range": ONE},
    ),
    "reward_prediction_loss": (
        P(losses.reward_prediction_loss, floats(4, 3)),
        {"reward_class": ints(4)},
    ),
    "value_replay_loss": (P(losses.value_replay_loss, rewards=ROW), {"values": floats(5)} | WINDOW),
    "pixel_control_loss": (
        P(losses.pixel_control_loss, floats(5, 4, 4), changes=GRID),
        {"actions": ints(4), "next_masks": flags(4, 4)} | WINDOW,
    ),
    "pixel_change": (
        P(losses.pixel_change, floats(4, 4, 4)),
        {"next_observation": floats(4, 4, 4)},
    ),
    "n_step_return": (
        P(returns.n_step_return, GRID),
        {"gamma": ROW, "valid": flags(4, 4)} | ENDINGS,
    ),
    "lambda_returns": (
        P(returns.lambda_returns, GRID),
        {"next_values": GRID, "gamma": GRID, "lambda_": ONE} | ENDINGS,
    ),
    "greedy": (P(exploration.greedy, GRID), {"mask": flags(4, 4)}),
    "epsilon_greedy": (
        P(exploration.epsilon_greedy, KEY, GRID),
        {"epsilon": ROW, "mask": flags(4, 4)},
    ),
    "epsilon_greedy_probabilities": (
        P(exploration.epsilon_greedy_probabilities, GRID),
        {"epsilon": ROW, "mask": flags(4, 4)},
    ),
    "linear_schedule": (P(exploration.linear_schedule, GRID, 0, 1), {"progress": GRID}),
    "dqn_update": (
        dqn_update,
        {"gamma": ROW, "weights": ROW, "huber_delta": ONE, "action": ints(4), "reward": ROW}
        | {"terminated": flags(4), "valid": flags(4)},
    ),
    "masked_mean": (P(agents.masked_mean, GRID), {"valid": flags(4, 4)}),
    "standardize": (P(agents.standardize, GRID), {"valid": flags(4, 4)}),
    "gradient_step": (gradient_step, {"loss": ROW}),
    "update_target": (
        P(agents.update_target, GRID),
        {"target_params": GRID, "tau": ONE, "when": flags()},
    ),
    "unroll": (
        P(agents.unroll, lambda x, y: (x + y, x), resets=flags(4, 4), initial=ONE),
        {"carry": ROW, "inputs": GRID},
    ),
    "Minibatches": (minibatches, {"rollout": GRID}),
    "Model": (model, {"observation": ROW}),
    "Prioritized": (prioritized, {"beta": ONE, "priorities": ROW, "gamma": ROW}),
    "Frame": (frame, {"previous_action": ints(4), "previous_reward": ROW}),
    "Categorical": (categorical, {"mask": flags(4, 4), "action": ints(4)}),
    "Gaussian": (gaussian, {"log_std": GRID, "action": GRID}),
}


def test_the_table_has_every_function_on_plain_arrays():
    assert CALLS.keys() >= {*losses.__all__, *returns.__all__, *exploration.__all__}


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_is_named_with_its_shape(name):
    function, fitting = CALLS[name]

    def call(**changes):
        jax.eval_shape(lambda arguments: function(**arguments), fitting | changes)

    call()
    for argument, value in fitting.items():
        column = np.ones((4, 1), value.dtype)
        with pytest.raises(ValueError, match=rf"{argument} must have .*got {re.escape('(4, 1)')}"):
            call(**{argument: column})


def test_a_scalar_stands_for_every_row_and_one_mask_for_all():
    assert agents.masked_mean(np.float32([1, 3]), True) == 2
    targets = losses.td_target(1.0, 0.5, np.float32([[9, 2], [9, 4]]), np.array([False, True]))
    assert targets.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "hook", "spoil", "argument"),
    [
        ("dqn", "target", lambda target: target[:, None], "target"),
        ("dqn", "loss", lambda result: (result[0][:1], result[1]), "loss"),
        ("dqn", "loss", lambda result: (result[0], {"td_errors": result[0][:, None]}), "td_errors"),
        ("sac", "target", lambda target: target[:, None], "target"),
    ],
)
def test_what_an_override_returns_is_checked(name, hook, spoil, argument):
    base = small(name, Dartboard()) if name == "sac" else small(name, Corridor(), prioritized=True)

    def spoilt(self, *arguments):
        return spoil(getattr(type(base), hook)(self, *arguments))

    settings = {field.name: getattr(base, field.name) for field in dataclasses.fields(base)}
    agent = type("Spoilt", (type(base),), {hook: spoilt})(**settings)
    with pytest.raises(ValueError, match=rf"{argument} must have shape \(32,\)"):
        jax.eval_shape(lambda: agent.step(agent.init(KEY)))


def test_windows_are_not_taken_for_single_items():
    buffer = replay.Prioritized(8)
    state = buffer.init(jaxrl.Transition(0.0, 0, 0.0, False, False, 0.0))
    sample = jax.eval_shape(lambda: replay.Sequence(8, length=4).sample(KEY, state, 4))
    with pytest.raises(ValueError, match=r"sample\.valid must have shape \(4,\), got \(4, 4\)"):
        buffer.set_priorities(state, replace(sample, items=None), jnp.ones(4))
    with pytest.raises(ValueError, match=r"sample\.valid"):
        replay.n_step_transitions(state, sample, 2, 0.9)
