"""Trained policies on disk: for each member, its tables and its weights."""

import io
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from jaxrl.agents.base import AgentPolicy
from jaxrl.core.seeds import Seeds
from jaxrl.runs.config.parts import build_agent
from jaxrl.runs.config.schema import Member
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import InputError
from jaxrl.runs.store.arrays import from_arrays, to_arrays
from jaxrl.runs.store.folder import FORMAT_VERSION, RunFolder, require_format, write_atomically


def save_policy(directory: Path, member: Member, policy: AgentPolicy) -> None:
    weights = io.BytesIO()
    np.savez(weights, allow_pickle=False, **to_arrays(policy.weights))
    write_atomically(directory / f"member-{member.index}.npz", weights.getvalue())
    origin = {"seed": member.seed, "env_seed": member.env_seed, "overrides": member.overrides}
    used = {name: table for name, table in member.tables.items() if table}
    tables = tomli_w.dumps({"format_version": FORMAT_VERSION, **origin, **used})
    write_atomically(directory / f"member-{member.index}.toml", tables.encode())


def load_policy(folder: str | Path, member: int = 0) -> AgentPolicy:
    """Loads a trained policy as a pure function.

    It is `policy(key, carry, observation, mask) -> (carry, action, extras)` for one instance, and
    has the attributes `env` and `initial_carry`. An unfinished run gives the policy of its last
    checkpoint. If the run names its environment as `module:Class`, that module is imported.

    Args:
        folder: A run folder, or a copy of its `policy` folder.
        member: Which one, in a run of several seeds or a sweep.

    Raises:
        ValueError: The folder holds no such policy, or one that this version cannot read.
    """
    path, tables = read_tables(folder, member)
    # A policy's tables were whole when it was saved, so a key that they lack came later.
    agent, _ = build_agent({"env": {}, "agent": {}} | tables, defaults=1)
    shapes = jax.eval_shape(lambda: agent.weights(agent.init(Seeds.of(jax.random.key(0)))))
    try:
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as stored:
            return AgentPolicy(agent, from_arrays(shapes, dict(stored)))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot load {path.with_suffix('.npz')}: {error}") from error


def saved_members(folder: str | Path) -> dict[int, Path]:
    """Maps each member that has a policy to its TOML file."""
    directory = Path(folder)
    if not any(directory.glob("member-*.toml")):
        directory = RunFolder.open(folder).policies
    numbered = {path.stem.removeprefix("member-"): path for path in directory.glob("member-*.toml")}
    saved = {int(number): path for number, path in numbered.items() if number.isdecimal()}
    if not saved:
        raise InputError(f"{folder} has no policy yet; one is saved with each checkpoint")
    return dict(sorted(saved.items()))


def read_tables(folder: str | Path, member: int) -> tuple[Path, dict[str, Any]]:
    saved = saved_members(folder)
    if member not in saved:
        raise InputError(f"member must be one of {', '.join(map(str, saved))}, got {member}")
    tables = read_toml(saved[member])
    require_format(tables.get("format_version"), saved[member])
    return saved[member], tables
