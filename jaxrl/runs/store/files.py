"""Reads and writes single files, so that a failure is named and loses nothing."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxrl.runs.errors import InputError, writing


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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    temporary = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2, default=str) + "\n").encode())


def unused_name(path: Path, suffix: str) -> Path:
    """`path.suffix`, or else `path.suffix-2` and so on."""
    taken = set(names_in(path.parent))
    names = (f"{path.name}.{suffix}{f'-{n}' * (n > 1)}" for n in itertools.count(1))
    return path.with_name(next(name for name in names if name not in taken))


def set_aside(path: Path, suffix: str) -> Path:
    """Renames a file or a folder, over nothing that was set aside before."""
    with writing(path):
        return path.rename(unused_name(path, suffix))
