"""What `OffPolicy` and `OnPolicy` share: an author declares networks, and the base starts them."""

import abc
import collections
import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.agents.algorithm import Algorithm
from jaxrl.agents.parts.model import Model
from jaxrl.core.seeds import stream
from jaxrl.networks.actions import PolicyActions

Network = nn.Module | Model
"""A module stands for `self.make_model(module)`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Networked(Algorithm):
    @abc.abstractmethod
    def networks(self) -> Network | Mapping[str, Network | ArrayLike]:
        """One network, which is then `self.model`, or a dict of them, which is `self.models`.

        `state.params` are the one's variables, or a dict with the same keys. Each network has
        weights of its own, also in its `self.torso`. A number or an array in the dict is learned.
        """

    @property
    def model(self) -> Model:
        """The one network: `self.model(weights, observation)`."""
        network = self.networks()
        if isinstance(network, Mapping):
            raise ValueError(f"{type(self).__name__} has several networks; use self.models[name]")
        return self._as_model(network)

    @property
    def models(self) -> dict[str, Model]:
        """Those of a dict of networks: `self.models["actor"](weights, observation)`."""
        networks = self.networks()
        if not isinstance(networks, Mapping):
            raise ValueError(f"{type(self).__name__} has one network; use self.model")
        return {
            name: dataclasses.replace(self._as_model(network), name=name)
            for name, network in networks.items()
            if not isinstance(network, jax.Array | np.ndarray | numbers.Real)
        }

    @property
    def actions(self) -> PolicyActions:
        """Converts between the environment's actions and a network's, which lie within ±1."""
        return PolicyActions(self.env.action_space)

    def init_params(self, key: jax.Array) -> Any:
        """The first `state.params`."""
        networks = self.networks()
        if not isinstance(networks, Mapping):
            with _refusing_tied_torsos("the network", self.torso):
                return self._init_model(key)
        models = self.models
        params = {x: jnp.asarray(networks[x], jnp.float32) for x in networks if x not in models}
        for name, model in models.items():
            with _refusing_tied_torsos(name, self.torso):
                params[name] = model.init(stream(key, name) if len(models) > 1 else key)
        return params

    def _init_model(self, key: jax.Array) -> Any:
        return self.model.init(key)

    def _as_model(self, network: Any) -> Model:
        return network if isinstance(network, Model) else self.make_model(network)


@contextlib.contextmanager
def _refusing_tied_torsos(name: str, torso: nn.Module) -> Iterator[None]:
    """Flax shares a module's weights between its calls, which would make twin critics one."""
    calls: collections.Counter[Any] = collections.Counter()

    def count(call: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        if type(context.module) is type(torso) and context.method_name == "__call__":
            calls[context.module.scope] += 1
            if calls[context.module.scope] > 1:
                raise ValueError(
                    f"networks: {name} calls one torso twice, and both calls would have the same "
                    "weights; for independent copies, such as twin critics, use "
                    "jaxrl.networks.Ensemble, and to share on purpose, call it once under jax.vmap"
                )
        return call(*arguments, **options)

    with nn.intercept_methods(count):
        yield
