"""Networks of Flax NNX as linen modules, which is the form that agents run."""

import dataclasses
import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from jaxrl._checks.fields import build, check_fields
from jaxrl.networks.initializers import GivenWeights

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class FromNNX(nn.Module):
    """Runs an NNX module. Its `nnx.Param`s lie in `params`, and its other variables in `fixed`."""

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        raise NotImplementedError

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        def built(key: jax.Array) -> Any:
            return nnx.split(self.build(nnx.Rngs(key)), nnx.Param, nnx.RngState, ...)

        if self.is_initializing():
            graph, params, rngs, fixed = built(self.make_rng("params"))
        else:
            graph, params, rngs, fixed = nnx.eval_shape(lambda: built(jax.random.key(0)))
        states = self._stored("params", params), rngs, self._stored("fixed", fixed)
        # Only training-mode layers read the keys, and those are refused below.
        module: Any = nnx.merge(graph, *jax.tree.map(_concrete, states), copy=True)
        before = jax.tree.leaves(nnx.state(module))
        outputs = module(*inputs)
        after = jax.tree.leaves_with_path(nnx.state(module))
        for (path, new), old in zip(after, before, strict=False):
            if new is not old:
                raise ValueError(
                    f"network: calling it changes {_name(path)}, as Dropout and BatchNorm do in "
                    "training mode, and an agent needs the same result when it acts and when it "
                    "learns; call the module's eval(), or use nnx.LayerNorm in their place"
                )
        return outputs

    def _stored(self, collection: str, state: Any) -> Any:
        def store(path: Any, leaf: Any) -> Any:
            return self.variable(collection, _name(path), lambda: leaf).value

        return jax.tree.map_with_path(store, state)


def _concrete(leaf: Any) -> Any:
    is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
    return jax.numpy.zeros(leaf.shape, leaf.dtype) if is_shape else leaf


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


class _FromFunction(FromNNX):
    function: Callable[..., nnx.Module]

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        module = self.function(rngs=rngs)
        if not isinstance(module, nnx.Module):
            raise ValueError(f"network must return an nnx.Module, got {reprlib.repr(module)}")
        return module


class _FromInstance(GivenWeights, _FromFunction):
    pass


@functools.cache
def linen_class(cls: type[nnx.Module]) -> type[FromNNX]:
    """A linen module, of the same name, whose fields are the arguments of `cls` besides `rngs`."""
    signature = inspect.signature(cls.__init__).parameters
    arguments = [x for x in list(signature.values())[1:] if x.kind not in _VARIADIC]
    fields = {x.name: x for x in arguments if x.name != "rngs"}

    def construct(self: FromNNX, rngs: nnx.Rngs) -> nnx.Module:
        given = {name: getattr(self, name) for name in fields}
        return cls(**given, **({"rngs": rngs} if "rngs" in signature else {}))

    def check(self: FromNNX) -> None:
        check_fields(self)
        FromNNX.__post_init__(self)

    namespace = {name: x.default for name, x in fields.items() if x.default is not x.empty}
    kinds = {name: Any if x.annotation is x.empty else x.annotation for name, x in fields.items()}
    namespace |= {"__annotations__": {"_": dataclasses.KW_ONLY, **kinds}}
    namespace |= {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (FromNNX,), namespace | {"build": construct, "__post_init__": check})


def from_nnx(network: Any) -> FromNNX | None:
    """From a module, whose weights are the first ones, or from what builds one with `rngs=`."""
    if isinstance(network, nnx.Module):
        parts = nnx.split(nnx.clone(network))
        return _FromInstance(lambda rngs: nnx.merge(*parts, copy=True))
    partial = functools.partial(network) if callable(network) else None
    if partial and isinstance(partial.func, type) and issubclass(partial.func, nnx.Module):
        signature = inspect.signature(partial.func.__init__)
        given = signature.bind_partial(None, *partial.args, **partial.keywords).arguments
        if all(x.kind not in _VARIADIC for x in signature.parameters.values()):
            options = dict(list(given.items())[1:])
            return build(linen_class(partial.func), options)
        return _FromFunction(network)
    if partial and "rngs" in inspect.signature(network).parameters:
        return _FromFunction(network)
    return None
