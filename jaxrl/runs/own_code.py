"""What a run asks of a user's own code before it trains with it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxrl.core.host import HostEnv
from jaxrl.runs import trust
from jaxrl.runs.errors import InputError
from jaxrl.runs.fingerprints import class_names
from jaxrl.simulation.checker import find_faults
from jaxrl.training.members import Member


def check_envs(members: Sequence[Member], warn: Callable[[str], None]) -> None:
    """Raises `InputError` for a fault that would corrupt training.

    It checks one environment for each set of a user's classes. A host environment is checked at
    each of its steps instead, and those may be too slow to spend on a trial.
    """
    members = [member for member in members if not isinstance(member.agent.env, HostEnv)]
    envs = {frozenset(class_names({"env": x.tables["env"]})): x for x in reversed(members)}
    for member in (member for names, member in envs.items() if names):
        opening = f"{member.tables['env']['name']} fails jaxrl check-env"
        fatal, harmless = find_faults(member.agent.env, num_envs=8)
        if fatal:
            raise InputError(f"{opening}, and would corrupt training: {'; '.join(fatal)}")
        for finding in harmless:
            warn(f"{opening}: {finding}")


@contextlib.contextmanager
def blaming_faulty_envs(members: Sequence[Member]) -> Iterator[None]:
    """An environment that breaks its contract fails far from the cause, which the checker names."""
    try:
        yield
    except InputError:
        raise
    except Exception:
        check_envs(members, warn=lambda _: None)
        raise


def remember(members: Sequence[Member], loggers: Sequence[str]) -> None:
    """So that their author can open what these train without `--trust`."""
    names = {name for member in members for name in class_names(member.tables)}
    trust.remember([*names, *loggers])


def edits(
    before: Mapping[str, str], now: Mapping[str, str], folder: Path, *, are_allowed: bool
) -> list[str]:
    """The modules that differ in two results of `fingerprint`, or `InputError` for them."""
    edited = [name for name, content in now.items() if before.get(name, content) != content]
    if edited and not are_allowed:
        raise InputError(
            f"the module {', '.join(edited)} has been edited since {folder} trained with it, so "
            "its results would mix two versions; undo the edit, or add --allow-edits (in Python, "
            "allow_edits=True)"
        )
    return edited
