"""A network as an agent runs it: on encoded and normalised observations, in a precision."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl._checks.shapes import check_leading, shape_of
from jaxrl._compute.platforms import map_network
from jaxrl.agents.base import Precision, Weights
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.networks.modules import as_linen, refusing_training_modes
from jaxrl.networks.privileged import without


@record
class Recalled:
    """What a memory has made of an episode so far. A `Model` takes it as an observation."""

    features: Any


@dataclasses.dataclass(frozen=True)
class Model:
    """A Flax module whose first input is one observation of `space`, run in a precision.

    The module sees floats, with `Discrete` entries one-hot, and its floats come back as float32.
    Its variables are kept in float32, whatever `param_dtype` it asks for: in 16 bits, most of an
    optimiser's steps would be lost to rounding.

    Attributes:
        hidden_entries: Entries of a dict observation that the module does not get.
        inputs: Examples of its inputs after the observation, such as an action, for `init`.
        name: Where `params` are a dict of several networks' variables, the key of its own.
    """

    module: nn.Module
    space: spaces.Space
    precision: Precision = "float32"
    hidden_entries: tuple[str, ...] = ()
    inputs: Sequence[Any] = ()
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "module", as_linen(self.module))

    def init(self, key: jax.Array, *inputs: Any) -> Any:
        """The module's variables. `inputs` replace the examples that it was made with."""
        # Mapped seeds start one by one. Orthogonal weights take a QR factorisation, and two batched
        # ones at once can each wait for ever for the other's thread of XLA's CPU pool.
        init = jax.custom_batching.sequential_vmap(lambda *x: self.module.init(*x))
        return cast_floats(init(key, self.example_input(), *(inputs or self.inputs)), "float32")

    def example_input(self) -> Any:
        """An observation as the module gets it."""
        return without(spaces.encode(self.space, self.space.zeros()), self.hidden_entries)

    def __call__(self, weights: Weights, observation: Any, *inputs: Any, **options: Any) -> Any:
        """For one observation, normalised if `weights` has a normaliser. A state serves too."""
        if isinstance(weights, Mapping):
            raise ValueError(
                "weights must be a state or a Weights(params, state.normalizer), got params alone"
            )
        if isinstance(observation, Recalled):
            return self.apply(weights.params, observation.features, method="outputs")
        spaces.require_shape(self.space, observation, "observation")
        encoded = spaces.encode(self.space, observation)
        seen = encoded if weights.normalizer is None else weights.normalizer(encoded)
        return self.apply(weights.params, without(seen, self.hidden_entries), *inputs, **options)

    def apply(self, params: Any, *inputs: Any, **options: Any) -> Any:
        """On inputs as they are. `options`, such as `method`, go to Flax's `apply`."""
        if self.precision == "highest":
            with jax.default_matmul_precision("highest"):
                return replace(self, precision="float32").apply(params, *inputs, **options)
        own = params if self.name is None else params[self.name]
        with refusing_training_modes():
            outputs = self.module.apply(*cast_floats((own, *inputs), self.precision), **options)
        return cast_floats(outputs, "float32")


def cast_floats(tree: Any, dtype: str) -> Any:
    def if_float(leaf: Any) -> Any:  # a carry may also count, or hold a flag
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype if is_float else None)

    return jax.tree.map(if_float, tree)


def over_batch(function: Callable[..., Any], weights: Weights, *batch: Any) -> Any:
    """Maps `function(weights, *row)` over a batch, in the form whose gradient costs least."""

    def call(params: Any, *row: Any) -> Any:
        return function(Weights(params, weights.normalizer), *row)

    check_leading(shape_of("batch", jax.tree.leaves(batch)[0])[:1], batch=batch)
    return map_network(call, weights.params, *batch)
