"""The compiled parts of a run on a host environment, for an accelerator."""

import pytest

import jaxrl
from jaxrl.inspection.programs import measure
from jaxrl.inspection.topology import described_devices
from jaxrl.runs import backend
from jaxrl.training.host_population import HostPopulation
from tests.compilers.support import faults
from tests.host import games
from tests.host.support import stacked_film

AGENTS = {
    "dqn-frames": lambda: jaxrl.DQN(
        stacked_film(), num_envs=128, capacity=2**18, train_frequency=2
    ),
    "ppo": lambda: jaxrl.PPO(games.Walk(masked=True), num_envs=128, batch_size=2048, epochs=1),
    "sac": lambda: jaxrl.SAC(games.Walk(continuous=True), num_envs=128, capacity=2**16),
}


@pytest.mark.parametrize("name", AGENTS)
def test_no_part_has_a_serial_loop_or_copies_replay(target, name):
    population = HostPopulation([AGENTS[name]()], [(0, 0)], 1000, backend.compiler_options())
    for part, program in population.host.programs.items():
        lowered = program.lower(described_devices(target)[0])
        report = measure(part, lowered, population.shapes.state, devices=1, steps=1, loops=False)
        print(f"{name}, {part}: {report.census.launches} launches")
        assert faults(report) == [], part
        assert report.temporary_bytes < report.replay_bytes or name != "dqn-frames"
