"""Random network distillation (Burda and others, 2019): a bonus for DQN, PPO and SAC alike.

python -m examples.rnd    # bsuite's Deep Sea, through the gymnax extra
"""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl.agents import Weights, gradient_step, masked_mean, trainable
from jaxrl.networks import MLP, WithHead


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curiosity:
    """Pays for observations whose random embedding a second network cannot yet predict."""

    bonus_weight: float = 0.1
    predictor_rate: float = 1e-3

    schedulable: ClassVar = {"bonus_weight": None}

    @property
    def embedding(self):
        return self.make_model(WithHead(MLP((32, 32), layer_norm=False), nn.Dense(16)))

    def init_auxiliary(self, key):
        target, predictor = (self.embedding.init(jax.random.fold_in(key, n)) for n in (0, 1))
        adam = optax.adam(self.predictor_rate).init(trainable(predictor))
        rnd = {"target": target, "predictor": predictor, "adam": adam, "usual_error": 1.0}
        return super().init_auxiliary(jax.random.fold_in(key, 2)) | {"rnd": rnd}

    def surprise(self, predictor, state, observation):
        networks = predictor, state.auxiliary["rnd"]["target"]
        guess, truth = (self.embedding(Weights(x, state.normalizer), observation) for x in networks)
        return jnp.square(guess - truth).mean()

    def learning_reward(self, state, step):
        rnd = state.auxiliary["rnd"]
        surprise = self.surprise(rnd["predictor"], state, step.next_observation)
        bonus = jnp.log1p(surprise / rnd["usual_error"])
        return super().learning_reward(state, step) + self.bonus_weight * bonus

    def learn_auxiliary(self, key, state, steps):
        def loss(predictor):
            errors = jax.vmap(self.surprise, (None, None, 0))(
                predictor, state, steps.next_observation
            )
            return masked_mean(errors, steps.valid), {}

        rnd, optimizer = state.auxiliary["rnd"], optax.adam(self.predictor_rate)
        predictor, adam, report = gradient_step(loss, optimizer, rnd["predictor"], rnd["adam"])
        usual = 0.99 * rnd["usual_error"] + 0.01 * report["loss"]
        rnd = rnd | {"predictor": predictor, "adam": adam, "usual_error": usual}
        auxiliary, metrics = super().learn_auxiliary(key, state, steps)
        return auxiliary | {"rnd": rnd}, metrics | {"predictor_loss": report["loss"]}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CuriousPPO(Curiosity, jaxrl.PPO):
    """Likewise with `jaxrl.DQN` or `jaxrl.SAC`. A config names it as `examples.rnd:CuriousPPO`."""


def final_return(cls, seed, total_steps=1_000_000, **options):
    """0.99 for the treasure, which takes 20 right actions in a row, and otherwise at most 0."""
    env = jaxrl.envs.make("gymnax/DeepSea-bsuite", size=20)
    agent, keys = cls(env, **options), jax.random.split(jax.random.key(seed))
    state, _ = jaxrl.train(keys[0], agent, total_steps)
    return float(jaxrl.evaluate(keys[1], env, agent.policy(state), 100).returns.mean())


if __name__ == "__main__":
    fading = optax.linear_schedule(0.1, 0.0, 750_000)
    for seed in range(3):
        plain = final_return(jaxrl.PPO, seed)
        curious = final_return(CuriousPPO, seed, bonus_weight=fading)
        print(f"seed {seed}: PPO scores {plain:.2f}, and with RND {curious:.2f}")
