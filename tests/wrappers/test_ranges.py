"""Values that reach an option by a draw, or for each instance, and not by its constructor."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import VectorEnv
from jaxrl._checks.refusals import already_accepted
from jaxrl.envs import make
from jaxrl.wrappers import ClipReward, Randomize, StickyActions, TimeLimit
from tests.toys import Counting

POLE = make("cartpole")


@dataclasses.dataclass(frozen=True)
class Band(Counting):
    """Its check compares two options, and takes no arrays."""

    floor: float = 0.0
    ceiling: float = 10.0

    def __post_init__(self):
        super().__post_init__()
        if self.floor >= self.ceiling:
            raise ValueError("floor must be below ceiling")


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (POLE, ("pole_mass",), "low is no value for pole_mass: pole_mass must be greater than 0"),
        (TimeLimit(POLE, 5), ("force", -1, 1), "low is no value for force: force must be"),
        (StickyActions(POLE), ("probability", 0.5, 1.5), "high .*: probability must be less"),
        (ClipReward(POLE), ("low", 0, 2), "high is no value for low: low must be at most high"),
        (Band(), ("floor", 5, 10), "high is no value for floor: floor must be below ceiling"),
        (Randomize(Band(), "floor", 1, 6), ("ceiling", 5, 9), "low .* floor must be below ceiling"),
        (Randomize(POLE, "force"), ("force",), "parameter 'force' is already drawn"),
    ],
)
def test_a_range_that_the_constructor_would_refuse_is_refused(env, arguments, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        Randomize(env, *arguments)


def test_a_stored_run_keeps_such_a_range():
    with already_accepted():
        assert Randomize(POLE, "pole_mass").low == 0


def test_ranges_that_fit_each_other_pass_also_under_jit():
    # The floor's own value, 0, is above these ceilings, but the inner draw replaces it.
    Randomize(Randomize(Band(), "floor", -9, -5), "ceiling", -4, -1)
    jax.jit(lambda low: Randomize(Band(), "floor", low, 5))(1.0)
    jax.jit(lambda env: Randomize(env, "floor", 1, 5))(Band())
    jax.jit(lambda floor: VectorEnv(Band(), 2, parameters={"floor": floor}))(jnp.zeros(2))


def test_the_parameters_of_each_instance_must_suit_the_constructor():
    with pytest.raises(ValueError, match="instance 1: pole_mass must be greater than 0"):
        VectorEnv(TimeLimit(POLE, 5), 2, parameters={"env.pole_mass": jnp.array([1.0, -1.0])})
    floors = np.array([0.0, 20.0, 5.0])
    VectorEnv(Band(), 3, parameters={"floor": floors, "ceiling": floors + 1})
    with pytest.raises(ValueError, match="instance 2: floor must be below ceiling"):
        VectorEnv(Band(), 3, parameters={"floor": floors, "ceiling": [1, 21, 5]})


def test_rewards_cannot_be_clipped_to_infinity():
    ClipReward(POLE, -np.inf, np.inf)
    with pytest.raises(ValueError, match="low must not be inf"):
        ClipReward(POLE, np.inf, np.inf)
