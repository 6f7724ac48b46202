"""What each stage runs, at which sizes, and for how long."""

import dataclasses
import os
import tomllib
from typing import Any

from experiments.benchmarks.race import ROOT
from experiments.checkup.stages import Job
from experiments.checkup.summary import AIM_RETURN

PRESET = "snake-dqn-gpu"

GPU_SECONDS = 465  # which leave some of eight minutes for ending the last jobs
CPU_SECONDS = 2400
SETUP_SECONDS = 60
_GPU_CELL_SECONDS = 20  # for the timed runs of one cell of the grid
WEIGHTS = {"training": 22, "kernels": 11, "steps": 9, "grid": 20, "determinism": 16, "tests": 22}
"""The stages in their order. Each may take its weight's share of the time that is left."""

# The tests of products, sums, rounding and scratch memory. Those for two devices skip on one card.
_GPU_TESTS = (
    "tests/networks",
    "tests/agents",
    "--ignore=tests/agents/test_settings.py",  # it compiles an agent for every setting
    "tests/training/test_train.py",
    "tests/training/test_speed.py",
    "tests/replay",
    "tests/core",
    "tests/envs/test_snake.py",
    "tests/envs/test_control.py",
    "tests/simulation/test_streams.py",
    "tests/test_losses.py",
    "tests/test_returns.py",
)
_CPU_TESTS = ("tests/networks",)

_CPU_CHANGES = {
    "num_envs": 64,
    "batch_size": 32,
    "capacity": 8192,
    "learning_starts": 256,
    "target_interval": 1024,
}
_CPU_STEPS, _CPU_RETURN = 32_768, 15

_SHAPES = ((2, 1), (4, 4), (4, 2), (1, 0.5), (0.5, 0.5))  # factors of the instances and the batch
_PRECISIONS = ("float32", "bfloat16", "highest")
# A loop can enter a command buffer only with everything in it, branches included.
_LOOPS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"
_FLAGS = {
    "no command buffers": "--xla_gpu_enable_command_buffer=",
    "loops in command buffers": _LOOPS,
    "loops in command buffers, unrolled": f"{_LOOPS} --xla_gpu_command_buffer_unroll_loops=true",
    "loops in command buffers of any size": f"{_LOOPS} --xla_gpu_graph_min_graph_size=1",
}


class Plan:
    """Has a method for each stage, which returns its jobs. Without a GPU they are few and small."""

    def __init__(self, on_gpu: bool, cores: int, has_xdist: bool) -> None:
        self._on_gpu = on_gpu
        self.seconds = GPU_SECONDS if on_gpu else CPU_SECONDS
        self.at_once = max(cores * 3 // 4, 1) if on_gpu else 1
        self._workers = self.at_once if has_xdist else 1
        preset = tomllib.loads((ROOT / f"experiments/presets/{PRESET}.toml").read_text("utf-8"))
        self._changes = {} if on_gpu else _CPU_CHANGES
        self.agent = {"precision": "float32"} | preset["agent"] | self._changes
        self.total_steps = preset["total_steps"] if on_gpu else _CPU_STEPS

    def training(self) -> list[Job]:
        shares = (1 / 16, 1 / 8, 3 / 16, 1 / 4, 1 / 2, 1)
        whole = self._run(self.total_steps)
        faster = whole | {"overrides": whole["overrides"] | {"deterministic": False}}
        return [
            self._job("whole run", "whole_run:measure", whole),
            self._job("not deterministic", "whole_run:measure", faster),
            self._job("ladder", "ladder:measure", self._ladder({}, shares, [0, 1, 2])),
        ]

    def kernels(self) -> list[Job]:
        options = {"preset": PRESET, "changes": self._changes, "iterations": 50}
        return [self._job("profile", "rates:profile", options, patience=0.95)]

    def steps(self) -> list[Job]:
        blind, seeing, in_a_round = (
            ([2**16, 2**20, 2**22], 2**18, 2**27) if self._on_gpu else ([2**12], 2**10, 2**17)
        )
        rows: list[tuple[str, int, dict[str, Any]]] = [
            *(("no observations", size, {"observes": False}) for size in blind),
            ("planes", seeing, {"observes": True}),
            ("egocentric", seeing, {"observes": True, "observation": "egocentric"}),
        ]
        return [
            self._job(
                f"{name}, {size:,} instances",
                "rates:steps",
                {"num_envs": size, "length": in_a_round // size, **options},
            )
            for name, size, options in rows
        ]

    def grid(self) -> list[Job]:
        def cell(name: str, changes: dict[str, Any], flags: str = "") -> Job:
            # Not the seeds that judge the preset, whose settings may be chosen from this grid.
            options = self._ladder(changes, (1 / 8, 1 / 4, 1 / 2), [100])
            limit = _GPU_CELL_SECONDS if self._on_gpu else self.seconds
            return self._job(
                name, "ladder:measure", options, flags, may_fail=True, longest_turn=limit
            )

        # Compiled among the other cells, the preset is the fair one to compare them with.
        jobs = [dataclasses.replace(cell("unchanged", {}), may_fail=False)]
        for instances, batch in _SHAPES if self._on_gpu else _SHAPES[:1]:
            num_envs = int(instances * self.agent["num_envs"])
            batch_size = int(batch * self.agent["batch_size"])
            name = f"{num_envs:,} instances, batch {batch_size:,}"
            jobs.append(cell(name, {"num_envs": num_envs, "batch_size": batch_size}))
        jobs += [cell(x, {"precision": x}) for x in _PRECISIONS if x != self.agent["precision"]]
        # The flags do nothing on a CPU, but XLA refuses one that it does not know.
        flags = _FLAGS if self._on_gpu else {"every GPU flag": " ".join(_FLAGS.values())}
        return jobs + [cell(name, {}, value) for name, value in flags.items()]

    def determinism(self) -> list[Job]:
        # A smaller replay wraps in this short run, and is saved sooner.
        options = self._run(self.total_steps // 10, capacity=self.agent["capacity"] // 8)
        return [
            self._job(name, "digests:train", options | {"stops": name == "resumed"}, patience=0.95)
            for name in ("first", "second", "resumed")
        ]

    def tests(self) -> list[Job]:
        options = {"tests": _GPU_TESTS if self._on_gpu else _CPU_TESTS, "workers": self._workers}
        return [self._job("pytest", "suite:run", options, patience=1, log="tests.log")]

    def _run(self, total_steps: int, **changes: Any) -> dict[str, Any]:
        agent = {f"agent.{key}": value for key, value in (self._changes | changes).items()}
        overrides = {"total_steps": total_steps, "devices": 1, "pictures": False, **agent}
        return {"preset": PRESET, "overrides": overrides}

    def _ladder(
        self, changes: dict[str, Any], shares: tuple[float, ...], seeds: list[int]
    ) -> dict[str, Any]:
        """Its rungs are these `shares` of the preset's length."""
        return {
            "preset": PRESET,
            "changes": self._changes | changes,
            "rungs": [round(share * self.total_steps) for share in shares],
            "seeds": seeds,
            "goal": AIM_RETURN if self._on_gpu else _CPU_RETURN,
        }

    def _job(
        self, name: str, target: str, options: dict[str, Any], flags: str = "", **others: Any
    ) -> Job:
        environment = {
            # Named, a platform that fails to start is an error, and not a reason to use the CPU.
            "JAX_PLATFORMS": "cuda,cpu" if self._on_gpu else "cpu",
            "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip(),
        }
        return Job(name, f"{__package__}.{target}", options, environment, **others)
