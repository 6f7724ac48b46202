"""Times a step with expensive resets, against the suite's bare step and a reset at every step.

    python -m experiments.expensive_resets [ENV:INSTANCES ...]  # keep the machine otherwise idle

All three play the same random actions and observe at every step, for long enough that every
instance ends an episode. The bare step plays on past its endings.
"""

import statistics
import sys
import time
from typing import Any
from unittest import mock

import jax

import jaxrl
from jaxrl.simulation import vector

CASES = ("playground/CartpoleSwingup:128", "craftax/Craftax-Classic-Symbolic-v1:256")
STEPS, ROUNDS = 1000, 5


def measure(name: str, instances: int) -> None:
    env, key = jaxrl.envs.make(name), jax.random.key(0)
    envs, keys = jaxrl.VectorEnv(env, instances), jax.random.split(key, (STEPS, instances))
    actions = jax.jit(jax.vmap(envs.action_space.sample))(keys[:, 0])
    first = jax.jit(envs.reset)(key)

    def bare(carry: Any, inputs: Any) -> Any:
        states, outcome = jax.vmap(env.step)(inputs[0], carry[0], inputs[1])
        return (states, jax.vmap(env.observe)(states)), outcome.reward

    def stepped(carry: Any, inputs: Any) -> Any:
        state, transition = envs.advance(carry[0], inputs[1])
        return (state, envs.observe(state)), (transition.reward, transition.done)

    def compiled(step: Any, state: Any, steps: int = STEPS) -> Any:
        inputs = (state, envs.observation_space.zeros()), (keys[:steps], actions[:steps])
        program = jax.jit(lambda *x: jax.lax.scan(lambda *y: step(*y), *x)).lower(*inputs).compile()
        return lambda: jax.block_until_ready(program(*inputs)), steps

    sides = {"bare": compiled(bare, first.env_state), "expensive resets": compiled(stepped, first)}
    with mock.patch.object(vector, "reset_share", return_value=None):
        sides["a reset at every step"] = compiled(stepped, first, STEPS // 200)
    endings = int(sides["expensive resets"][0]()[1][1].sum())
    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, (run, steps) in sides.items():
            began = time.perf_counter()
            run()
            times[side].append((time.perf_counter() - began) / steps)
    base = statistics.median(times["bare"])
    ratios = ", ".join(f"{side} {statistics.median(x) / base:.2f}" for side, x in times.items())
    print(f"{name}: {instances / base:,.0f} bare steps/s, {endings} endings; {ratios}", flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        task, _, count = case.rpartition(":")
        measure(task, int(count))
