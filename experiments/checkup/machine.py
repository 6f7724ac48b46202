"""Finds out what this machine has. It needs no package, and only `describe` imports JAX."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterable

from experiments.benchmarks.race import ROOT
from experiments.checkup.job import Context

_SHOWN = re.compile(r"jax|jaxlib|jax-cuda.*-plugin|flax|optax|numpy|orbax-checkpoint")


def requirements() -> list[str]:
    """What pyproject.toml asks for, to run jaxrl and its core tests."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["test-core"]]


def unmet(required: Iterable[str]) -> list[str]:
    """Those of `required`, such as `name>=1.0,!=1.2`, that are absent or of another version."""

    def numbers(version: str) -> list[int]:
        return [int(x) for x in re.findall(r"\d+", version)]

    def is_met(requirement: str) -> bool:
        try:
            found = numbers(importlib.metadata.version(re.split("[>!]=", requirement)[0]))
        except importlib.metadata.PackageNotFoundError:
            return False
        return all(
            found >= numbers(version) if relation == ">=" else found != numbers(version)
            for relation, version in re.findall(r"([>!]=)([\d.]+)", requirement)
        )

    return [requirement for requirement in required if not is_met(requirement)]


def describe(job: Context) -> None:
    """Records what needs the least first, so that a broken installation is still described."""
    names = {x.name.lower().replace("_", "-") for x in importlib.metadata.distributions()}
    versions = {x: importlib.metadata.version(x) for x in sorted(names) if _SHOWN.fullmatch(x)}
    card = _card()
    job.record(
        "facts",
        card=card,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        versions={"python": platform.python_version(), **versions},
        xla_flags=os.environ.get("XLA_FLAGS"),
    )

    import jax

    found = jax.default_backend()
    job.record("facts", platform=found, device=jax.devices()[0].device_kind)
    # Jobs share the device, which a TPU does not allow. A card's minutes must not go to the CPU.
    if found == "tpu" or (found == "cpu" and card and os.environ.get("JAX_PLATFORMS") != "cpu"):
        raise SystemExit(f"error: JAX uses the {found}, not a GPU; JAX_PLATFORMS=cpu checks a CPU")

    from jaxrl import run  # noqa: F401  # if this fails, so would every later job


def _card() -> str | None:
    """The first NVIDIA card, its memory and its driver, whether or not JAX can use it."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader", "--id=0"]
    answer = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True)
    return None if answer.returncode else answer.stdout.strip()
