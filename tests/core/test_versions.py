"""The installed JAX sums large batches rightly, and the one that does not is refused."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from packaging.requirements import Requirement

import jaxrl
from tests.runs.support import cli

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

# JAX 0.10.2 gets most of these 1,000 × 64 sums wrong.
MAPPED_SUMS = """
import jax, numpy as np
draws = np.random.default_rng(0).normal(size=(1001, 64, 2)).astype(np.float32)
weights, values = draws[0], draws[1:]
found = jax.jit(jax.vmap(lambda x: 0.5 * (weights * x).sum(-1)))(values)
np.testing.assert_allclose(found, 0.5 * (weights * values).sum(-1), atol=1e-5)
"""


def test_mapped_sums_are_right_with_the_optimisations_that_users_get():
    variables = {name: x for name, x in os.environ.items() if name != "XLA_FLAGS"}
    subprocess.run([sys.executable, "-c", MAPPED_SUMS], env=variables, check=True)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is refused only on a CPU")
def test_the_unsound_version_is_refused_also_inside_a_users_jit(monkeypatch, tmp_path):
    env = jaxrl.envs.make("catch")
    policy = jaxrl.simulation.random_policy(env.action_space)
    monkeypatch.setattr(jax, "__version__", "0.10.2")
    for function in (
        lambda key: jaxrl.evaluate(key, env, policy, 2),
        lambda key: jaxrl.replay.Uniform(4).init(key),
        lambda key: jaxrl.td_loss(jnp.ones(2), 0, 1.0),
    ):
        with pytest.raises(RuntimeError, match=r"JAX 0\.10\.2 .* pip install"):
            jax.jit(function)(jax.random.key(0))
    cli("train", "snake-dqn", "--out", tmp_path / "run").assert_error(1, "0.10.2", "pip install")


@pytest.mark.parametrize(
    ("extra", "package", "refused", "allowed"),
    [
        (None, "jax", "0.10.2", "0.10.1"),
        (None, "jaxlib", "0.10.2", "0.10.1"),
        ("cuda", "nvidia-cudnn-cu12", "9.11.0.98", "9.10.2.21"),  # the last for Volta and Pascal
        ("craftax", "craftax", "1.6.0", "1.6.1"),
    ],
)
def test_the_requirements_exclude_what_cannot_work(extra, package, refused, allowed):
    listed = PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
    [versions] = [x.specifier for x in map(Requirement, listed) if x.name == package]
    assert (refused in versions, allowed in versions) == (False, True)
