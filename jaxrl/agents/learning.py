"""The parts of learning: a model, a gradient step and a target network.

Each is right on one device and on several, so code that uses them never counts devices.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_alike, check_leading, check_shapes, shape_of
from jaxrl._compute import devices
from jaxrl._compute.platforms import map_network
from jaxrl._trees import select
from jaxrl.agents.base import Precision, Weights
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.networks.modules import as_linen, refusing_training_modes
from jaxrl.networks.privileged import without
from jaxrl.statistics.moments import Moments, merge_devices

Report = dict[str, jax.Array]
"""What a loss says besides its value. Scalars are averaged over devices and updates, and logged."""

Loss = Callable[[Any], tuple[jax.Array, Report]]
"""`loss(params) -> (value, report)`. The value is a mean over a batch, or one for each row."""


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
    """

    module: nn.Module
    space: spaces.Space
    precision: Precision = "float32"
    hidden_entries: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "module", as_linen(self.module))

    def init(self, key: jax.Array, *inputs: Any) -> Any:
        """The module's variables. `inputs` are examples of its inputs after the observation."""
        # Mapped seeds start one by one. Orthogonal weights take a QR factorisation, and two batched
        # ones at once can each wait for ever for the other's thread of XLA's CPU pool.
        init = jax.custom_batching.sequential_vmap(lambda *x: self.module.init(*x))
        return cast_floats(init(key, self.example_input(), *inputs), "float32")

    def example_input(self) -> Any:
        """An observation as the module gets it."""
        return without(spaces.encode(self.space, self.space.zeros()), self.hidden_entries)

    def __call__(self, weights: Weights, observation: Any, *inputs: Any, **options: Any) -> Any:
        """For one observation, normalised if `weights` has a normaliser. A state serves too."""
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
        with refusing_training_modes():
            outputs = self.module.apply(*cast_floats((params, *inputs), self.precision), **options)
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


def masked_mean(values: jax.Array, valid: jax.Array | None) -> jax.Array:
    """The mean of `values` where `valid`, or of all, for a loss or its report.

    On several devices it weighs this device's rows so that their average is the mean of all rows.
    """
    valid = _for_each(values, valid)
    if valid is None:
        return jnp.divide(values.sum(), jnp.float32(max(values.size, 1)))
    count = jnp.maximum(devices.total(valid.sum(dtype=jnp.float32)), 1) / devices.count()
    return jnp.where(valid, values, 0).sum() / count


def standardize(values: jax.Array, valid: jax.Array | None = None) -> jax.Array:
    """`values` with a mean of 0 and a deviation of 1 over all devices' valid rows, and else 0.

    No gradient passes through that mean and deviation.
    """
    valid = _for_each(values, valid)
    moments = merge_devices(Moments.of(jax.lax.stop_gradient(values), valid))
    standard: jax.Array = zero_invalid(valid, (values - moments.mean) / (moments.std + 1e-8))
    return standard


def _for_each(values: jax.Array, valid: jax.Array | None) -> jax.Array | None:
    """`valid`, which has the shape of `values` or is one flag for all, in that shape."""
    shape = shape_of("values", values)
    check_shapes(shape, SCALAR, valid=valid)
    return None if valid is None else jnp.broadcast_to(valid, shape)


def explained_variance(values: jax.Array, returns: jax.Array, valid: jax.Array | None) -> Moments:
    """As a metric: 1 − Var(returns − values) / Var(returns), or no value if returns do not vary."""
    error, whole = merge_devices([Moments.of(x, valid) for x in (returns - values, returns)])
    return Moments.of(1 - jnp.square(error.std / whole.std), whole.std > 0)


def zero_invalid(valid: jax.Array | None, inputs: Any) -> Any:
    """Zeros for the invalid rows of a network's inputs, where a NaN would reach the gradient."""
    return inputs if valid is None else select(valid, inputs, jax.tree.map(jnp.zeros_like, inputs))


def trainable(params: Any) -> Any:
    """What an optimiser sees of a pytree: wherever it holds Flax's variables, only `params`."""

    def select_params(node: Any) -> Any:
        return {"params": node["params"]} if _is_variables(node) else node

    return jax.tree.map(select_params, params, is_leaf=_is_variables)


def _with_trained(params: Any, trained: Any) -> Any:
    def merge(node: Any, new: Any) -> Any:
        return type(node)({**node, **new}) if _is_variables(node) else new

    return jax.tree.map(merge, params, trained, is_leaf=_is_variables)


def _is_variables(node: Any) -> bool:
    return isinstance(node, Mapping) and "params" in node


def gradient_step(
    loss: Loss, optimizer: optax.GradientTransformation, params: Any, optimizer_state: Any
) -> tuple[Any, Any, Report]:
    """One step down `loss`, with gradients averaged over the devices in one message.

    Args:
        optimizer_state: From `optimizer.init(trainable(params))`.

    Returns:
        The new parameters, the new optimiser state, and the report with the mean as `loss`.
    """
    updates, optimizer_state, report, _ = _updates(loss, optimizer, params, optimizer_state)
    trained = optax.apply_updates(trainable(params), updates)
    return _with_trained(params, trained), optimizer_state, report


def _updates(
    loss: Loss, optimizer: optax.GradientTransformation, params: Any, optimizer_state: Any
) -> tuple[Any, Any, Report, Any]:
    def mean_loss(trained: Any) -> tuple[jax.Array, Report]:
        value, report = loss(_with_trained(params, trained))
        if len(shape := shape_of("loss", value)) > 1:
            raise ValueError(
                f"loss must have shape () or [rows], got {shape}; if no two arrays were broadcast "
                "by mistake, return its mean"
            )
        return masked_mean(value, None), report

    (value, report), gradients = jax.value_and_grad(mean_loss, has_aux=True)(trainable(params))
    scalars = {name: x for name, x in report.items() if jnp.ndim(x) == 0} | {"loss": value}
    gradients, scalars = devices.mean((gradients, scalars))
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, trainable(params))
    return updates, optimizer_state, report | scalars, gradients


@record
class Learner:
    """Parameters and their optimiser's state, as the carry of a loop of gradient steps.

    Biases and scales lie in one vector, so that a step changes them all in one kernel. Matrices
    stay apart, because a product needs each as an array of its own.
    """

    joined: tuple[jax.Array, dict[int, jax.Array]]
    optimizer_state: Any
    unravel: Callable[[jax.Array], dict[int, jax.Array]] = static()

    @staticmethod
    def of(params: Any, optimizer_state: Any) -> "Learner":
        joined, unravel = _join_vectors(trainable(params))
        return Learner(joined, optimizer_state, unravel)

    def params(self, first: Any) -> Any:
        """The current parameters, given the `first` ones for their structure and fixed part."""
        leaves = self.unravel(self.joined[0]) | self.joined[1]
        ordered = [leaves[index] for index in range(len(leaves))]
        structure = jax.tree.structure(trainable(first))
        return _with_trained(first, jax.tree.unflatten(structure, ordered))

    def step(
        self, loss: Loss, optimizer: optax.GradientTransformation, first: Any, norm: bool = False
    ) -> tuple["Learner", Report]:
        """As `gradient_step`. With `norm`, the report has `grad_norm`, from before any clip."""
        params = self.params(first)
        updates, state, report, gradients = _updates(loss, optimizer, params, self.optimizer_state)
        if norm:  # of one vector, as the clip takes it, so that XLA works it out once
            report["grad_norm"] = optax.tree.norm(ravel_pytree(gradients)[0])
        joined = optax.apply_updates(self.joined, _join_vectors(updates)[0])
        return replace(self, joined=joined, optimizer_state=state), report


def _join_vectors(tree: Any) -> tuple[Any, Any]:
    leaves = dict(enumerate(jax.tree.leaves(tree)))
    vector, unravel = ravel_pytree({index: x for index, x in leaves.items() if x.ndim < 2})
    return (vector, {index: x for index, x in leaves.items() if x.ndim >= 2}), unravel


def update_target(params: Any, target_params: Any, tau: ArrayLike, when: Any = True) -> Any:
    """Moves a target network by `tau` towards `params`, if `when`, bool[], holds. 1 copies."""
    check_shapes(SCALAR, tau=tau, when=when)
    check_alike("target_params", trainable(target_params), trainable(params))
    moved = optax.incremental_update(trainable(params), trainable(target_params), jnp.float32(tau))
    moved = optax.tree.cast_like(moved, trainable(target_params))
    # A select, because on a GPU a branch waits for the host.
    return _with_trained(params, select(jnp.asarray(when), moved, trainable(target_params)))
