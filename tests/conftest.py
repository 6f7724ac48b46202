"""Settings for the whole suite, which its subprocesses inherit."""

import importlib.metadata
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

from jaxrl.cli.streams import hide_false_alarms

hide_false_alarms()  # as a command does
# Compiling, not running, is what takes the time at these sizes.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # newer ones die on this flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["PJRT_NPROC"] = "4"  # on any machine
_home = tempfile.TemporaryDirectory(prefix="jaxrl-test-home-")
os.environ.setdefault("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib"))
os.environ["HOME"] = _home.name  # where runs note which modules are their user's own
if os.environ.setdefault("JAX_PLATFORMS", "cpu") != "cpu":
    # By default an accelerator rounds the factors of a float32 product, to 11 bits or fewer, and
    # the tolerances are for all 24. A CPU keeps JAX's default, so its tests see what users get.
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    # Otherwise the first process takes most of a card, which workers and subprocesses share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxrl-test-cache-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
# The trackers' clients are to reach nothing outside this machine.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _room_for_programs():
    """Each compiled kernel maps memory, and XLA crashes at Linux's limit of 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        from jaxrl.runs.trainers import forget_programs  # JAX reads the settings above on import

        forget_programs()
