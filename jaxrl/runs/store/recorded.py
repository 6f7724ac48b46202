"""Recorded transitions as a file, which `replay_from` reads and `jaxrl record` writes."""

import dataclasses
import functools
import io
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl._checks.names import suggest
from jaxrl.agents import Agent
from jaxrl.core.seeds import Seeds
from jaxrl.core.transition import Transition
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.store.files import Output, read_if_present, replacing, require_replaceable
from jaxrl.runs.store.folder import RunFolder

COPY = "recorded.npz"
"""Its name among a run's initial files."""

_REQUIRED = ("observation", "action", "reward", "terminated", "truncated", "next_observation")
_FIELDS = (*_REQUIRED, "action_mask", "next_action_mask", "valid")
_MARK = "made_by_jaxrl_record"  # the first array, by which `--out` knows a file that it may replace
_OUTPUT = Output("record", ".npz", rb"(?s)PK\x03\x04.{26}" + _MARK.encode())


@dataclasses.dataclass(frozen=True)
class Recorded:
    """Held as bytes, so that what is checked is what is copied."""

    source: Path
    content: bytes

    @staticmethod
    def read(source: Path) -> "Recorded":
        if source.is_dir():
            raise InputError(
                f"replay_from: {source} is a folder; make a file of its policy's play with "
                "jaxrl record"
            )
        with as_input_error("replay_from: "):
            content = read_if_present(source)
        if content is None:
            raise InputError(f"replay_from: {source} does not exist")
        return Recorded(source, content)

    @staticmethod
    def copied_into(run: RunFolder) -> "Recorded | None":
        """`None` for a run without `replay_from`."""
        return Recorded.read(run.initial / COPY) if run.read_config().get("replay_from") else None

    @functools.cached_property
    def transitions(self) -> Transition:
        where, fields = f"replay_from: {self.source}", dict[str, Any]()
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(self.content), allow_pickle=False) as stored:
                arrays = {name: stored[name] for name in stored if name != _MARK}
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{where} is not as numpy.savez writes arrays: {error}") from error
        for name, array in arrays.items():
            *outer, last = path = name.split("/")
            if path[0] not in _FIELDS:
                raise InputError(f"{where} has the unknown array {name}; {suggest(name, _FIELDS)}")
            is_clash = any(other.startswith(f"{name}/") for other in arrays)
            if is_clash or not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                raise InputError(f"{where} must have one array of numbers as {name}")
            functools.reduce(lambda x, key: x.setdefault(key, {}), outer, fields)[last] = array
        if missing := [name for name in _REQUIRED if name not in fields]:
            raise InputError(f"{where} lacks {', '.join(missing)}")
        return Transition(**fields)

    def check(self, agent: Agent) -> None:
        """Raises `InputError` unless `agent` can take them. It compiles nothing."""
        transitions, seeds = self.transitions, Seeds.of(jax.random.key(0))
        with as_input_error("replay_from: "):
            jax.eval_shape(lambda: agent.add_recorded(agent.init(seeds), transitions))


def require_writable(path: Path) -> None:
    if path.suffix != ".npz":
        raise InputError(f"out must end in .npz, got {path}")
    require_replaceable(path, _OUTPUT)


def write_recorded(path: Path, transitions: Transition) -> None:
    require_writable(path)
    leaves = jax.tree.leaves_with_path({name: getattr(transitions, name) for name in _FIELDS})
    arrays = {jax.tree_util.keystr(keys, simple=True, separator="/"): x for keys, x in leaves}
    with replacing(path) as file:
        np.savez_compressed(file, **{_MARK: True} | arrays)
