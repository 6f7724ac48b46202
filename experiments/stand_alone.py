"""Times a loop of one's own on `EnvReplay` and `dqn_update` against `jaxrl.DQN`, in turns.

python -m experiments.stand_alone [--rounds N]

Both have the environment, the network, the sizes and the loss of the preset `snake-dqn`.
"""

import argparse
import statistics
import time

import flax.linen as nn
import jax
import optax

import jaxrl
from jaxrl.networks import MLP, WithHead

ENV = jaxrl.envs.make("snake", observation="egocentric")
NUM_ENVS, CAPACITY, BATCH_SIZE, GRADIENT_STEPS = 1024, 524_288, 256, 3
GAMMA, LEARNING_RATE, EPSILON, TAU = 0.975, 3e-3, 0.05, 0.05
ITERATIONS = 1000


def own_loop(key: jax.Array) -> jax.Array:
    """As docs/use-the-parts.md writes it, with several updates to a step."""
    envs = jaxrl.VectorEnv(ENV, NUM_ENVS)
    replay = jaxrl.replay.EnvReplay(envs, CAPACITY)
    network = WithHead(MLP(), nn.Dense(4))
    optimizer = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(LEARNING_RATE))

    def iterate(carry, key):
        games, stored, params, target_params, optimizer_state = carry
        explore_key, sample_key = jax.random.split(key)
        q_values = jax.vmap(network.apply, (None, 0))(params, envs.observe(games))
        actions = jaxrl.epsilon_greedy(explore_key, q_values, EPSILON, envs.action_mask(games))
        games, step = envs.advance(games, actions)
        stored = replay.add(stored, step)

        def update(learner, key):
            batch = replay.sample(key, stored, BATCH_SIZE).items
            arguments = learner[0], target_params, learner[1], batch, GAMMA
            return jaxrl.dqn_update(network.apply, optimizer, *arguments, huber_delta=1.0)[:2], None

        keys = jax.random.split(sample_key, GRADIENT_STEPS)
        (params, optimizer_state), _ = jax.lax.scan(update, (params, optimizer_state), keys)
        target_params = optax.incremental_update(params, target_params, TAU)
        return (games, stored, params, target_params, optimizer_state), step.reward.mean()

    env_key, network_key, loop_key = jax.random.split(key, 3)
    params = network.init(network_key, ENV.observation_space.zeros())
    first = envs.reset(env_key), replay.init(), params, params, optimizer.init(params)
    return jax.lax.scan(iterate, first, jax.random.split(loop_key, ITERATIONS))[1][-100:].mean()


def built_in(key: jax.Array) -> jax.Array:
    sizes = {"num_envs": NUM_ENVS, "capacity": CAPACITY, "batch_size": BATCH_SIZE}
    agent = jaxrl.DQN(
        ENV,
        MLP(),
        **sizes,
        gradient_steps=GRADIENT_STEPS,
        gamma=GAMMA,
        learning_rate=LEARNING_RATE,
        learning_rate_decay=0.0,
        learning_starts=0,
        epsilon_start=EPSILON,
        epsilon_end=EPSILON,
        tau=TAU,
        target_interval=NUM_ENVS,
        huber_delta=1.0,
    )
    return jaxrl.train(key, agent, ITERATIONS * NUM_ENVS, 10)[1]["step_reward"][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="each has a seed of its own")
    programs = {
        function.__name__: jax.jit(function).lower(jax.random.key(0)).compile()
        for function in (own_loop, built_in)
    }
    ratios = []
    for seed in range(parser.parse_args().rounds):
        seconds = {}
        for name in sorted(programs, reverse=bool(seed % 2)):
            began = time.perf_counter()
            reward = float(programs[name](jax.random.key(seed)))
            seconds[name] = time.perf_counter() - began
            print(f"{name}: {seconds[name]:.2f} s, and at the end a reward of {reward:.3f} a step")
        ratios.append(seconds["built_in"] / seconds["own_loop"])
    middle, low, high = statistics.median(ratios), min(ratios), max(ratios)
    print(f"the own loop's speed over DQN's: {middle:.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
