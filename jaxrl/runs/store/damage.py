"""Looks for proof that a checkpoint is damaged.

Orbax fails alike on a torn file, on one that cannot be read just now, and on a layout that it no
longer knows. Only the first may cost a checkpoint, so the files are read here without it.
"""

import json
import math
import os
from pathlib import Path

import numpy as np


def find_damage(checkpoint: Path) -> str | None:
    """What is wrong with its files, if anything provably is.

    Raises:
        OSError: A file cannot be read, so nothing can be said.
    """
    sizes = _sizes(checkpoint)
    metadata = {}
    for path in (x for x in sizes if x.name in ("_METADATA", "_CHECKPOINT_METADATA", ".zarray")):
        try:
            metadata[path] = json.loads(path.read_bytes())
        except ValueError:
            return f"{path.relative_to(checkpoint)} is cut short or garbled"
    if checkpoint / "_METADATA" not in metadata:
        return "_METADATA is missing"
    try:
        for entry in metadata[checkpoint / "_METADATA"]["tree_metadata"].values():
            folder = checkpoint / entry["key_metadata"][0]["key"]
            array = metadata.get(folder / ".zarray")
            if array is None:
                return f"{folder.name} is missing"
            stored = sum(n for x, n in sizes.items() if x.parent == folder and x.name != ".zarray")
            wanted = math.prod(array["shape"]) * np.dtype(array["dtype"]).itemsize
            if array["compressor"] is None and stored < wanted:
                return f"{folder.name} has {stored:,} of its {wanted:,} bytes"
    except (KeyError, TypeError):  # another layout, of which nothing can be proven
        pass
    return None


def _sizes(folder: Path) -> dict[Path, int]:
    """Of every file, each of which is opened to show that it can be."""
    sizes: dict[Path, int] = {}
    for path in folder.iterdir():
        if path.is_dir():
            sizes |= _sizes(path)
        else:
            with path.open("rb") as file:
                sizes[path] = file.seek(0, os.SEEK_END)
    return sizes
