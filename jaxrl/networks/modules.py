"""Takes in a user's network, and says in jaxrl's terms why one cannot run."""

import contextlib
import inspect
import reprlib
import sys
from collections.abc import Iterator
from typing import Any

import flax.errors
import flax.linen as nn

# Only the user imports it: that is slow, and fails with some pairs of Flax and JAX.
_NNX = "flax.nnx"


def as_linen(network: Any) -> nn.Module:
    """`network` itself if it is a linen module, and else an NNX network as one."""
    if isinstance(network, nn.Module):
        return network
    converted = None
    if _NNX in sys.modules:
        from jaxrl.networks.from_nnx import from_nnx

        converted = from_nnx(network)
    if converted is None:
        raise ValueError(
            "network must be a Flax module, of linen or NNX, or a function from rngs to an NNX "
            f"module, got {reprlib.repr(network)}"
        )
    return converted


def is_nnx_class(value: object) -> bool:
    nnx = sys.modules.get(_NNX)
    return nnx is not None and isinstance(value, type) and issubclass(value, nnx.Module)


def require_one_input(network: nn.Module) -> None:
    try:
        inspect.signature(network.__call__).bind(None)
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"network is called with one observation alone, and {type(network).__name__} cannot be "
            f"({error}); give its other arguments defaults, such as train=False"
        ) from None


@contextlib.contextmanager
def refusing_training_modes() -> Iterator[None]:
    """Explains Flax's errors about a missing key and about a variable that may not change."""
    try:
        yield
    except flax.errors.InvalidRngError as error:
        raise ValueError(
            "network: it draws random numbers, as Dropout does, and an agent needs the same result "
            "when it acts and when it learns; set deterministic=True, or in an agent of your own "
            "pass rngs= to the model"
        ) from error
    except flax.errors.ModifyScopeVariableError as error:
        raise ValueError(
            "network: it changes its own variables, as BatchNorm does in training mode, and it "
            "sees one observation at a time, not a batch; use jaxrl.networks.LayerNorm or "
            "normalize_observations, or set use_running_average=True to keep stored statistics"
        ) from error
