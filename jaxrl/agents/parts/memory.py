"""Recurrent networks, run a step at a time in acting and over whole sequences in learning."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl._checks.shapes import check_alike, check_axes, check_leading
from jaxrl._trees import join_rows, select, split_rows
from jaxrl.agents.base import Weights
from jaxrl.agents.parts.model import Model, Recalled, cast_floats, over_batch
from jaxrl.simulation.rollouts import Step
from jaxrl.simulation.statistics import is_valid

_CELLS: dict[str, Any] = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}


@dataclasses.dataclass(frozen=True)
class Memory:
    """Turns observations into what `model` acts on. Without a cell, that is those observations.

    Attributes:
        model: Its module has a field `cell`, from `Memory.cell`, and the methods `features`,
            `remember` and `outputs`, as a `jaxrl.networks.WithHead` has. `remember` gets a
            carry for each array that `features` gives, in the same structure.
    """

    model: Model

    @staticmethod
    def cell(kind: Any, size: int) -> Any:
        """The cell that an agent's `memory` and `memory_size` stand for, or `None`."""
        if isinstance(kind, nn.RNNCellBase):
            return kind
        if not isinstance(kind, str):
            raise ValueError(
                f"memory must be a name or a flax.linen.RNNCellBase, got {reprlib.repr(kind)}"
            )
        if ":" in kind:
            try:
                own: Any = import_subclass(kind, nn.RNNCellBase, "flax.linen.RNNCellBase")
                return own(size)
            except (ValueError, TypeError) as error:
                raise ValueError(f"memory cannot be built as Cell(memory_size): {error}") from error
        if (name := match_name(kind, ["none", *_CELLS])) is None:
            hint = suggest(kind, ["none", *_CELLS, "package.module:Class"])
            raise ValueError(f"memory {kind!r} is unknown; {hint}")
        return None if name == "none" else _CELLS[name](size)

    @staticmethod
    def has_cell(network: Any) -> bool:
        """Whether a module, or a `Model` of one, was given a cell."""
        module = network.module if isinstance(network, Model) else network
        return isinstance(module, nn.Module) and vars(module).get("cell") is not None

    @property
    def initial_carry(self) -> Any:
        module = self.model.module
        if not self.has_cell(module):
            return None

        def features() -> Any:
            example = self.model.example_input()
            return module.init_with_output(jax.random.key(0), example, method="features")[0]

        def first_carry(inputs: jax.ShapeDtypeStruct) -> Any:
            return module.cell.initialize_carry(jax.random.key(0), inputs.shape)

        return cast_floats(jax.tree.map(first_carry, jax.eval_shape(features)), "float32")

    def init(self, key: jax.Array) -> Any:
        """The model's variables."""
        if not self.has_cell(self.model):
            return self.model.init(key)
        return self.model.init(key, self.initial_carry, *self.model.inputs)

    def step(self, weights: Weights, carry: Any, observation: Any, *inputs: Any) -> tuple[Any, Any]:
        """For one instance: the next carry, and what the model is to take as its observation.

        Any further `inputs`, such as the previous action, go to the module's `remember`.
        """
        if not self.has_cell(self.model):
            return carry, observation
        features = self.features(weights, observation)
        carry, features = self._remember(weights, carry, (features, *inputs))
        return carry, Recalled(features)

    def unroll(
        self, weights: Weights, carry: Any, observations: Any, resets: jax.Array, *inputs: Any
    ) -> Recalled:
        """What `step` gives at each step of whole sequences, as `[time, sequences]`.

        Args:
            carry: Each sequence's, before its first step.
            resets: bool[time, sequences]: the steps after which the carry starts afresh.
        """
        features = over_batch(self.features, weights, join_rows(observations))
        features = split_rows(features, len(resets))
        cell = functools.partial(self._remember, weights)
        return Recalled(unroll(cell, carry, (features, *inputs), resets, self.initial_carry))

    def replay(self, weights: Weights, steps: Step, length: int) -> Any:
        """`unroll` for a flat minibatch of sequences of that `length`.

        Each sequence starts from the carry that it had when it was played.
        """
        if not self.has_cell(self.model):
            return steps.observation
        played = steps.observation, steps.carry, steps.done | ~is_valid(steps)
        observations, carries, resets = split_rows(played, length)
        first = jax.tree.map(lambda leaf: leaf[0], carries)
        return join_rows(self.unroll(weights, first, observations, resets))

    def features(self, weights: Weights, observation: Any) -> Any:
        """What the cell gets of one observation."""
        return self.model(weights, observation, method="features")

    def _remember(self, weights: Weights, carry: Any, inputs: tuple[Any, ...]) -> Any:
        return self.model.apply(weights.params, carry, *inputs, method="remember")


def unroll(
    cell: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    inputs: Any,
    resets: jax.Array,
    initial: Any,
) -> Any:
    """The outputs, `[time, rows]`, of `cell(carry, input) -> (carry, output)` for one instance.

    Args:
        carry: The one before the first step, with a row for each sequence.
        inputs: Any pytree of `[time, rows, ...]`.
        resets: bool[time, rows]: the steps after which the carry becomes `initial`, which has no
            row axis.
    """
    shape = check_axes("resets", resets, "time", "rows")
    check_leading(shape, inputs=inputs)
    check_alike("carry", carry, initial, shape[1:])
    fresh = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, resets.shape[1:]), initial)

    def step(carry: Any, row: tuple[Any, jax.Array]) -> tuple[Any, Any]:
        carry, output = jax.vmap(cell)(carry, row[0])
        return select(row[1], fresh, carry), output

    return jax.lax.scan(step, carry, (inputs, resets))[1]
