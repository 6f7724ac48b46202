"""Every way in which a cluster ends a job saves first where it can, and ends the process."""

import os
import signal
import socket
import subprocess
import sys

import jax
import pytest

import jaxrl
from jaxrl.runs import cluster, signals
from jaxrl.runs.errors import Interrupted
from tests.runs.support import (
    ROOT,
    TINY,
    At,
    assert_same_run,
    checkpoints,
    cli,
    spawn,
    write_config,
)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_saves(name, tmp_path):
    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(Interrupted) as stop:
            jaxrl.run(TINY, tmp_path, loggers=[At(80, lambda: signal.raise_signal(number))])
    finally:
        signal.signal(number, before)
    assert (stop.value.signal_number, checkpoints(tmp_path)) == (number, {"80"})


def test_under_nohup_a_hangup_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with signals.stop_requests(lambda: None) as stops:
        signal.raise_signal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, before)
    assert stops.signal_number == 0


STUCK = """
import ctypes, os, signal, threading, time
from jaxrl.runs import signals
signals.PATIENCE_SECONDS, signals._EXIT_SECONDS = 0.1, 0.3
with signals.stop_requests(lambda: None) as stops:
    save = threading.Timer(1.5, lambda: print("saved", flush=True))
    stops.is_saving = save.is_alive
    save.start()
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGTERM)).start()
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):  # a deadlock outside Python, as in XLA
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="a zeroed mutex is valid only there")
def test_a_signal_that_cannot_be_served_ends_the_process_once_a_save_is_whole():
    ended = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, timeout=60, cwd=ROOT)
    assert (ended.returncode, ended.stdout) == (143, b"saved\n")


@pytest.mark.slow
def test_a_closed_pipe_costs_nothing(tmp_path, reference):
    reader, writer = os.pipe()
    os.close(reader)
    config, run = write_config(tmp_path / "c.toml"), tmp_path / "run"
    process = spawn("train", config, "--out", run, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(300) == 0
    assert_same_run(run, reference)


def test_a_logger_that_fails_costs_no_work_and_no_result(tmp_path):
    with pytest.raises(ZeroDivisionError):
        jaxrl.run(TINY, tmp_path, loggers=[At(80, lambda: 1 / 0)])
    assert checkpoints(tmp_path) == {"80"}

    closing = type("Closing", (jaxrl.Logger,), {"close": lambda self: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        jaxrl.resume(tmp_path, loggers=[closing()])
    assert (tmp_path / "result.json").exists()


@pytest.fixture
def joined(monkeypatch):
    """What would be given to `jax.distributed.initialize`, which is not called."""
    options = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: options.update(given))
    monkeypatch.setattr(cluster, "_joined_as", None)
    return options


def test_a_coordinator_that_would_listen_on_loopback_is_named(joined, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", ("127.0.1.1", 0))])
    with pytest.warns(UserWarning, match="node0 is a loopback .* JAX_COORDINATOR_BIND_ADDRESS"):
        cluster.join("node0:7878", 2, 0)
    assert joined["coordinator_bind_address"] == "node0:7878"
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "192.0.2.1:7878")
    cluster.join("node0:7878", 2, 0)
    assert joined["coordinator_bind_address"] == "192.0.2.1:7878"


@pytest.mark.parametrize(("tasks", "warns"), [("2", True), ("16", False)])
def test_slurm_tasks_that_leave_gpus_idle_are_named(joined, monkeypatch, recwarn, tasks, warns):
    job = {"JOB_ID": "7", "STEP_NODELIST": "127.0.0.1", "PROCID": "0", "LOCALID": "0"}
    for name, value in (job | {"GPUS_ON_NODE": "8", "NNODES": "2", "NTASKS": tasks}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    cluster.join("auto", None, None)
    assert any("--ntasks-per-node 8" in str(x.message) for x in recwarn) == warns


def test_a_files_cpu_platform_keeps_other_backends_from_starting(tmp_path, monkeypatch):
    settings, update = [], jax.config.update
    monkeypatch.setattr(jax.config, "update", lambda *x: settings.append(x) or update(*x))
    config, run = write_config(tmp_path / "c.toml", {"platform": "cpu"}), tmp_path / "run"
    for command in (["train", config, "--out", run], ["resume", run], ["reproduce", run]):
        settings.clear()
        assert cli(*command).status == 0
        assert ("jax_platforms", "cpu") in settings


def test_a_signal_in_the_last_chunk_leaves_the_result_and_still_stops_the_caller(tmp_path):
    with pytest.raises(Interrupted):
        jaxrl.run(TINY, tmp_path, loggers=[At(160, lambda: signal.raise_signal(signal.SIGTERM))])
    assert (tmp_path / "result.json").exists()


def test_a_config_can_come_through_a_pipe(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, write_config(tmp_path / "c.toml").read_bytes())
    os.close(writer)
    assert cli("train", f"/dev/fd/{reader}", "--out", tmp_path / "run").status == 0
    os.close(reader)
