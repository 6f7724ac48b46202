"""Memory as an option of an agent that learns from fresh rollouts."""

import dataclasses
import functools
import reprlib
from typing import Any

import flax.linen as nn
import jax

from jaxrl._checks.names import import_subclass, match_name, suggest
from jaxrl.agents.base import Weights
from jaxrl.agents.collect import Step
from jaxrl.agents.learning import Model, Recalled, cast_floats, over_batch
from jaxrl.agents.recurrence import unroll
from jaxrl.simulation.statistics import is_valid

_CELLS: dict[str, Any] = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}


@dataclasses.dataclass(frozen=True)
class Memory:
    """Turns observations into what `model` acts on. Without a cell, that is those observations.

    Attributes:
        model: Its module has a field `cell`, from `Memory.cell`, and the methods `features`,
            `remember` and `outputs`, as those of `jaxrl.networks.heads` have. `remember` gets a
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

    @property
    def initial_carry(self) -> Any:
        module = self.model.module
        if not module.cell:
            return None

        def features() -> Any:
            example = self.model.example_input()
            return module.init_with_output(jax.random.key(0), example, method="features")[0]

        def first_carry(inputs: jax.ShapeDtypeStruct) -> Any:
            return module.cell.initialize_carry(jax.random.key(0), inputs.shape)

        return cast_floats(jax.tree.map(first_carry, jax.eval_shape(features)), "float32")

    def init(self, key: jax.Array) -> Any:
        """The model's variables."""
        if not self.model.module.cell:
            return self.model.init(key)
        return self.model.init(key, self.initial_carry)

    def step(self, weights: Weights, carry: Any, observation: Any) -> tuple[Any, Any]:
        """For one instance: the next carry, and what the model is to take as its observation."""
        if not self.model.module.cell:
            return carry, observation
        carry, features = self._remember(weights, carry, self._features(weights, observation))
        return carry, Recalled(features)

    def replay(self, weights: Weights, steps: Step, length: int) -> Any:
        """What `step` gives under these weights, for a minibatch of sequences of that `length`.

        Each sequence starts from the carry that it had when it was played.
        """
        if not self.model.module.cell:
            return steps.observation
        features = over_batch(self._features, weights, steps.observation)
        features, carries, resets = jax.tree.map(
            lambda leaf: leaf.reshape(length, -1, *leaf.shape[1:]),
            (features, steps.carry, steps.done | ~is_valid(steps)),
        )
        cell, first = (
            functools.partial(self._remember, weights),
            jax.tree.map(lambda x: x[0], carries),
        )
        recalled = unroll(cell, first, features, resets, self.initial_carry)
        return Recalled(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), recalled))

    def _features(self, weights: Weights, observation: Any) -> Any:
        return self.model(weights, observation, method="features")

    def _remember(self, weights: Weights, carry: Any, features: Any) -> Any:
        return self.model.apply(weights.params, carry, features, method="remember")
