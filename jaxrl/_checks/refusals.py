"""Refusals of settings that an earlier release took, and that its stored runs may still have."""

import contextlib
import contextvars
from collections.abc import Iterator

_IS_ACCEPTED = contextvars.ContextVar("is_accepted", default=False)


def refuse(message: str) -> None:
    """Raises `ValueError`, or returns if the settings are `already_accepted`.

    Call it where settings are first put together, such as in the `__post_init__` of an environment
    or an agent. What is built again while a step is traced is outside that context.
    """
    if not _IS_ACCEPTED.get():
        raise ValueError(message)


@contextlib.contextmanager
def already_accepted(condition: bool = True) -> Iterator[None]:
    """Inside it, if `condition` holds, `refuse` lets everything pass.

    It is for building what a release stored, and for copying what exists already, since
    `dataclasses.replace` checks every field again.
    """
    token = _IS_ACCEPTED.set(_IS_ACCEPTED.get() or condition)
    try:
        yield
    finally:
        _IS_ACCEPTED.reset(token)
