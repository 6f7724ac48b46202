"""What the stages of `check_env` share: calling a user's code, and naming what comes back."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxrl._checks.origins import is_users
from jaxrl._trees import named_leaves
from jaxrl.core import spaces
from jaxrl.core.env import Env, MultiPlayerEnv


class Unusable(Exception):
    """A method failed, so nothing that needs its result can be checked."""


class Harmless(str):
    """A problem that changes nothing of what is learned or scored. Any other is fatal."""


def call(method: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`. Any failure becomes `Unusable`, in the name of `method`."""
    try:
        return function(*arguments)
    except Exception as error:  # the user's code may raise anything
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        if isinstance(error, jax.errors.KeyReuseError):
            problem = "it draws twice from one key; jax.random.split it first"
        elif isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            problem = (
                f"it cannot run under jit ({cause}); "
                "use jnp, jnp.where and jax.lax in place of NumPy and Python's if, int and float"
            )
        elif "valid JAX" in str(error):
            problem = f"it raised {cause}; return only arrays, in tuples, dicts or NamedTuples"
        else:
            problem = f"it raised {cause}"
        own = [x for x in traceback.extract_tb(error.__traceback__) if is_users(x.filename)]
        where = f" (at {own[-1].filename}:{own[-1].lineno})" if own else ""
        raise Unusable(f"{method}: {problem}{where}") from error


def problems_of(stage: Iterator[str]) -> list[str]:
    """All that `stage` yields, and the failure that ended it, if one did."""
    problems: list[str] = []
    try:
        problems.extend(stage)
    except Unusable as error:
        problems.append(str(error))
    return problems


def paths(name: str, tree: Any) -> dict[str, Any]:
    """Maps the path of each leaf, such as `state.position`, to the leaf."""
    return {f"{name}.{path}" if path else name: x for path, x in named_leaves(tree).items()}


def step_action_space(env: Env) -> spaces.Space:
    """The space of the action that `env.step` takes."""
    return env.joint_action_space if isinstance(env, MultiPlayerEnv) else env.action_space


def abstract_key() -> Any:
    """The shape and dtype of a key, to trace with."""
    return jax.eval_shape(jax.random.key, 0)
