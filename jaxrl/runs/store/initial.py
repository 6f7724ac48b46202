"""The saved policies whose weights start a run: `init_from`."""

import dataclasses
import io
import tomllib
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from jaxrl.core.seeds import Seeds
from jaxrl.runs.config.schema import Member
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.store.arrays import from_arrays
from jaxrl.runs.store.files import names_in, read_if_present
from jaxrl.runs.store.folder import RunFolder, require_format
from jaxrl.runs.store.policies import failures, saved_members, weight_shapes

_SUFFIXES = ("toml", "npz")


@dataclasses.dataclass(frozen=True)
class InitialPolicies:
    """Held as bytes, so that what is checked is what is copied. Members take them in turn."""

    source: Path
    contents: dict[int, tuple[bytes, ...]]  # for each of the source's members, by `_SUFFIXES`

    @staticmethod
    def read(source: Path) -> "InitialPolicies":
        """From a run folder, a policy folder, or either file of one member. It imports nothing."""
        is_one = source.is_file()
        with as_input_error("init_from: "):
            saved = saved_members(source.parent if is_one else source)
            saved = {n: x for n, x in saved.items() if not is_one or x.stem == source.stem}
            if not saved:
                raise InputError(f"{source} is neither a run, a policy folder nor a file of one")
            if len(saved) > 1 and (gaps := set(range(max(saved))) - saved.keys()):
                raise InputError(
                    f"{source} lacks member {min(gaps)}, so members would get others' weights; "
                    "restore it, or name one member's file"
                )
        contents = {
            member: tuple(read_if_present(path.with_suffix(f".{x}")) or b"" for x in _SUFFIXES)
            for member, path in saved.items()
        }
        return InitialPolicies(source, contents)

    @staticmethod
    def copied_into(run: RunFolder) -> "InitialPolicies":
        for name in sorted({*run.read_run().get("initial_files", ())} - {*names_in(run.initial)}):
            raise InputError(f"{run.initial / name} is missing; restore it from init_from's source")
        return InitialPolicies.read(run.initial)

    def files(self, members: int) -> dict[str, bytes]:
        """Those that a run of so many members uses, by name."""
        return {
            f"member-{member}.{suffix}": content
            for member, contents in list(self.contents.items())[:members]
            for suffix, content in zip(_SUFFIXES, contents, strict=True)
        }

    def weights(self, members: Sequence[Member]) -> list[Any]:
        """For members of one shape. Raises `InputError`, with the names, if they do not fit."""
        shapes, sources = weight_shapes(members[0].agent), list(map(self._source_of, members))
        loaded = {source: self._load(source, shapes) for source in dict.fromkeys(sources)}
        return [loaded[source] for source in sources]

    def check(self, members: Sequence[Member], warn: Callable[[str], None]) -> None:
        """For members of one shape, before anything compiles."""
        agent, failed = members[0].agent, failures(self.source)
        weights = self.weights(members)[0]
        with as_input_error("init_from: "):
            seeds = Seeds.of(jax.random.key(0))
            jax.eval_shape(lambda: agent.with_weights(agent.init(seeds), weights))
        ours = tomllib.loads(tomli_w.dumps(_meaning(members[0].tables)))
        for source in dict.fromkeys(map(self._source_of, members)):
            tables = self._tables(source)
            if error := tables.get("error") or failed.get(source, {}).get("error"):
                warn(f"init_from: {error}; its last saved policy starts this run")
            theirs = _meaning(tables)
            for key in (key for key in ours if theirs.get(key, ours[key]) != ours[key]):
                warn(f"init_from: {key} was {theirs[key]} for those weights, and is {ours[key]}")

    def _source_of(self, member: Member) -> int:
        return list(self.contents)[member.index % len(self.contents)]

    def _tables(self, source: int) -> dict[str, Any]:
        tables = tomllib.loads(self.contents[source][0].decode())
        require_format(tables.get("format_version"), self.source)
        return tables

    def _load(self, source: int, shapes: Any) -> Any:
        where = f"init_from: member {source} of {self.source}"
        try:
            self._tables(source)
            with np.load(io.BytesIO(self.contents[source][1]), allow_pickle=False) as stored:
                arrays = dict(stored)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{where} cannot be read: {error}") from error
        try:
            return jax.device_get(from_arrays(shapes, arrays))
        except ValueError as error:
            key = "agent.normalize_observations" if "normalizer" in str(error) else "[network]"
            raise InputError(f"{where} does not fit: {error}; compare {key} in both") from error


def _meaning(tables: dict[str, Any]) -> dict[str, Any]:
    """The settings that change what weights of the same shapes compute."""
    agent = tables.get("agent", {})
    settings = {f"network.{key}": value for key, value in tables.get("network", {}).items()}
    if agent.get("name") == "ppo":  # a policy of version 0.1.0 lacks the key
        settings["agent.scale_actions"] = agent.get("scale_actions", False)
    return settings
