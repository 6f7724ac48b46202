"""Behaviour cloning: a student learns a teacher's actions from recorded play alone.

python -m examples.behaviour_cloning
"""

import dataclasses

import flax.linen as nn
import jax

import jaxrl
from jaxrl.agents import Update, Weights
from jaxrl.networks import Categorical, WithHead


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cloning(jaxrl.OffPolicy):
    """In a config, it takes its data from `replay_from`."""

    offline: bool = jaxrl.static(True)
    learning_rate_decay: float = 1.0

    def networks(self):
        return WithHead(self.torso, nn.Dense(self.num_actions))

    def updates(self):
        return [Update(None, self.loss)]

    def distribution(self, weights, observation, mask):
        return Categorical.of(self.model(weights, observation), self.mask(mask))

    def act(self, weights, key, carry, observation, mask):
        return carry, self.distribution(weights, observation, mask).mode(), None

    def explore(self, state, key, carry, view):
        return self.act(state, key, carry, view.observation, view.mask)  # only the log sees it

    def loss(self, params, state, batch):
        weights = Weights(params, state.normalizer)
        policy = jax.vmap(self.distribution, (None, 0, 0))(
            weights, batch.observation, batch.action_mask
        )
        agrees = policy.mode() == batch.action
        return -policy.log_probability(batch.action), {"accuracy": agrees.mean()}


def returns(seed, teacher_steps=300_000, student_steps=30_000):
    """The teacher's greedy return on CartPole, and then the student's."""
    env, keys = jaxrl.envs.make("cartpole"), jax.random.split(jax.random.key(seed), 6)
    ppo = jaxrl.PPO(env, learning_rate_decay=1.0, reward_scale=0.1)
    teacher = ppo.policy(jaxrl.train(keys[0], ppo, teacher_steps)[0])

    envs = jaxrl.VectorEnv(env, 20)
    _, _, recorded = jaxrl.rollout(keys[1], envs, teacher, envs.reset(keys[2]), 500)

    agent = Cloning(env, capacity=20_000, normalize_observations=True)
    state = agent.add_recorded(agent.init(keys[3], student_steps), recorded)
    student = agent.policy(jaxrl.train(keys[4], agent, student_steps, state=state)[0])
    return [float(jaxrl.evaluate(keys[5], env, x, 100).returns.mean()) for x in (teacher, student)]


if __name__ == "__main__":
    for seed in range(3):
        print(
            "seed {}: the teacher scores {:.1f}, and its clone {:.1f}".format(seed, *returns(seed))
        )
