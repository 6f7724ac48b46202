"""Runs on several devices, and in two real processes on 127.0.0.1."""

import json
import signal
import socket
import types

import jax
import pytest

import jaxrl
from jaxrl.runs import cluster, cores, hardware
from tests.runs.support import (
    SAVE_EVERY_ROW,
    STEPS,
    assert_same_run,
    checkpoints,
    cli,
    members,
    rows,
    spawn,
    wait,
    write_config,
)
from tests.toys import Corridor


@pytest.mark.slow
def test_a_checkpoint_from_one_device_resumes_on_two(unfinished, reference):
    ending = cli("resume", unfinished, "--devices", 2)
    assert ending.status == 0
    assert "resuming from step 80" in ending.out
    assert "2 virtual devices" in ending.err  # the warning that the result may differ
    assert [row["step"] for row in rows(unfinished)] == STEPS
    assert rows(unfinished)[:2] == rows(reference)[:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--devices", 5], "devices must be at most the 4"),
        (["--devices", 3], "agent.num_envs must be a multiple of the 3 devices, such as 3 or 6"),
        (["--devices", 2, "--seeds", 3], "such as 2 or 4, got 3; or set devices to 1"),
        (["--devices", "many"], "devices must be an integer or 'all'"),
        (["--process-id", 1], "go together"),
        (["--coordinator", "nowhere", "--num-processes", 2, "--process-id", 0], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:9", "--num-processes", 2, "--process-id", 2], "from 0 to 1"),
    ],
)
def test_impossible_layouts_are_refused(arguments, message, tmp_path):
    config = write_config(tmp_path / "c.toml")
    cli("train", config, "--out", tmp_path / "run", *arguments).assert_error(2, message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("platform", "available", "groups", "wanted"),
    [
        ("cpu", 8, [(1, 1024, 256)], 2),  # more would have too few instances
        ("cpu", 8, [(1, 64, 256)], 1),
        ("cpu", 8, [(1, 128, 384)], 2),  # a large batch keeps them busy too
        ("cpu", 8, [(1, 8192, 420)], 4),  # the sizes must divide
        ("cpu", 8, [(12, 4, 4)], 6),
        ("cpu", 2, [(5, 1024, 256)], 1),
        ("gpu", 8, [(1, 64, 32)], 8),
        ("gpu", 8, [(8, 4, 4), (1, 12, 6)], 2),
    ],
)
def test_auto_takes_as_many_devices_as_help(platform, available, groups, wanted):
    devices = [types.SimpleNamespace(platform=platform)] * available
    agents = [
        [jaxrl.DQN(Corridor(), num_envs=envs, batch_size=batch)] * members
        for members, envs, batch in groups
    ]
    assert hardware.helpful_count(devices, agents) == wanted


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has threads")
@pytest.mark.parametrize(("usable", "is_told"), [(2, False), (16, True)])
def test_a_run_says_when_it_leaves_cores_idle(usable, is_told, unfinished, monkeypatch):
    monkeypatch.setattr(cores, "usable", lambda: usable)
    assert (f"of {usable}; threads={usable}" in cli("resume", unfinished).out) == is_told


def test_the_config_records_the_number_that_auto_chose(tmp_path):
    config, folder = write_config(tmp_path / "c.toml"), tmp_path / "run"
    assert cli("train", config, "--out", folder, "--devices", "auto", "--seeds", 2).status == 0
    assert "\ndevices = 2\n" in (folder / "config.toml").read_text()


@pytest.mark.parametrize(
    ("own", "files", "wanted"),
    [
        ("0::/job", {"job/cpu.max": "max 100000", "cpu.max": "300000 100000"}, 3),
        ("0::/job", {"job/cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "250000"}, 2),
        ("4:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_a_cpu_quota_of_either_version_bounds_the_cores(own, files, wanted, tmp_path, monkeypatch):
    for name, text in (files | {"cpu,cpuacct/job/cpu.cfs_period_us": "100000", "own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "visible", lambda: 64)
    assert cores.usable() == wanted


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the GPU must be missing")
@pytest.mark.parametrize(
    ("cards", "extra"),
    [("580.65.06, 7.5", "cuda13"), ("575.57, 9.0", "cuda"), (r"595.1, 9.0\n595.1, 7.0", "cuda")],
)
def test_a_missing_plugin_is_named_by_the_driver_and_the_cards(cards, extra, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{cards}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ValueError, match=rf'pip install "\.\[{extra}\]"\)'):
        hardware.select_devices("gpu", 1)


def test_a_detected_coordinator_listens_only_where_the_others_look(monkeypatch):
    slurm = {"JOB_ID": 7, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "PROCID": 0, "LOCALID": 0}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", given.update)
    monkeypatch.setattr(cluster, "_joined_as", None)
    cluster.join("auto", None, None)
    assert given["coordinator_bind_address"] == given["coordinator_address"]
    assert given["coordinator_address"].startswith("127.0.0.1:")
    assert (given["num_processes"], given["process_id"], given["local_device_ids"]) == (2, 0, [0])


def in_two_processes(*arguments, mishap=""):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    peers = ["--coordinator", address, "--num-processes", 2, "--process-id"]
    variables = {"JAX_NUM_CPU_DEVICES": "1", "MISHAP": mishap}
    processes = [spawn(*arguments, *peers, index, variables=variables) for index in range(2)]
    try:
        return [wait(process) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2])
def test_two_processes_survive_the_loss_of_one(tmp_path, seeds):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    options = SAVE_EVERY_ROW | {"loggers": ["tests.runs.mishaps:Mishap"], "seeds": seeds}
    config = write_config(tmp_path / "c.toml", options)

    leader, follower = in_two_processes("train", config, "--out", whole)
    assert (leader.status, follower.status) == (0, 0), (leader, follower)
    assert "saved in" in leader.out
    assert "step" not in follower.out
    [launch] = json.loads((whole / "run.json").read_text())["launches"]
    assert launch["hardware"]["device"].endswith("in 2 processes")

    leader, follower = in_two_processes("train", config, "--out", broken, mishap="kill 120")
    assert leader.status == -signal.SIGKILL
    assert follower.status != 0
    assert checkpoints(broken) == {"40", "80"}

    leader, follower = in_two_processes("resume", broken)
    assert (leader.status, follower.status) == (0, 0), (leader, follower)
    assert "resuming from step 80" in leader.out
    assert_same_run(broken, whole)

    # What two devices trained, one evaluates alike.
    evaluated = cli("eval", whole, "--episodes", 8)
    assert f"{members(whole)[0]['eval_return_mean']:.2f}" in evaluated.out
