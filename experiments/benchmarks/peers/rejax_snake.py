"""Rejax from launch to a Snake return of 40. The one argument is the seed.

The settings are the fastest found on one CPU core to clear 40 on the tuning seeds, 100 and up.
Compiling takes longer than training, so the smallest program wins: PQN with one-step targets.
The search covered PQN, PPO and DQN on the egocentric view, and then PQN's width, depth, number of
environments, discount, learning rate and exploration. PPO compiled longest and learned slowest.
DQN's sampling costs time in proportion to its buffer, and with a small one it learned less than
PQN. Longer rollouts, a second hidden layer and LayerNorm gained no time.
"""

import sys

import flax.linen as nn
import jax
import optax
import rejax
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

import jaxrl
from experiments.benchmarks import worker
from experiments.benchmarks.peers import trial
from experiments.benchmarks.peers.rejax_env import GymnaxEnv

NUM_ENVS, UPDATES = 128, 4_000
STEPS = NUM_ENVS * UPDATES


def main(seed: int) -> None:
    env = jaxrl.envs.make("snake", observation="egocentric")
    network = EpsilonGreedyPolicy(DiscreteQNetwork)((128,), nn.relu, env.action_space.n)
    agent = rejax.PQN.create(
        env=GymnaxEnv(env),
        total_timesteps=STEPS,
        eval_freq=STEPS,
        skip_initial_evaluation=True,
        num_envs=NUM_ENVS,
        num_steps=1,
        num_minibatches=1,
        learning_rate=optax.linear_schedule(3e-3, 0, UPDATES * 4 // 5, UPDATES // 5),
        gamma=0.965,
        eps_end=0.01,
        exploration_fraction=0.2,
    ).replace(agent=network, eval_callback=lambda *_: ())

    train = jax.jit(lambda seed: agent.train(jax.random.PRNGKey(seed))[0].q_ts.params)
    params = jax.block_until_ready(train(seed))
    trial.announce_trained(STEPS)
    peaks = worker.peak_megabytes()

    def greedy(observation: jax.Array, key: jax.Array) -> jax.Array:
        return network.apply(params, observation[None])[0].argmax()

    key = jax.random.PRNGKey(trial.EVALUATION_SEED + seed)
    _, returns = evaluate(greedy, key, agent.env, agent.env_params, trial.EPISODES, env.move_limit)
    trial.report(float(returns.mean()), peaks)


if __name__ == "__main__":
    main(int(sys.argv[1]))
