"""An environment that fails is named, and costs no checkpoint and leaves no process."""

import multiprocessing
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
import psutil
import pytest
import tomli_w

import jaxrl
from jaxrl._checks.failures import EnvError
from tests.host import games
from tests.host.support import PPO, config
from tests.runs.support import ROOT, assert_same_run, checkpoints, cli, spawn, wait

CAUSES = {
    "raise": r"raised KeyError: 'the wheel came off'",
    "hang": "hung: it gave no answer within the seconds of step_timeout",
    "nan": "gave an observation with nan in it",
    "shape": r"gave an observation of shape \(1,\), where \(2,\) is declared",
    "reward": "gave a reward of .*inf",
    "old": "must return observation, reward, terminated, truncated and info",
    "exit": "raised SystemExit",
    "crash": "crashed: its process ended with status 9",
}


def fail_in_the_last(env, armed, count=3):
    """Only the last instance has taken enough steps to fail."""
    with env.open_instances(range(count)) as instances:
        instances.reset(range(count))
        for step in range(2):
            if step:
                armed.touch()
            instances.step(np.ones(count, np.int32))


def faulty(fault, armed):
    """A maker of instances, of which the one that is made with the seed 2 fails."""

    class Third(games.Faulty):
        def __init__(self):
            is_third = np.random.random() == np.random.Generator(np.random.MT19937(2)).random()
            super().__init__(fault, after=2 if is_third else 0, armed=str(armed))

    return Third


@pytest.mark.parametrize(
    ("fault", "subprocesses"),
    [
        *((fault, False) for fault in CAUSES if fault != "crash"),
        *(pytest.param(x, True, marks=pytest.mark.slow) for x in ("raise", "hang", "crash")),
    ],
)
def test_the_error_names_the_instance_and_the_cause(fault, subprocesses, tmp_path):
    make = faulty(fault, tmp_path / "armed")
    env = jaxrl.from_gymnasium(make, subprocesses=subprocesses, step_timeout=0.5)
    with pytest.raises(EnvError, match=f"^instance 2 of Third {CAUSES[fault]}"):
        fail_in_the_last(env, tmp_path / "armed")
    assert not multiprocessing.active_children()
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL


@pytest.mark.parametrize("fault", ["raise", "hang", "nan", "reward"])
def test_likewise_in_a_users_vector_environment(fault, tmp_path):
    makers = [games.Walk, games.Walk, lambda: games.Faulty(fault, 2, str(tmp_path / "armed"))]
    env = jaxrl.from_gymnasium(gymnasium.vector.SyncVectorEnv(makers), step_timeout=0.5)
    with pytest.raises(EnvError, match=f"^instance 2 of SyncVectorEnv {CAUSES[fault]}"):
        fail_in_the_last(env, tmp_path / "armed")


@pytest.mark.slow
@pytest.mark.parametrize("subprocesses", [False, True])
def test_a_job_that_was_suspended_has_not_hung(subprocesses):
    code = f"""
import os, subprocess, time, numpy, jaxrl
from tests.host.games import Walk
run = os.getpid()
class Suspends(Walk):
    def step(self, action):
        subprocess.run(f"kill -STOP {{run}}; sleep 2.5; kill -CONT {{run}}", shell=True)
        time.sleep(0.1)
        return super().step(action)
env = jaxrl.from_gymnasium(Suspends, subprocesses={subprocesses}, step_timeout=2)
with env.open_instances([0]) as instances:
    instances.reset([0])
    instances.step(numpy.ones(1, int))
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_run_keeps_its_checkpoint_and_goes_on_from_there(tmp_path):
    armed, folder = tmp_path / "armed", tmp_path / "run"
    raw = config("Faulty", env__after=50, env__armed=str(armed))
    jaxrl.run(raw, tmp_path / "whole")
    armed.touch()
    (tmp_path / "run.toml").write_text(tomli_w.dumps(raw))
    cli("train", tmp_path / "run.toml", "--out", folder).assert_error(
        1, "instance 0 of", "wheel came off' (in games.py, line", f"is {folder}/checkpoints/80"
    )
    jaxrl.resume(folder)
    assert_same_run(folder, tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_a_member_that_diverges_sends_legal_actions_and_spares_the_others(continuous, tmp_path):
    raw = config(env__masked=not continuous, env__continuous=continuous)
    raw["agent"] = PPO
    raw["sweep"] = {"agent.reward_scale": [1.0, 1e38]}
    with pytest.warns(UserWarning, match="member 1 .* diverged"):
        sound, diverged = jaxrl.run(raw, tmp_path)["members"]
    assert sound["state_digest"]
    assert "diverged" in diverged["error"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_worker(number, tmp_path):
    """A terminal sends Ctrl-C to the workers too, and the run must still save."""
    raw = config(env__subprocesses=True, total_steps=10**7, checkpoint_seconds=1000)
    (tmp_path / "run.toml").write_text(tomli_w.dumps(raw))
    process = spawn("train", tmp_path / "run.toml", "--out", tmp_path / "run")
    log = tmp_path / "run" / "metrics.jsonl"
    while process.poll() is None and not (log.exists() and log.stat().st_size):
        time.sleep(0.1)
    children = psutil.Process(process.pid).children()
    assert len(children) >= 2
    for target in [*children, process] if number == signal.SIGINT else [process]:
        target.send_signal(number)
    wait(process)
    _, alive = psutil.wait_procs(children, timeout=3)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert bool(checkpoints(tmp_path / "run")) == (number == signal.SIGINT)
