"""Output layers that agents put on a feature network.

Those that can have memory come in three stages, so that only `remember` has to run step by step:
`features(observation)`, `remember(carry, features) -> (carry, features)` and `outputs(features)`.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.initializers import orthogonal

from jaxrl._compute.platforms import narrow_product
from jaxrl.networks.initializers import GivenWeights, initializers
from jaxrl.networks.modules import as_linen
from jaxrl.networks.privileged import without
from jaxrl.networks.torsos import CNN, MLP

_output_layer = functools.partial(nn.Dense, dot_general=narrow_product)
_SMALL = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")


def small_output_layer(size: int, name: str | None = None) -> nn.Module:
    """An actor's, whose first actions lie near the middle of their box."""
    return _output_layer(size, kernel_init=_SMALL, name=name)


class WithHead(nn.Module):
    """A torso, then any recurrent cell, then a head: the network of an agent of your own.

    Attributes:
        head: Any module from a vector of features, such as `nn.Dense(num_actions)`.
        cell: An `OnPolicy`'s `self.cell`, which gives it the option `memory`.
    """

    torso: nn.Module
    head: nn.Module
    cell: Any = None

    def __call__(self, observation: Any, carry: Any = None) -> Any:
        if self.cell and carry is None:
            raise ValueError(
                "a network with memory takes what self.recall.step or self.recall.replay makes of "
                "an observation, and got the observation itself"
            )
        features = self.features(observation)
        return self.outputs(self.remember(carry, features)[1] if self.cell else features)

    def features(self, observation: Any) -> jax.Array:
        return jnp.ravel(self.torso(observation))

    def remember(self, carry: Any, features: jax.Array) -> Any:
        return self.cell(carry, features)

    def outputs(self, features: jax.Array) -> Any:
        return self.head(features)


class Critic(nn.Module):
    """Maps one observation and a vector of action to its value, float32[].

    The built-in torsos take the action beside the observation. Any other knows only observations,
    so the action joins its features in two more layers.
    """

    torso: nn.Module

    @nn.compact
    def __call__(self, observation: Any, action: jax.Array) -> jax.Array:
        return _output_layer(1)(_joint_features(self.torso, observation, action, "joint"))[0]


def _joint_features(torso: nn.Module, observation: Any, action: jax.Array, name: str) -> Any:
    if isinstance(torso, MLP | CNN):
        return torso((observation, action))
    return MLP(name=name)((torso(observation), action))


class Ensemble(nn.Module):
    """Copies of `module` with weights of their own, such as twin critics.

    Each gets the same inputs, and their results are stacked on a new first axis.
    """

    module: nn.Module
    size: int = 2

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        if isinstance(module := as_linen(self.module), GivenWeights):
            raise ValueError(
                "Ensemble: every copy of an NNX instance would start from its weights, and stay "
                "equal to the others; pass its class, or a function from rngs to it"
            )
        copies = (module.copy(parent=self, name=f"copy_{n}") for n in range(self.size))
        return jax.tree.map(lambda *results: jnp.stack(results), *(x(*inputs) for x in copies))


class QNetwork(nn.Module):
    """Maps one observation to float32[num_actions], or with `quantiles` to so many for each.

    With `dueling`, the result is a state value plus advantages whose mean is 0.
    """

    torso: nn.Module
    num_actions: int
    dueling: bool = False
    cell: Any = None
    quantiles: int = 0

    def __call__(self, observation: Any, carry: Any = None) -> jax.Array:
        features = self.features(observation)
        return self.outputs(self.remember(carry, features)[1] if self.cell else features)

    def features(self, observation: Any) -> jax.Array:
        return jnp.ravel(self.torso(observation))

    def remember(self, carry: Any, features: jax.Array) -> Any:
        return self.cell(carry, features)

    @nn.compact
    def outputs(self, features: jax.Array) -> jax.Array:
        torso = self.torso
        torch_init = isinstance(torso, MLP | CNN) and torso.torch_init
        starts = initializers(features.shape[-1], torch_init=torch_init)
        each = max(self.quantiles, 1)
        q_values = _output_layer(self.num_actions * each, name="head", **starts)(features)
        if self.quantiles:
            q_values = q_values.reshape(self.num_actions, each)
        if self.dueling:
            q_values += _output_layer(each, name="value", **starts)(features) - q_values.mean(
                axis=0
            )
        return q_values


class ActorCritic(nn.Module):
    """Maps one observation to policy outputs, log deviations (or `None`), and a value.

    The outputs are logits, or with `gaussian` the means of actions. Its own layers start
    orthogonal, with gains of √2, 0.01 for the policy's outputs and 1 for the value. Unless they are
    `shared`, the policy and the value have a torso, a cell, features and a carry each.
    """

    torso: nn.Module
    num_outputs: int
    gaussian: bool
    shared: bool
    policy_hidden: tuple[int, ...] = ()
    value_hidden: tuple[int, ...] = ()
    state_dependent_std: bool = False
    critic_only: tuple[str, ...] = ()
    cell: Any = None

    def __call__(self, observation: Any, carry: Any = None) -> Any:
        features = self.features(observation)
        return self.outputs(self.remember(carry, features)[1] if self.cell else features)

    @nn.compact
    def features(self, observation: Any) -> tuple[jax.Array, ...]:
        features = jnp.ravel(self.torso(without(observation, self.critic_only)))
        if self.shared:
            return (features,)
        return features, jnp.ravel(self.torso.copy(parent=self, name="value_torso")(observation))

    @nn.compact
    def remember(self, carry: Any, features: tuple[jax.Array, ...]) -> Any:
        cells = [self.cell] + (
            [] if self.shared else [self.cell.copy(parent=self, name="value_cell")]
        )
        steps = (cell(*inputs) for cell, *inputs in zip(cells, carry, features, strict=True))
        return tuple(zip(*steps, strict=True))

    @nn.compact
    def outputs(self, features: tuple[jax.Array, ...]) -> tuple[jax.Array, Any, jax.Array]:
        def layers(name: str, x: jax.Array, hidden: tuple[int, ...]) -> jax.Array:
            for index, width in enumerate(hidden):
                x = nn.relu(
                    nn.Dense(width, kernel_init=orthogonal(2**0.5), name=f"{name}_{index}")(x)
                )
            return x

        size, zeros, log_std = self.num_outputs, nn.initializers.zeros, None
        policy = layers("policy", features[0], self.policy_hidden)
        if self.gaussian and self.state_dependent_std:
            log_std = _output_layer(size, kernel_init=zeros, name="log_std")(policy)
        elif self.gaussian:
            log_std = self.param("log_std", zeros, (size,), jnp.float32)
        value = layers("value", features[-1], self.value_hidden)
        return (
            _output_layer(size, kernel_init=orthogonal(0.01), name="policy")(policy),
            log_std,
            _output_layer(1, kernel_init=orthogonal(1.0), name="value")(value)[0],
        )


class SoftActorCritic(nn.Module):
    """A Gaussian's means and log deviations for one observation, and two critics of an action."""

    torso: nn.Module
    action_size: int
    critic_only: tuple[str, ...] = ()
    quantiles: int = 0

    def __call__(self, observation: Any, action: jax.Array) -> Any:
        """Touches every layer, for `init`."""
        return self.policy(observation), self.q_values(observation, action)

    @nn.compact
    def policy(self, observation: Any) -> list[jax.Array]:
        features = jnp.ravel(self.torso(without(observation, self.critic_only)))
        return jnp.split(small_output_layer(2 * self.action_size, "actor")(features), 2)

    @nn.compact
    def q_values(self, observation: Any, action: jax.Array) -> jax.Array:
        """float[2], or float[2, quantiles]."""

        def critic(name: str) -> jax.Array:
            torso = self.torso.copy(parent=self, name=f"{name}_torso")
            features = _joint_features(torso, observation, action, f"{name}_joint")
            return _output_layer(max(self.quantiles, 1), name=name)(features)

        join = jnp.stack if self.quantiles else jnp.concatenate
        return join([critic("critic_0"), critic("critic_1")])
