"""jaxrl from launch to a Snake return of 40. The one argument is the seed.

Compiling takes longer than training, so the network is small and has no LayerNorm. The search, on
seed 100, covered DQN and one-step PQN, LayerNorm, the discount and the learning rate.
"""

import sys

import jax

import jaxrl
from experiments.benchmarks import worker
from experiments.benchmarks.peers import trial
from jaxrl.envs import make

STEPS = 384_000


def main(seed: int) -> None:
    agent = jaxrl.DQN(
        make("snake", observation="egocentric"),
        jaxrl.networks.MLP((64, 64), layer_norm=False),
        num_envs=256,
        capacity=65_536,
        learning_starts=2_000,
        batch_size=256,
        learning_rate=5e-3,
        learning_rate_decay=1.0,
        gamma=0.96,
        huber_delta=1.0,
        target_interval=2_560,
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
