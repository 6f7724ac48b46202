"""jaxrl from launch to a Snake return of 40. The one argument is the seed.

Compiling takes longer than training, so the smallest program wins: one-step PQN, with one hidden
layer. The search, on seeds from 100 up, covered DQN too, the width and depth, LayerNorm, the
discount and the learning rate.
"""

import sys

import jax

import jaxrl
from experiments.benchmarks import worker
from experiments.benchmarks.peers import trial
from jaxrl.envs import make

STEPS = 384_000


def main(seed: int) -> None:
    agent = jaxrl.PQN(
        make("snake", observation="egocentric"),
        jaxrl.networks.MLP((128,), layer_norm=False),
        num_envs=128,
        rollout_steps=1,
        epochs=1,
        batch_size=128,
        learning_rate=4e-3,
        learning_rate_decay=1.0,
        gamma=0.965,
        td_lambda=0.0,
        epsilon_end=0.01,
    )
    train = jax.jit(
        lambda seed: agent.policy(jaxrl.train(jax.random.key(seed), agent, STEPS, 1)[0])
    )
    policy = jax.block_until_ready(train(seed))
    trial.announce_trained(STEPS)
    peaks = worker.peak_megabytes()

    evaluate = jax.jit(lambda key: jaxrl.evaluate(key, agent.env, policy, trial.EPISODES))
    returns = evaluate(jax.random.key(trial.EVALUATION_SEED + seed)).returns
    trial.report(float(returns.mean()), peaks)


if __name__ == "__main__":
    main(int(sys.argv[1]))
