"""Devices that are only described: a program can be compiled for them, and not run."""

import functools
from typing import Any

from jax.experimental import topologies

from jaxrl.inspection.targets import TARGETS
from jaxrl.runs.errors import InputError

# XLA's GpuTargetConfigProto for the SXM card with 80 GB.
_H100 = f"""
platform_name: "CUDA"
device_description_str: "{TARGETS["gpu"].model}"
dnn_version_info {{ major: 9 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  clock_rate_ghz: 1.98
  core_count: 132
  fpus_per_core: 128
  device_memory_size: {TARGETS["gpu"].memory}
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  threads_per_warp: 32
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}}
"""


@functools.cache
def described_devices(target: str, count: int = 1) -> list[Any]:
    """`count` devices of one host. The process must have begun with `compiler_variables`."""
    most = TARGETS[target].max_devices
    if count > most:
        raise InputError(f"devices must be at most {most} to inspect for a {target}, got {count}")
    if target == "tpu":
        return topologies.get_topology_desc("v5e:2x2", "tpu").devices[:count]
    options = {"target_config": _H100, "topology": f"1x1x{count}"}
    return topologies.get_topology_desc("h100", "cuda", **options).devices
