"""Snake beside Jumanji's: 4,096 games on one board, with auto-reset and the same random actions."""

from typing import Any

import jax
import jax.numpy as jnp
from jumanji import wrappers
from jumanji.environments import Snake as JumanjiSnake

import jaxrl
from experiments.benchmarks.timing import Loop, race
from jaxrl.core.description import size_in_bytes
from jaxrl.envs import make

NUM_ENVS = 4096
STEPS = 50
BOARDS = ((7, 11), (12, 12))


def ours(board: tuple[int, int], observes: bool, actions: jax.Array) -> Loop:
    envs = jaxrl.VectorEnv(make("snake", rows=board[0], columns=board[1]), NUM_ENVS)

    def step(carry: Any, actions: jax.Array) -> Any:
        state, transition = envs.advance(carry[0], actions)
        return state, carry[1] + transition.reward, envs.observe(state) if observes else None

    state = jax.jit(envs.reset)(jax.random.key(0))
    observations = envs.observation_space.zeros() if observes else None
    return step, (state, jnp.zeros(NUM_ENVS), observations), actions


def jumanji(envs: Any, observes: bool, actions: jax.Array) -> Loop:
    def step(carry: Any, actions: jax.Array) -> Any:
        state, timestep = envs.step(carry[0], actions)
        return state, carry[1] + timestep.reward, timestep.observation.grid if observes else None

    state, timestep = jax.jit(envs.reset)(jax.random.split(jax.random.PRNGKey(0), NUM_ENVS))
    observations = timestep.observation.grid if observes else None
    return step, (state, jnp.zeros(NUM_ENVS), observations), actions


def measure() -> dict[str, Any]:
    actions = jax.random.randint(jax.random.key(1), (STEPS, NUM_ENVS), 0, 4)
    figures: dict[str, Any] = {}
    for board in BOARDS:
        # Jumanji has two ways to map and reset. The faster one counts.
        peers = {
            "jumanji VmapAutoReset": wrappers.VmapAutoResetWrapper(JumanjiSnake(*board)),
            "jumanji Vmap(AutoReset)": wrappers.VmapWrapper(
                wrappers.AutoResetWrapper(JumanjiSnake(*board))
            ),
        }
        for observes in (True, False):
            loops = {name: jumanji(envs, observes, actions) for name, envs in peers.items()}
            times = race({"jaxrl": ours(board, observes, actions), **loops})
            rates = {name: NUM_ENVS / time["median"] for name, time in times.items()}
            figures[f"{board[0]}x{board[1]} {'planes' if observes else 'no observation'}"] = {
                "steps_per_second": rates,
                "ratio": rates["jaxrl"] / max(rates[name] for name in peers),
                "spread": {name: x["highest"] / x["lowest"] for name, x in times.items()},
            }
    agent = jaxrl.DQN(make("snake"), num_envs=NUM_ENVS, capacity=256 * NUM_ENVS)
    replay = jax.eval_shape(agent.init, jax.random.key(0)).replay
    return figures | {"replay_bytes_per_transition": size_in_bytes(replay) / agent.capacity}
