"""Sizes past all use are refused before they cost time or memory, by every command."""

import pytest

from jaxrl.runs.config.parts import build_agent
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from tests.runs.support import TINY, cli, compilations, edit, write_config


def stacks(*sizes):
    return [{"name": "frame-stack", "num_frames": size} for size in sizes]


PPO = {"agent.name": "ppo", "agent.rollout_steps": 1024}


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        ({"env.wrappers": stacks(1e9)}, "num_frames"),
        ({"env.wrappers": stacks(32, 32)}, "at most 256, got 1,024"),
        ({"env.wrappers": stacks(*[1] * 30)}, "num_frames"),
        ({"env.wrappers": ["clip-reward"] * 2000}, "env.wrappers must be at most 32, got 2,000"),
        ({"network.hidden": [2] * 100_000}, "network.hidden"),
        ({"agent.gradient_steps": 1e9}, "agent.gradient_steps"),
        (
            {"agent.gradient_steps": 1e5, "agent.batch_size": 1e5, "agent.capacity": 1e6},
            "gradient_steps × batch_size",
        ),
        (
            {"env.name": "snake", "env.rows": 100, "env.columns": 100, "env.num_foods": 5000},
            "foods",
        ),
        (PPO | {"agent.epochs": 1e5}, "agent.epochs"),
        (PPO | {"agent.num_envs": 2**20, "agent.batch_size": 2e9}, "batch_size must divide"),
    ],
)
def test_a_config_is_refused_by_name(overrides, phrase, tmp_path):
    config = write_config(tmp_path / "c.toml", overrides)
    cli("train", config, "--out", tmp_path / "run").assert_error(2, phrase)
    assert not (tmp_path / "run").exists()


def test_a_product_too_large_for_memory_is_refused_before_it_is_compiled(tmp_path):
    sizes = {"agent.batch_size": 1e7, "agent.capacity": 1e7, "network.hidden": [1e6]}
    config = write_config(tmp_path / "c.toml", sizes)
    with compilations() as compiled:
        cli("train", config, "--out", tmp_path / "run").assert_error(2, "training 40.0 TB")
    assert not any("advance" in str(event) for event in compiled)


@pytest.mark.slow
def test_a_sweep_of_too_many_shapes_is_refused():
    with pytest.raises(ValueError, match=r"sweep: the shapes.* at most 1,024"):
        resolve(apply_overrides(TINY, {"sweep.network.hidden": list(range(2, 5000))}))


@pytest.mark.parametrize("command", ["check-env", "play"])
def test_an_environment_alone_is_refused(command):
    stacked = 'wrappers=[{name = "frame-stack", num_frames = 1e9}]'
    cli(command, "snake", "--set", stacked).assert_error(2, "num_frames", "at most 256")


@pytest.mark.parametrize("command", ["eval", "render", "export"])
@pytest.mark.parametrize(
    ("hidden", "phrase"), [([2] * 100_000, "network.hidden"), ([10**6, 10**6], "cannot load")]
)
def test_a_saved_policy_is_refused(command, hidden, phrase, finished):
    edit(finished / "policy" / "member-0.toml", "hidden = []", f"hidden = {hidden}")
    cli(command, finished).assert_error(2, phrase)


def test_the_limit_itself_is_allowed_and_a_stored_run_may_be_past_it():
    def tables(layers):
        return apply_overrides(TINY, {"network.hidden": [2] * layers})

    assert len(build_agent(tables(128))[0].torso.hidden) == 128
    with pytest.raises(ValueError, match="at most 128, got 129"):
        resolve(tables(129))
    assert len(resolve(tables(129), defaults=2)[1][0].agent.torso.hidden) == 129
