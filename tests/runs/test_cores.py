"""One seed gives the same bits on any number of cores, with the optimisations that users get."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from jaxrl.runs.config.sources import read_toml
from tests.runs.support import assert_same_run, spawn, wait, write_config

CORES = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else []
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores to choose from")

# Large enough for XLA to split its sums, and for the BLAS to split an orthogonal start.
LARGE = {
    "total_steps": 4096,
    "log_every": 2048,
    "checkpoint_seconds": 0,
    "devices": "auto",
    "loggers": ["tests.runs.mishaps:Mishap"],
    "env": {"name": "cartpole"},
    "agent": {"name": "pqn", "num_envs": 512, "rollout_steps": 4, "batch_size": 2048, "epochs": 1},
    "network": {"hidden": [256, 256], "orthogonal": True, "layer_norm": False},
}


@pytest.fixture
def as_a_user(monkeypatch):
    for name in ("XLA_FLAGS", "PJRT_NPROC", "JAX_NUM_CPU_DEVICES"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def on(cores, *arguments, mishap=""):
    def pin():
        os.sched_setaffinity(0, CORES[:cores])

    return wait(spawn(*arguments, variables={"MISHAP": mishap}, preexec_fn=pin))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_run_killed_on_one_core_and_resumed_on_two_is_the_run_on_two(as_a_user, tmp_path):
    config, whole, broken = write_config(tmp_path / "c.toml", LARGE), tmp_path / "a", tmp_path / "b"
    assert on(2, "train", config, "--out", whole).status == 0
    assert on(1, "train", config, "--out", broken, mishap="kill 4096").status == -signal.SIGKILL
    resumed = on(2, "resume", broken)
    assert (resumed.status, resumed.err) == (0, "")
    assert_same_run(broken, whole)
    assert read_toml(broken / "config.toml").items() >= {"devices": 2, "threads": 2}.items()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")
def test_loops_that_xla_would_cut_by_the_cores_give_one_digest(as_a_user, tmp_path):
    settings = "total_steps=20000", "eval_every=0", "eval_episodes=2", "pictures=false"
    settings += ("devices=1",)  # on several, the loops are too short to be cut
    # The cache does not know the cores, and would give the second run the first one's program.
    command = "train", "snake-ppo", "--no-cache", *(f"--set={x}" for x in settings)
    for cores in (1, 2):
        assert on(cores, *command, "--out", tmp_path / str(cores)).status == 0
    assert_same_run(tmp_path / "1", tmp_path / "2")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_a_run_records_the_threads_of_a_jax_that_had_started(as_a_user, tmp_path):
    config = write_config(tmp_path / "c.toml", LARGE | {"loggers": [], "total_steps": 2048})
    script = "import sys, jax, jaxrl; jax.devices(); jaxrl.run(*sys.argv[1:])"
    pinned = "taskset", "-c", str(CORES[0]), sys.executable, "-c", script
    subprocess.run([*pinned, config, tmp_path / "run"], check=True)
    assert read_toml(tmp_path / "run/config.toml").items() >= {"devices": 1, "threads": 1}.items()
    ending = wait(spawn("reproduce", tmp_path / "run"))
    assert (ending.status, "changed" in ending.out) == (0, False)
