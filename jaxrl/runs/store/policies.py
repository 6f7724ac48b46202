"""Trained policies on disk: for each member, its tables and its weights."""

import contextlib
import dataclasses
import io
import reprlib
import tomllib
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from jaxrl._checks.fields import Natural, check
from jaxrl._checks.refusals import already_accepted
from jaxrl.agents import Agent, Algorithm
from jaxrl.agents.base import AgentPolicy
from jaxrl.agents.parts.scheduling import without_schedules
from jaxrl.core.seeds import Seeds
from jaxrl.runs.config.parts import Table, build_agent, describe_agent
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import Damaged, InputError, as_input_error
from jaxrl.runs.fingerprints import class_names
from jaxrl.runs.store.files import read_if_present, require_local, save_arrays, write_if_changed
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.migrations import FORMAT_VERSION, require_format
from jaxrl.runs.trust import opening, remember, trusting
from jaxrl.training.arrays import Arrays, from_arrays, to_arrays

_RUNS_OWN = ("policy", "best", "initial")
REMEDY = "jaxrl resume rebuilds a run's policies from its checkpoints"


def write_policy(
    directory: Path, member: int, weights: Arrays, tables: Mapping[str, Table], **origin: object
) -> None:
    """`origin` holds top-level keys, of which those that are `None` are left out."""
    arrays = io.BytesIO()
    save_arrays(arrays, weights)
    write_if_changed(directory / f"member-{member}.npz", arrays.getvalue())
    keys = {key: value for key, value in origin.items() if value is not None}
    used = {name: table for name, table in tables.items() if table}
    text = tomli_w.dumps({"format_version": FORMAT_VERSION, **keys, **used})
    write_if_changed(directory / f"member-{member}.toml", text.encode())


def save_policy(policy: AgentPolicy, folder: str | Path, member: int = 0) -> None:
    """Writes a policy folder, which `load_policy`, `init_from` and the commands on policies open.

    Args:
        policy: From `agent.policy(state)`. A config must be able to name its classes and settings.
        folder: New, or a policy folder, in which it replaces this `member`.

    Raises:
        ValueError: It names what a config cannot hold, or the folder is that of a run.
    """
    if not isinstance(policy, AgentPolicy):
        raise InputError(f"policy must come from agent.policy(state), got {reprlib.repr(policy)}")
    directory, agent = Path(folder), policy.agent
    require_local(directory)
    of_a_run = RunFolder(directory.parent).run_file.exists() and directory.name in _RUNS_OWN
    if of_a_run or RunFolder(directory).run_file.exists():
        raise InputError(f"{directory} belongs to a run; choose another folder")
    with already_accepted():
        if isinstance(agent, Algorithm):  # acting needs none of these
            agent = dataclasses.replace(without_schedules(agent), optimizer=None, curriculum={})
        agent, tables = build_agent(describe_agent(agent))
    with as_input_error("policy must be one member's, and fit its agent: "):
        weights = from_arrays(weight_shapes(agent), to_arrays(policy.weights))
    write_policy(directory, check("member", Natural, member), to_arrays(weights), tables)
    remember(class_names(tables))


def weight_shapes(agent: Agent) -> Any:
    return jax.eval_shape(lambda: agent.weights(agent.init(Seeds.of(jax.random.key(0)))))


def mark_policy(directory: Path, member: int, error: str) -> None:
    """Notes in a member's policy, if it has one, why it is not to be taken for a result."""
    path = directory / f"member-{member}.toml"
    if has_whole_policy(directory, member):
        write_if_changed(path, tomli_w.dumps({"error": error} | read_toml(path)).encode())


def policy_files(directory: Path, member: int) -> list[Path]:
    paths = (directory / f"member-{member}.{suffix}" for suffix in ("toml", "npz"))
    return [path for path in paths if path.exists()]


def has_whole_policy(directory: Path, member: int) -> bool:
    """Whether both files are there, and neither is cut short."""
    tables, weights = (read_if_present(directory / f"member-{member}.{x}") for x in ("toml", "npz"))
    try:
        is_written = (
            tables and tables.endswith(b"\n") and "network" in tomllib.loads(tables.decode())
        )
        return bool(is_written) and zipfile.ZipFile(io.BytesIO(weights or b"")).testzip() is None
    except (ValueError, zipfile.BadZipFile):
        return False


def load_policy(folder: str | Path, member: int = 0, *, trust: bool = False) -> AgentPolicy:
    """Loads a trained policy as a pure function.

    It is `policy(key, carry, observation, mask) -> (carry, action, extras)` for one instance, and
    has the attributes `env` and `initial_carry`. An unfinished run gives the policy of its last
    checkpoint. It warns if the member diverged.

    Args:
        folder: A run folder, or a policy folder such as its `policy` or its `best`.
        member: Which one, in a run of several seeds or a sweep.
        trust: Whether to import the modules that it names as `module:Class`, which runs their code,
            even if you have not trained with them.

    Raises:
        ValueError: The folder holds no such policy, one that this version cannot read, or one that
            needs `trust`.
    """
    path, tables = read_tables(folder, member)
    if error := tables.get("error") or failures(folder).get(member, {}).get("error"):
        warnings.warn(f"{error}; this is its last saved policy", stacklevel=2)
    with trusting(trust):
        return read_policy(path, tables)


def failures(folder: str | Path) -> dict[int, dict[str, Any]]:
    """The entries of result.json, if there is one, of the members that failed."""
    with contextlib.suppress(Damaged):  # a policy opens without it
        result = RunFolder(folder).read_result() or {"members": []}
        return {entry["member"]: entry for entry in result["members"] if "error" in entry}
    return {}


def read_policy(path: Path, tables: dict[str, Any]) -> AgentPolicy:
    """From what `read_tables` gives."""
    # A policy's tables were whole when it was saved, so a key that they lack came later.
    with opening(path.parent):
        agent, _ = build_agent({"env": {}, "agent": {}} | tables, defaults=1)
        shapes = weight_shapes(agent)
    try:
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as stored:
            return AgentPolicy(agent, from_arrays(shapes, dict(stored)))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot load {path.with_suffix('.npz')}: {error}; {REMEDY}") from error


def saved_members(folder: str | Path) -> dict[int, Path]:
    """Maps each member that has a policy to its TOML file."""
    directory = Path(folder)
    if not any(directory.glob("member-*.toml")):
        directory = RunFolder.open(folder).policies
    numbered = {path.stem.removeprefix("member-"): path for path in directory.glob("member-*.toml")}
    saved = {int(number): path for number, path in numbered.items() if number.isdecimal()}
    if not saved:
        raise InputError(f"{folder} has no policy; one is saved with each checkpoint, and {REMEDY}")
    return dict(sorted(saved.items()))


def read_tables(folder: str | Path, member: int) -> tuple[Path, dict[str, Any]]:
    saved = saved_members(folder)
    if member not in saved:
        raise InputError(f"member must be one of {', '.join(map(str, saved))}, got {member}")
    tables = read_toml(saved[member])
    require_format(tables.get("format_version"), saved[member])
    return saved[member], tables
