"""The gradient step that every agent takes, and the update of a target network."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl._checks.shapes import SCALAR, check_alike, check_shapes, shape_of
from jaxrl._compute import devices
from jaxrl._compute.joined import Joined
from jaxrl._compute.platforms import sum_of_squares
from jaxrl.agents.parts.averages import masked_mean
from jaxrl.core.description import record

Report = dict[str, jax.Array]
"""What a loss says besides its value. Scalars are averaged over devices and updates, and logged."""

Loss = Callable[[Any], tuple[jax.Array, Report]]
"""`loss(params) -> (value, report)`. The value is a mean over a batch, or one for each sample."""

BatchLoss = Callable[[Any, Any, Any], tuple[jax.Array, Report]]
"""`loss(params, state, batch) -> (value, report)`, likewise."""


def trainable(params: Any) -> Any:
    """What an optimiser sees of a pytree: wherever it holds Flax's variables, only `params`."""

    def select_params(node: Any) -> Any:
        return {"params": node["params"]} if _is_variables(node) else node

    return jax.tree.map(select_params, params, is_leaf=_is_variables)


def _fixed(params: Any) -> Any:
    """What `trainable` leaves out."""

    def others(node: Any) -> Any:
        if not _is_variables(node):
            return None
        return type(node)({name: x for name, x in node.items() if name != "params"})

    return jax.tree.map(others, params, is_leaf=_is_variables)


def _merged(trained: Any, fixed: Any) -> Any:
    def merge(node: Any, others: Any) -> Any:
        return type(others)({**others, **node}) if _is_variables(node) else node

    return jax.tree.map(merge, trained, fixed, is_leaf=_is_variables)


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
    learner, report = Learner.of(params, optimizer_state).step(loss, optimizer)
    return learner.params, learner.optimizer_state, report


def compute_updates(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    params: Any,
    optimizer_state: Any,
    *,
    report_norm: bool = False,
) -> tuple[Any, Any, Report]:
    """What a gradient step adds to every leaf of `params`, the new optimiser state and the report.

    With `report_norm`, the report has `grad_norm`, the gradient's norm before any clip.
    """

    def mean_loss(params: Any) -> tuple[jax.Array, Report]:
        value, report = _as_pair(loss(params))
        if len(shape := shape_of("loss", value)) > 1:
            raise ValueError(
                f"loss must have shape () or [rows], got {shape}; if no two arrays were broadcast "
                "by mistake, return its mean"
            )
        if jax.tree.leaves(params) and not _has_gradient(value):
            raise ValueError(
                "loss has no gradient, so nothing would be learned; run the network that it trains "
                "with the params that it is given, as in Weights(params, state.normalizer), and "
                "not with the state"
            )
        return masked_mean(value, None), report

    (value, report), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
    scalars = {name: x for name, x in report.items() if jnp.ndim(x) == 0} | {"loss": value}
    gradients, scalars = devices.mean((gradients, scalars))
    if report_norm:  # of one vector, as the clip takes it, so that XLA works it out once
        scalars["grad_norm"] = jnp.sqrt(sum_of_squares(ravel_pytree(gradients)[0]))
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return updates, optimizer_state, report | scalars


def _as_pair(result: Any) -> tuple[jax.Array, Report]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ValueError("loss must return its value and a dict of metrics, which may be empty")
    return result[0], jax.tree.map(jnp.asarray, dict(result[1]))


def _has_gradient(value: Any) -> bool:
    """Inside `jax.grad`, which asks for a derivative's rule only where that can be nonzero."""
    asked = []

    def rule(primals: Any, tangents: Any) -> Any:
        asked.append(True)
        return primals[0], tangents[0]

    probe = jax.custom_jvp(lambda same: same)
    probe.defjvp(rule)
    probe(value)
    return bool(asked)


@record
class Learner:
    """Parameters and their optimiser's state, as the carry of a loop of gradient steps."""

    trained: Joined
    fixed: Any
    optimizer_state: Any

    @staticmethod
    def of(params: Any, optimizer_state: Any) -> "Learner":
        return Learner(Joined.of(trainable(params)), _fixed(params), optimizer_state)

    @property
    def params(self) -> Any:
        return _merged(self.trained.tree, self.fixed)

    def step(
        self, loss: Loss, optimizer: optax.GradientTransformation, *, report_norm: bool = False
    ) -> tuple["Learner", Report]:
        updates, optimizer_state, report = compute_updates(
            lambda trained: loss(_merged(trained, self.fixed)),
            optimizer,
            self.trained.tree,
            self.optimizer_state,
            report_norm=report_norm,
        )
        return Learner(self.trained.plus(updates), self.fixed, optimizer_state), report


def on_batch(loss: BatchLoss, state: Any, batch: Any) -> Loss:
    """`loss` as a function of the parameters alone. Its value must fit `batch`."""

    def checked(params: Any) -> tuple[jax.Array, Report]:
        value, report = _as_pair(loss(params, state, batch))
        check_shapes(jax.tree.leaves(batch)[0].shape[:1], SCALAR, loss=value)
        return value, report

    return checked


def update_target(params: Any, target_params: Any, tau: ArrayLike, when: Any = True) -> Any:
    """Moves a target network by `tau` towards `params`, if `when`, bool[], holds. 1 copies."""
    check_shapes(SCALAR, tau=tau, when=when)
    check_alike("target_params", trainable(target_params), trainable(params))

    def move(target: jax.Array, online: jax.Array) -> jax.Array:
        moved = jnp.asarray(
            optax.incremental_update(online, target, jnp.float32(tau)), target.dtype
        )
        return jnp.where(when, moved, target)  # on a GPU, a branch would wait for the host

    moved = Joined.of(trainable(target_params)).map(move, trainable(params))
    return _merged(moved.tree, _fixed(params))
