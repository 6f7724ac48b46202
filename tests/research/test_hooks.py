import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import Update, masked_mean, per_env, record
from tests.agents.problems import LINEAR, Treadmill, small, with_a_dial
from tests.toys import Counting

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bonus:
    bonus: float = 1.0

    def learning_reward(self, state, step):
        return super().learning_reward(state, step) + self.bonus


@dataclasses.dataclass(frozen=True, kw_only=True)
class Doubling:
    def learning_reward(self, state, step):
        return 2 * super().learning_reward(state, step)


def with_hooks(agent, *mixins):
    cls = dataclasses.dataclass(frozen=True, kw_only=True)(
        type("Hooked", (*mixins, type(agent)), {})
    )
    return cls(**vars(agent))


@pytest.mark.parametrize(
    "name", ["dqn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("ppo", "sac"))]
)
def test_hooks_compose_and_learn_as_on_a_task_that_pays_so_and_the_log_has_the_tasks_return(name):
    options = {} if name == "ppo" else {"n_step": 3}
    dial = with_a_dial if name == "sac" else lambda env: env
    hooked = with_hooks(small(name, dial(Treadmill(1.0)), **options), Doubling, Bonus)
    state, metrics = jaxrl.train(KEY, hooked, 128, 1)
    wanted, _ = jaxrl.train(KEY, small(name, dial(Treadmill(4.0)), **options), 128, 1)
    for ours, theirs in zip(*(jax.tree.leaves(x.params) for x in (state, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert metrics["episode_return"].tolist() == [5]
    assert "bonus (default 1.0)" in type(hooked).__doc__
    assert "gamma (default" in type(hooked).__doc__


@record
class Tallies:
    total: jax.Array
    own: jax.Array = per_env()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe(jaxrl.OffPolicy):
    """It pays each successor's count, and reports by start what replay gives."""

    def networks(self):
        return {"x": 0.0}

    def updates(self):
        return [Update("x", self.loss)]

    def act(self, weights, key, carry, observation, mask):
        return carry, jnp.int32(0), None

    def explore(self, state, key, carry, view):
        return carry, jnp.int32(0), None

    def learning_reward(self, state, step):
        return step.next_observation[0]

    def init_auxiliary(self, key):
        return {"tallies": Tallies(jnp.float32(0), jnp.zeros(self.num_envs, jnp.int32))}

    def learn_auxiliary(self, key, state, steps):
        old, mean = state.auxiliary["tallies"], masked_mean(steps.reward, steps.valid)
        return {"tallies": Tallies(old.total + mean, old.own + steps.env_id)}, {"paid": mean}

    def loss(self, params, state, batch):
        left = self.replay.steps_left(state, batch, 5)
        last = self.replay.ahead(state, batch, left - 1).next_observation[:, 0]
        most = {
            f"{name}_{start}": jnp.where(batch.observation[:, 0] == start, values, 0).max()
            for name, values in (("reward", batch.reward), ("left", left), ("last", last))
            for start in range(3)
        }
        return params["x"], most


def test_hooks_see_true_successors_of_each_step_and_their_state_is_shared_out():
    sizes = {"num_envs": 4, "capacity": 96, "batch_size": 96, "gradient_steps": 1}
    agent = Probe(
        Counting(truncates=False), LINEAR, n_step=2, gamma=0.5, learning_starts=44, **sizes
    )
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("envs",))
    state, metrics = jaxrl.train(KEY, agent, 48, 1, mesh=mesh)

    def by_start(name):
        return [metrics[f"{name}_{start}"].item() for start in range(3)]

    assert by_start("reward") == [1 + 0.5 * 2, 2 + 0.5 * 3, 3]
    assert by_start("left") == [3, 2, 1]
    assert by_start("last") == [3, 3, 3]
    tallies = state.auxiliary["tallies"]
    assert (tallies.total, metrics["paid"].item()) == (12, 1)
    assert tallies.own.tolist() == [0, 12, 24, 36]
    assert len(tallies.own.addressable_shards[0].data) == 2


def test_what_cannot_work_with_another_reward_is_refused():
    class Wide:
        def learning_reward(self, state, step):
            return step.reward[None]

    with pytest.raises(ValueError, match=r"learning_reward must have shape \(\)"):
        jaxrl.train(KEY, with_hooks(small("ppo", Counting()), Wide), 32)
    with pytest.raises(ValueError, match="game of turns"):
        with_hooks(jaxrl.SelfPlay(jaxrl.envs.make("connect-four")), Bonus)
    with pytest.raises(ValueError, match="search needs values of the task's rewards"):
        with_hooks(small("dqn", Counting()), Bonus).value_meaning  # noqa: B018


def test_hooks_behind_the_agent_are_refused():
    backwards = type("Backwards", (jaxrl.DQN, Doubling), {})
    with pytest.raises(ValueError, match=r"Doubling.learning_reward would never run; write Doub"):
        backwards(Treadmill())
