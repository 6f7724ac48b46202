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
from jaxrl.runs.config.defaults import earlier_defaults
from jaxrl.runs.errors import InputError, as_input_error
from jaxrl.runs.store.files import names_in, read_if_present, write_atomically
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.migrations import require_format
from jaxrl.runs.store.policies import failures, saved_members, weight_shapes
from jaxrl.training.arrays import from_arrays
from jaxrl.training.members import Member

_SUFFIXES = ("toml", "npz")
_ONLY_FOR_DRAWING_WEIGHTS = ("orthogonal", "torch_init")


@dataclasses.dataclass(frozen=True)
class InitialPolicies:
    """Held as bytes, so that what is checked is what is copied.

    Members take them in turn. A new run has one for each member, or was told to give one to all.
    """

    source: Path
    contents: dict[int, tuple[bytes, ...]]  # for each of the source's members, by `_SUFFIXES`
    is_for_all: bool  # whether one member's file was named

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
        return InitialPolicies(source, contents, is_one)

    @staticmethod
    def copied_into(run: RunFolder) -> "InitialPolicies | None":
        """`None` for a run without `init_from`."""
        if not (named := run.read_config().get("init_from")):
            return None
        if lost := {*run.read_run().get("initial_files", ())} - {*names_in(run.initial)}:
            path = run.initial / min(lost)
            raise InputError(f"{path} is missing; restore it from init_from's source")
        copies = InitialPolicies.read(run.initial)
        is_for_all = len(copies.contents) == 1 and Path(named).suffix[1:] in _SUFFIXES
        return dataclasses.replace(copies, is_for_all=is_for_all)

    def require_one_each(self, members: int) -> None:
        """Raises `InputError` unless each of so many members has a policy that is meant for it."""
        missing = next((x for x in range(members) if x not in self.contents), None)
        if missing is not None and not self.is_for_all:
            example = saved_members(self.source)[min(self.contents)].with_suffix(".npz")
            raise InputError(
                f"init_from: {self.source} has no policy for member {missing}; train as many "
                f"members as it has, or start all from one by naming its file, such as {example}"
            )

    def files(self, members: int) -> dict[str, bytes]:
        """Those that a run of so many members uses, by name."""
        return {
            f"member-{member}.{suffix}": content
            for member, contents in list(self.contents.items())[:members]
            for suffix, content in zip(_SUFFIXES, contents, strict=True)
        }

    def copied_for(self, members: int, folder: Path) -> Path:
        """What `init_from` must name, for so many members to get from the copies in `folder` what
        they get here. A study that was stored with too few gets the rest, in turn."""
        if len(self.contents) == 1:
            return folder.resolve() / f"member-{min(self.contents)}.npz"
        for member in range(len(self.contents), members):
            for suffix, content in zip(
                _SUFFIXES, self.contents[member % len(self.contents)], strict=True
            ):
                write_atomically(folder / f"member-{member}.{suffix}", content)
        return folder.resolve()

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
        # A table has no key for an option that is `None`.
        unset = {
            f"network.{field.name}": "not set"
            for field in dataclasses.fields(agent.torso)
            if field.default is None and field.name not in _ONLY_FOR_DRAWING_WEIGHTS
        }
        ours = unset | _meaning(members[0].tables)
        for source in dict.fromkeys(map(self._source_of, members)):
            tables = self._tables(source)
            if error := tables.get("error") or failed.get(source, {}).get("error"):
                if not self.is_for_all:
                    raise InputError(
                        f"init_from: {error}; to start from its last saved policy all the same, "
                        "name that file"
                    )
                warn(f"init_from: {error}; its last saved policy starts this run")
            theirs = unset | _meaning(tables)
            if key := next((x for x in ours if theirs.get(x, ours[x]) != ours[x]), None):
                raise InputError(
                    f"init_from: {key} was {theirs[key]} for those weights, and is {ours[key]}, so "
                    "they would compute something else; set it as it was"
                )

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
    # A policy's tables were whole when it was saved, so a key that they lack came later.
    agent, network = (
        earlier_defaults(1, name, tables.get(name, {}).get("name", "")) | tables.get(name, {})
        for name in ("agent", "network")
    )
    settings = {
        f"network.{key}": x for key, x in network.items() if key not in _ONLY_FOR_DRAWING_WEIGHTS
    }
    keys = ("scale_actions", "critic_only", "memory")
    written = settings | {f"agent.{key}": agent[key] for key in keys if key in agent}
    return tomllib.loads(tomli_w.dumps(written))  # so that tuples are lists on both sides
