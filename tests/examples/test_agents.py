import jax
import numpy as np
import pytest

import jaxrl
from examples.munchausen_dqn import MunchausenDQN
from examples.quantile_dqn import QuantileDQN
from examples.td3 import TD3
from tests.runs.support import ROOT, assert_same_run, cli, crash_at
from tests.toys import Corridor

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("cls", "options"), [(MunchausenDQN, {"target_interval": 40}), (QuantileDQN, {})]
)
def test_an_example_agent_keeps_the_contract(cls, options):
    sizes = {"num_envs": 8, "capacity": 512, "batch_size": 32, "learning_starts": 16}
    agent = cls(Corridor(), jaxrl.networks.MLP(()), learning_rate=0.01, **sizes, **options)
    jaxrl.check_agent(agent, learning_steps=20_000)


def test_td3_is_short_and_keeps_the_contract():
    assert sum(map(bool, (ROOT / "examples" / "td3.py").read_text().splitlines())) <= 70
    sizes = {"num_envs": 8, "capacity": 512, "batch_size": 32, "learning_starts": 256}
    agent = TD3(jaxrl.envs.make("pendulum"), jaxrl.networks.MLP(()), gradient_steps=2, **sizes)
    jaxrl.check_agent(agent, learning_steps=20_000)


def test_td3_named_in_a_config_gets_seeds_devices_exact_resume_and_export(tmp_path):
    config = ROOT / "examples" / "td3.toml"
    small = {"total_steps": 640, "log_every": 160, "eval_episodes": 2, "pictures": False}
    small |= {"agent.learning_starts": 64, "agent.capacity": 512, "network.hidden": [4]}
    small |= {"seeds": 2, "devices": 2, "chunk_steps": 160, "checkpoint_seconds": 0}
    jaxrl.run(config, tmp_path / "whole", overrides=small)
    with pytest.raises(SystemExit):
        jaxrl.run(config, tmp_path / "broken", overrides=small, loggers=[crash_at(480)])
    jaxrl.resume(tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")

    assert cli("export", tmp_path / "broken").status == 0
    exported = jax.export.deserialize(
        bytearray((tmp_path / "broken/policy.jaxexport").read_bytes())
    )
    seen = np.float32([[0.6, 0.8, -2.0]])
    _, action, _ = jaxrl.load_policy(tmp_path / "whole")(jax.random.key(0), None, seen[0])
    np.testing.assert_allclose(exported.call(seen)[0], action, rtol=1e-5)
