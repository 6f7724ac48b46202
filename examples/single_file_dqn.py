"""A whole DQN in one script, from jaxrl's environment, replay and update, and no agent.

python -m examples.single_file_dqn
"""

import flax.linen as nn
import jax
import optax

import jaxrl

GAMMA, EPSILON, TAU, BATCH_SIZE = 0.975, 0.05, 0.05, 256


def train(key, env, num_envs=256, iterations=5_000):
    """Returns the mean reward of a step at each iteration."""
    envs = jaxrl.VectorEnv(env, num_envs)
    replay = jaxrl.replay.EnvReplay(envs, capacity=200 * num_envs)
    network = nn.Sequential([nn.Dense(128), nn.LayerNorm(), nn.relu, nn.Dense(env.action_space.n)])
    optimizer = optax.adam(3e-3)

    def q_function(params, observation):
        return network.apply(params, observation.ravel())

    def iterate(carry, key):
        games, stored, params, target_params, optimizer_state = carry
        explore_key, sample_key = jax.random.split(key)
        q_values = jax.vmap(q_function, (None, 0))(params, envs.observe(games))
        actions = jaxrl.epsilon_greedy(explore_key, q_values, EPSILON, envs.action_mask(games))
        games, step = envs.advance(games, actions)
        stored = replay.add(stored, step)
        batch = replay.sample(sample_key, stored, BATCH_SIZE).items
        params, optimizer_state, _ = jaxrl.dqn_update(
            q_function, optimizer, params, target_params, optimizer_state, batch, GAMMA
        )
        target_params = optax.incremental_update(params, target_params, TAU)
        return (games, stored, params, target_params, optimizer_state), step.reward.mean()

    env_key, network_key, loop_key = jax.random.split(key, 3)
    params = network.init(network_key, env.observation_space.zeros().ravel())
    first = envs.reset(env_key), replay.init(), params, params, optimizer.init(params)
    return jax.lax.scan(iterate, first, jax.random.split(loop_key, iterations))[1]


if __name__ == "__main__":
    rewards = jax.jit(train)(jax.random.key(0), jaxrl.envs.make("snake", observation="egocentric"))
    print("reward a step, by tenths of the run:", rewards.reshape(10, -1).mean(axis=1).round(3))
