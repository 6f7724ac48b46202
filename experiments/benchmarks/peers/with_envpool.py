"""EnvPool's classic control tasks, in C++ threads on the CPU."""

import os
from typing import Literal

import envpool
import numpy as np

from experiments.benchmarks.worker import Work

_IDS = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1"}


def steps(
    name: Literal["cartpole", "acrobot"],
    num_envs: int = 4096,
    length: int = 50,
    batches: int = 1,
    num_threads: int | None = None,
) -> Work:
    """Random play, with `length` steps an instance in a round.

    On one core, the two modes and the XLA interface are within noise of each other.

    Args:
        batches: 1 is the synchronous mode. More is the asynchronous one, which hands over this
            share of the instances while the threads step the others.
        num_threads: By default one for each core that this process may use.
    """
    size = num_envs // batches
    envs = envpool.make_gymnasium(
        _IDS[name], num_envs=num_envs, batch_size=size, num_threads=num_threads or _cores()
    )
    shape = (length * batches, size)
    actions = np.random.default_rng(1).integers(envs.action_space.n, size=shape, dtype=np.int32)
    envs.async_reset()
    ids = envs.recv()[-1]["env_id"]

    def run() -> None:
        nonlocal ids
        for row in actions:
            envs.send(row, ids)
            ids = envs.recv()[-1]["env_id"]

    return Work(run, actions.size)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
