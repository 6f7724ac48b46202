"""Joins the processes that train one run, through `jax.distributed`.

Every process computes the same things, and process 0, the leader, alone writes them.
"""

import contextlib
import ipaddress
import os
import re
import socket
import warnings
from typing import Any

import jax

from jaxrl.runs.errors import InputError

_PATIENCE_SECONDS = 300  # as JAX has at start-up
_BIND_ADDRESS = "JAX_COORDINATOR_BIND_ADDRESS"

_joined_as: tuple[int, int] | None = None  # the process id and count, after `join`


def join(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Waits for the other processes. Call it before anything uses a JAX backend.

    Args:
        coordinator: The `HOST:PORT` that process 0 listens on; `"auto"` for JAX's detection of
            SLURM and TPU pods; or `None` to run alone.
    """
    global _joined_as
    explicit = coordinator not in (None, "auto")
    if explicit != (num_processes is not None) or explicit != (process_id is not None):
        raise InputError("--coordinator HOST:PORT, --num-processes and --process-id go together")
    if coordinator is None:
        return
    options: dict[str, Any] = {}
    if num_processes is not None and process_id is not None:
        port = re.fullmatch(r"\S+:([0-9]{1,5})", coordinator)
        if port is None or not 0 < int(port[1]) < 2**16:
            raise InputError(f"--coordinator must be HOST:PORT or auto, got {coordinator!r}")
        if process_id >= num_processes:
            raise InputError(
                f"--process-id must be from 0 to {num_processes - 1}, got {process_id}"
            )
        options = {
            "coordinator_address": coordinator,
            "num_processes": num_processes,
            "process_id": process_id,
        }
    else:
        _warn_of_idle_gpus()
        options = _detected()
    # That service would take SIGTERM, which must reach the run so that it can save.
    jax.config.update("jax_enable_preemption_service", False)
    bound = _bind_address(options["coordinator_address"], options["process_id"])
    jax.distributed.initialize(
        **options, coordinator_bind_address=bound, cluster_detection_method="deactivate"
    )
    _joined_as = options["process_id"], options["num_processes"]


def _detected() -> dict[str, Any]:
    """What JAX would detect by itself, but too late for the address to be bound to."""
    from jax._src.clusters import ClusterEnv

    named = os.environ.get("JAX_LOCAL_DEVICE_IDS")
    device_ids = [int(number) for number in named.split(",")] if named else None
    found = ClusterEnv.auto_detect_unset_distributed_params(
        os.environ.get("JAX_COORDINATOR_ADDRESS"), None, None, device_ids, None, _PATIENCE_SECONDS
    )
    if None in found[:3]:
        raise InputError("--coordinator auto: no cluster was found; give HOST:PORT")
    names = ("coordinator_address", "num_processes", "process_id", "local_device_ids")
    return dict(zip(names, found, strict=True))


def _bind_address(coordinator: str, process_id: int) -> str:
    """By default the advertised address, because JAX's own default is every interface."""
    if chosen := os.environ.get(_BIND_ADDRESS):
        return chosen
    host, _, port = coordinator.rpartition(":")
    if process_id == 0 and host != "localhost" and not re.fullmatch(r"[0-9.]+|\[.*]", host):
        with contextlib.suppress(OSError):  # JAX reports a name that does not resolve
            addresses = {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
            if all(ipaddress.ip_address(address).is_loopback for address in addresses):
                warnings.warn(
                    f"{host} is a loopback address on this machine, so other hosts cannot join; "
                    f"set {_BIND_ADDRESS}=IP:{port} to one that they can reach",
                    stacklevel=2,
                )
    return coordinator


def _warn_of_idle_gpus() -> None:
    """Under SLURM, JAX gives each task one GPU."""
    names = ("SLURM_GPUS_ON_NODE", "SLURM_NTASKS", "SLURM_NNODES")
    with contextlib.suppress(KeyError, ValueError):
        gpus, tasks, nodes = (int(os.environ[name]) for name in names)
        if gpus * nodes > tasks and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            warnings.warn(
                f"each SLURM task uses one GPU, so {tasks} tasks leave some of a node's {gpus} "
                f"idle; give srun --ntasks-per-node {gpus}",
                stacklevel=2,
            )


def expected_processes() -> int:
    """How many processes `join` has joined. Unlike JAX's count, it starts no backend."""
    return _joined_as[1] if _joined_as else 1


def is_leader() -> bool:
    """Whether this process writes. It starts no backend after `join`."""
    if _joined_as is not None:
        return _joined_as[0] == 0
    return not jax.distributed.is_initialized() or jax.process_index() == 0
