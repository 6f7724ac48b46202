"""Keeps compiled programs between commands, in JAX's persistent cache."""

import os
import tempfile
from pathlib import Path

import filelock
import jax

from jaxrl.cli.text import tell

_MAX_BYTES = 2**30
_LOCK_SECONDS = 10


def use_cache(wanted: bool, alone: bool = True) -> None:
    """Turns the cache on, or off. Whatever the user has set through JAX's own options stands.

    Of several processes only the first writes, so unless this one is `alone` it needs a folder that
    they all share, which only the user can name.
    """
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
    options = jax.config.values
    is_on = options["jax_enable_compilation_cache"]
    if options["jax_compilation_cache_dir"] or not (is_on and alone):
        return
    try:
        folder = _writable_folder()
        _drop_torn_entries(folder)
    except (OSError, RuntimeError) as error:  # the second is for a user without a home
        tell(f"warning: compiling without a cache ({error}); --no-cache silences this", "yellow")
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        if not os.environ.get(name.upper()):
            jax.config.update(name, value)


def _writable_folder() -> Path:
    named = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = (named if named.is_absolute() else Path.home() / ".cache") / "jaxrl"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since it holds machine code
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _drop_torn_entries(folder: Path) -> None:
    """JAX writes an entry and then its time. After a kill between them it stores nothing more."""
    with filelock.FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):
        for entry in folder.glob("*-cache"):
            stamp = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
            if not stamp.exists():
                entry.unlink()
