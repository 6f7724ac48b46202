"""Keeps compiled programs between commands, in JAX's persistent cache."""

import os
import tempfile
from pathlib import Path

import jax

from jaxrl.cli.text import tell

_MAX_BYTES = 2**30


def use_cache(wanted: bool) -> None:
    """Turns the cache on, or off. Whatever the user has set through JAX's own options stands."""
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
    options = jax.config.values
    if not options["jax_enable_compilation_cache"] or options["jax_compilation_cache_dir"]:
        return
    try:
        folder = _writable_folder()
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
