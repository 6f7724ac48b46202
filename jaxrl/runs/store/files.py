"""Reads and writes single files, so that a failure is named and loses nothing."""

import contextlib
import dataclasses
import itertools
import json
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxrl.runs.errors import InputError, writing
from jaxrl.training.arrays import Arrays, is_extension

# What a run or a study keeps at its top, also where it was set aside or is being written.
_RESERVED = re.compile(
    r"((config|study|best)\.toml|(run|result|study)\.json|(metrics|evaluations)\.jsonl|study\.db)"
    r"(\..*)?|checkpoints|initial|tensorboard|trackers|wandb|trial-\d+|\..*"
)
_POLICY_FOLDERS = ("policy", "best")
_POLICY_FILE = re.compile(r"member-.*\.(toml|npz)")
_PICTURES = ("curve.png", "game.gif", "best.gif")


def require_local(path: Path) -> None:
    """`Path` turns `gs://bucket` into the local folder `gs:/bucket`."""
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]", str(path)):
        raise InputError(
            f"{scheme[1]}:// is not a local path; mount the bucket, as with gcsfuse or mount-s3, "
            "and give the path under its mount point"
        )


def read_if_present(path: Path) -> bytes | None:
    """`None` only if there is no such file. Any other failure to read it raises `InputError`."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def names_in(directory: Path) -> list[str]:
    """Unlike a glob, it does not take a folder that cannot be read for an empty one."""
    try:
        return [entry.name for entry in directory.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"cannot read {directory}: {error.strerror}") from error


@contextlib.contextmanager
def replacing(path: Path, shown_as: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    temporary = path.with_name(f".{path.name}.partial")
    with writing(shown_as or path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.unlink(missing_ok=True)  # opening a link would write to its target
            with temporary.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_if_changed(path: Path, content: bytes) -> None:
    if path.is_symlink() or read_if_present(path) != content:
        write_atomically(path, content)


def save_arrays(file: BinaryIO, arrays: Arrays) -> None:
    """As an `.npz` file. Of a type that NumPy lacks, it keeps the bytes for `from_arrays`."""
    plain = {k: x.view(f"V{x.itemsize}") if is_extension(x.dtype) else x for k, x in arrays.items()}
    np.savez(file, allow_pickle=False, **plain)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2, default=str) + "\n").encode())


def _unused_name(path: Path, suffix: str) -> Path:
    """`path.suffix`, or else `path.suffix-2` and so on."""
    taken = set(names_in(path.parent))
    names = (f"{path.name}.{suffix}" + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
    return path.with_name(next(name for name in names if name not in taken))


def set_aside(path: Path, suffix: str) -> Path:
    """Renames a file or a folder, over nothing that was set aside before."""
    with writing(path):
        return path.rename(_unused_name(path, suffix))


def set_copy_aside(path: Path, suffix: str) -> Path | None:
    """As `set_aside`, and the file stays. Returns `None` if it holds nothing."""
    if not (content := read_if_present(path)):
        return None
    write_atomically(copy := _unused_name(path, suffix), content)
    return copy


def set_link_aside(path: Path) -> None:
    """A folder that somebody sent may hold a link, and a write through it could land anywhere."""
    if path.is_symlink():
        set_aside(path, "link")


@dataclasses.dataclass(frozen=True)
class Output:
    """A kind of file that a command's `--out` writes.

    Attributes:
        mark: A pattern that the content of each such file matches, from its first byte.
        default_name: A pattern of the names that it has by default in a run or a policy folder.
        format: The pattern that is enough under those names, where older files have no mark.
    """

    command: str
    suffix: str
    mark: bytes
    default_name: str = ""
    format: bytes = b""


def require_replaceable(path: Path, output: Output) -> None:
    """Raises `InputError` unless `path` is free, or holds an earlier `output`."""
    require_local(path)
    with writing(path):
        if path.is_dir():
            raise InputError(f"out must name a file, and {path} is a folder")
        is_default = bool(re.fullmatch(output.default_name, path.name))
        if owner := _reserving_folder(path, is_default):
            raise InputError(
                f"{owner} keeps the name {path} for its own files; choose another --out"
            )
        if not os.path.lexists(path):
            return
        patterns = [output.mark]
        if is_default and (_is_run(path.parent) or any(path.parent.glob("member-*.toml"))):
            patterns.append(output.format)
        if path.is_file() and not path.is_symlink():
            if not path.stat().st_size:  # as mktemp leaves one
                is_own = path.suffix.lower() == output.suffix
            else:
                is_own = any(_content_matches(path, pattern) for pattern in patterns)
            if is_own:
                return
    raise InputError(
        f"{path} exists and is not as jaxrl {output.command} writes it; choose another --out, or "
        "remove it"
    )


def _content_matches(path: Path, pattern: bytes) -> bool:
    """The file may be anybody's, and of any size."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.match(pattern, content) is not None


def _is_run(directory: Path) -> bool:
    """Or a study."""
    files = ("run.json", "config.toml"), ("study.toml",)
    return any(all(os.path.lexists(directory / name) for name in names) for names in files)


def _reserving_folder(path: Path, is_default: bool) -> Path | None:
    """The folder, if any, that would take a file at `path` for one of its own."""
    target = Path(os.path.realpath(path.parent), path.name)
    if _POLICY_FILE.fullmatch(target.name.lower()):
        return target.parent
    run = next((folder for folder in target.parents if _is_run(folder)), None)
    if run is None:
        return None
    first, *rest = (part.lower() for part in target.relative_to(run).parts)
    if first in _POLICY_FOLDERS:
        is_reserved = not rest or bool(_POLICY_FILE.fullmatch(rest[0]))
    elif first in _PICTURES:
        is_reserved = bool(rest) or not is_default
    else:
        is_reserved = bool(_RESERVED.fullmatch(first))
    return run if is_reserved else None
