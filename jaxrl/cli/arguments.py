"""Turns the commands' arguments into overrides, environments and settings of JAX."""

from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.runs.errors import InputError, as_input_error


def parse_overrides(
    settings: list[str] | None, sweep: list[str] | None, flags: dict[str, str | None]
) -> dict[str, Any]:
    from jaxrl.runs.config.sources import parse_setting, parse_sweep, parse_value

    overrides = dict(map(parse_setting, settings or []))
    for key, values in map(parse_sweep, sweep or []):
        if key in overrides or f"sweep.{key}" in overrides:
            raise InputError(f"{key} is given twice; list all its values in one --sweep")
        overrides[f"sweep.{key}"] = values
    return overrides | {key: parse_value(text) for key, text in flags.items() if text is not None}


def make_env(name: str, settings: list[str] | None) -> "jaxrl.Env":
    from jaxrl.runs.config.parts import build_env
    from jaxrl.runs.config.sources import parse_setting

    pairs = map(parse_setting, settings or [])
    with as_input_error():
        return build_env({key.removeprefix("env."): x for key, x in pairs} | {"name": name})[0]


def stored_platform(folder: Path) -> Any:
    from jaxrl.runs.store.folder import RunFolder

    return RunFolder.open(folder).read_config().get("platform")


def set_up_jax(cache: bool, platform: Any = None, coordinator: str | None = None) -> None:
    import jax

    from jaxrl.cli.cache import use_cache

    use_cache(cache, alone=coordinator is None)
    if platform == "cpu":  # starting a GPU's backend would claim its memory
        jax.config.update("jax_platforms", "cpu")


def start_jax(cache: bool) -> None:
    """For a command that has no config. Its numbers do not depend on the cores either."""
    from jaxrl.runs import backend

    set_up_jax(cache)
    backend.start()
