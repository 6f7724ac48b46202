import jax
import jax.numpy as jnp

from jaxrl.envs.adapters.lean import lean


def test_a_lean_state_keeps_what_is_wanted_and_all_that_leads_to_it():
    def reset(key):
        return {"seen": 0.0, "data": {"place": 1.0, "speed": 2.0, "force": 3.0, "energy": 4.0}}

    def step(state, action):
        data = state["data"]
        moved = {"place": data["place"] + data["speed"], "speed": data["speed"] + data["force"]}
        rest = {"force": action, "energy": data["energy"] + jnp.cosh(data["speed"])}
        return {"seen": data["place"], "data": moved | rest}

    lean_reset, lean_step = lean(reset, step, 0.0, lambda path: path == "seen")
    state = lean_reset(jax.random.PRNGKey(0))
    for action in (10.0, 20.0):
        state = lean_step(state, action)
    assert state == {"seen": 3, "data": {"place": 8, "speed": 15, "force": 20, "energy": None}}
    assert "cosh" not in str(jax.make_jaxpr(lean_step)(state, 0.0))
