"""The stage of `check_env` that looks for hidden state, hidden randomness and reused keys.

Under `jit`, whatever Python computes while tracing is frozen into the program. So a method is pure
if every trace of it gives the same program, which takes no compilation to find out.
"""

import random
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl._trees import raw_data
from jaxrl.core.env import Env
from jaxrl.simulation.checker.calls import abstract_key, call, paths, step_action_space

# Hidden randomness may happen to repeat.
_TRACES = 3


def check_purity(env: Env) -> Iterator[str]:
    """Yields a problem for each method that is impure or reuses its key."""
    key, action = abstract_key(), jax.eval_shape(step_action_space(env).zeros)
    state = call("reset", jax.eval_shape, lambda key: env.reset(key), key)
    calls = {
        "reset": {"key": key},
        "observe": {"state": state},
        "action_mask": {"state": state},
        "step": {"key": key, "state": state, "action": action},
    }
    for method, arguments in calls.items():
        changed: set[str] = set()
        with jax.debug_key_reuse(True):
            programs = {_program(env, method, arguments, changed) for _ in range(_TRACES)}
        for path in sorted(changed):
            yield f"{path}: {method} changes it in place; return a new state"
        if len(programs) > 1:
            yield (
                f"{method}: equal arguments give different results; draw all randomness from the "
                "key, and keep whatever changes in the state"
            )


def _program(env: Env, method: str, arguments: dict[str, Any], changed: set[str]) -> bytes:
    """A fingerprint of one trace. The leaves that it overwrites are added to `changed`."""

    def run(traced: dict[str, Any]) -> Any:
        before = paths("state", traced.get("state"))
        result = getattr(env, method)(*(traced[name] for name in arguments))
        after = paths("state", traced.get("state"))
        changed.update(path for path in before | after if before.get(path) is not after.get(path))
        return result

    jaxpr = call(method, jax.make_jaxpr(run), arguments)
    text = re.sub(r" at 0x[0-9a-f]+", "", str(jaxpr))
    # A rare branch on a global generator seldom changes the program, but moves the generator on.
    generators = random.getstate(), np.random.get_state()
    return repr(generators).encode() + text.encode() + b"".join(map(_content, jaxpr.consts))


def _content(constant: Any) -> bytes:
    return np.asarray(raw_data(constant)).tobytes()
