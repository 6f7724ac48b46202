"""Trains to a Snake return of 40 in the least time: `python -m ...snake_to_40 SEED`."""

import json
import sys

import jax

import jaxrl
from experiments.benchmarks import worker
from jaxrl.envs import make

STEPS = 614_400


def main(seed: int) -> None:
    agent = jaxrl.DQN(
        make("snake", observation="egocentric"),
        jaxrl.networks.MLP((64, 64)),
        num_envs=512,
        capacity=131_072,
        learning_starts=5_000,
        batch_size=256,
        learning_rate=0.01,
        learning_rate_decay=1.0,
        gamma=0.9,
        target_interval=5_000,
        epsilon_end=0.01,
    )
    state, _ = jax.block_until_ready(jaxrl.train(jax.random.key(seed), agent, STEPS, 1))
    print(json.dumps({"event": "trained", "steps": STEPS}), flush=True)

    evaluate = jax.jit(lambda key, policy: jaxrl.evaluate(key, agent.env, policy, 1000))
    returns = evaluate(jax.random.key(seed), agent.policy(state)).returns
    used = {"versions": worker.versions(), "peak_megabytes": worker.peak_megabytes()}
    print(json.dumps({"return": float(returns.mean()), **used}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
