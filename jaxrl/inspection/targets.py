"""The accelerators that can be compiled for, and what their compilers need. It imports no JAX."""

import dataclasses
import importlib.util
import platform
from collections.abc import Mapping

from jaxrl.runs.errors import InputError


@dataclasses.dataclass(frozen=True)
class Target:
    model: str
    memory: int  # bytes on one device
    default_share: float  # of that memory, which JAX uses unless it is told otherwise
    max_devices: int
    modules: tuple[str, ...]  # any one of them brings the compiler


TARGETS = {
    "gpu": Target(
        "NVIDIA H100", 84_942_979_072, 0.75, 8, ("jax_cuda12_plugin", "jax_cuda13_plugin")
    ),
    "tpu": Target("TPU v5e", 16 * 2**30, 1.0, 4, ("libtpu",)),
}

_FORCED = {
    # Without these two, libtpu asks a cloud metadata server which machine it is on.
    "TPU_SKIP_MDS_QUERY": "1",
    "JAX_PLATFORMS": "cpu",
    # What that server would have answered.
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # its lock guards chips, and none is opened
    "TPU_LOG_DIR": "disabled",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "-1",  # a user's line may lie far above a library's
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # a cached program has the lines of an older source
}


def compiler_variables(given: Mapping[str, str]) -> dict[str, str]:
    """The environment that the compilers need, which must be in place before JAX is imported."""
    # Autotuning times kernels on the card. The last of a repeated flag counts.
    flags = f"{given.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0".strip()
    return {**given, **_FORCED, "XLA_FLAGS": flags}


def require_compiler(name: str) -> None:
    """Raises `InputError`, which says what is needed, unless this target's compiler can run."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise InputError(f"the {name} compiler needs x86-64 Linux; this is {machine} {system}")
    if not any(map(importlib.util.find_spec, TARGETS[name].modules)):
        raise InputError(
            f'the {name} compiler is not installed; it needs: pip install ".[{name}-compiler]"'
        )
