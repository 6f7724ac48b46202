"""Starts JAX so that a run's bits do not depend on the machine's cores.

XLA splits a sum by the number of threads in its pool, and so does the BLAS behind a factorisation.
Both take that number from the cores unless they are told otherwise.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

import jax
import threadpoolctl

from jaxrl._compute.platforms import DETERMINISTIC, WIDE_VECTORS
from jaxrl.runs import cluster, cores

DEFAULT_THREADS = 2  # more threads than cores slow a run by a third or more
MAX_VIRTUAL_DEVICES = 64

_POOL_SIZE = "PJRT_NPROC"
_DEVICE_COUNT = "jax_num_cpu_devices"
_CODEGEN_PARTS = 32  # XLA's default

_started_with: int | None = None  # the threads, if it was `start` that started JAX


def start(threads: int = DEFAULT_THREADS, devices: int | str = 1) -> None:
    """Starts JAX with that many CPU threads, and enough virtual CPU devices for `devices`.

    It has no effect once JAX has started, nor on an accelerator's devices.
    """
    global _started_with
    if _has_started():
        return
    if isinstance(devices, int):
        count = -(-devices // cluster.expected_processes())
    else:
        count = cores.usable() if devices == "all" else threads
    if devices != 1:
        jax.config.update(_DEVICE_COUNT, min(count, MAX_VIRTUAL_DEVICES))
    users_own = os.environ.get(_POOL_SIZE)
    os.environ[_POOL_SIZE] = str(threads)
    try:
        jax.devices()
        _started_with = threads
    finally:
        del os.environ[_POOL_SIZE]
        if users_own is not None:
            os.environ[_POOL_SIZE] = users_own


def _has_started() -> bool:
    """JAX tells only by refusing another number of devices."""
    count = jax.config.values[_DEVICE_COUNT]
    try:
        jax.config.update(_DEVICE_COUNT, count + 1)
    except RuntimeError:
        return True
    jax.config.update(_DEVICE_COUNT, count)
    return False


def threads() -> int:
    """The size of XLA's pool in this process, which has at least a thread for each device."""
    named = os.environ.get(_POOL_SIZE, os.environ.get("NPROC", ""))
    size = _started_with or (int(named) if named.isdecimal() else cores.visible())
    return max(size, jax.local_device_count() if jax.default_backend() == "cpu" else 1)


def compiler_options(deterministic: bool = True) -> dict[str, Any]:
    # A program is partitioned for the pool that compiles it, and JAX's cache does not know the
    # pool's size. It does know the options, so one that changes no result carries that size.
    options: dict[str, Any] = {"xla_cpu_parallel_codegen_split_count": _CODEGEN_PARTS + threads()}
    return options | WIDE_VECTORS | (DETERMINISTIC if deterministic else {})


@contextlib.contextmanager
def computing_on(device: Any) -> Iterator[None]:
    """Makes `device` the default one, and keeps the BLAS to one thread."""
    importlib.import_module("scipy.linalg")  # JAX would load this BLAS later, past the limit
    with jax.default_device(device), threadpoolctl.threadpool_limits(1, "blas"):
        yield
