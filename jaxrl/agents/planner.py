"""A trained policy that looks ahead before each move."""

import dataclasses
import reprlib
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count
from jaxrl._checks.refusals import already_accepted
from jaxrl._compute.hashing import branch, fold
from jaxrl.agents.base import AgentPolicy, ValueMeaning
from jaxrl.agents.parts.search import Search, import_mctx
from jaxrl.core.description import Description, static
from jaxrl.core.env import Env
from jaxrl.core.masks import legal
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.wrappers import ClipReward

_Q_RANGE = 2.0  # the prior's logits run over this much, from the worst Q to the best
_SHARPNESS = 15.0  # at 1, lines stray from the policy, and more simulations play worse
_TOLERANCE = 0.25  # at 0, errors in the values overrule a policy that knows better
_TD_LAMBDA = 0.85  # at 1, the luck of long lines makes a deep search play worse


@dataclasses.dataclass(frozen=True)
class Planner(Description):
    """A policy for `evaluate` and `rollout` that searches before each move.

    Its model is `policy.env`, wherever it plays, and the agent's `value_meaning` gives its
    discount. It gets the whole state of the environment, also what observations hide, and draws
    what happens next for itself. It needs the `search` extra.

    Attributes:
        policy: From `agent.policy` or `load_policy`. The extras of its `act` must hold `q_values`,
            or a `value` with any `logits`.
        simulations: Moves tried before each real one.
        draws: Outcomes of each that are averaged. Each costs a call of the network.
    """

    policy: AgentPolicy
    simulations: Count = static()
    draws: Count = static(4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.policy, AgentPolicy):
            got = reprlib.repr(self.policy)
            raise ValueError(f"policy must come from agent.policy(state), got {got}")
        Search.check(self.env, "search")
        import_mctx()
        agent, extras = self.policy.agent, self._extras
        if not (isinstance(extras, dict) and {"q_values", "value"} & extras.keys()):
            raise ValueError(
                f"search needs values, and the extras of {type(agent).__name__}.act hold neither "
                '"q_values" nor "value"'
            )
        each = (agent.num_actions,)
        read = {"q_values": each} if "q_values" in extras else {"value": (), "logits": each}
        for name, shape in read.items():
            if name in extras and extras[name].shape != shape:
                raise ValueError(
                    f'search needs "{name}" of shape {list(shape)}, and '
                    f"{type(agent).__name__}.act gives {list(extras[name].shape)}"
                )
        if not isinstance(agent.value_meaning, ValueMeaning):
            raise ValueError("value_meaning must be a jaxrl.agents.ValueMeaning")

    @property
    def env(self) -> Env:
        return self.policy.env

    @property
    def sees_hidden_state(self) -> bool:
        """Whether it may know more than its observations show, for which its scores are marked."""
        return not self.policy.agent.sees_whole_state

    @property
    def initial_carry(self) -> Any:
        return self.policy.initial_carry

    def observe_reward(self, carry: Any, reward: jax.Array) -> Any:
        return self.policy.observe_reward(carry, reward)

    def plan(self, key: jax.Array, carry: Any, env_state: Any) -> tuple[Any, jax.Array, Any]:
        """For one instance: the next carry, the action, and extras with the search's `value`."""
        first_state = jax.eval_shape(lambda: self.env.reset(jax.random.key(0)))
        expected: object = jax.tree.structure(first_state)
        if expected != jax.tree.structure(env_state):
            raise ValueError(
                "a Planner searches in policy.env, and this state is of another environment; "
                "play in policy.env, or give the policy's agent this one"
            )
        search_key, act_key = branch(key, 2)

        def evaluate(carry: Any, observation: Any, mask: Any) -> tuple[jax.Array, jax.Array]:
            return self._opinion(self._act(fold(act_key, 0), carry, observation, mask)[2], mask)

        def after(carry: Any, observation: Any, action: jax.Array) -> Any:
            """A carry may record the action, so the mask leaves the policy no other."""
            if carry is None:
                return None
            only = jnp.arange(self.policy.agent.num_actions) == action
            return self._act(fold(act_key, 1), carry, observation, only)[0]

        def remember(carry: Any, observation: Any, action: jax.Array, reward: jax.Array) -> Any:
            return self.observe_reward(after(carry, observation, action), reward)

        meaning = self.policy.agent.value_meaning
        settings = meaning.gamma, self.simulations, self.draws
        # A prior that is made from the values knows nothing that they do not.
        extras = self._extras
        tolerance = _TOLERANCE if "logits" in extras and "q_values" not in extras else 0
        model = ClipReward(self.env) if meaning.clips_rewards else self.env
        search = Search(model, evaluate, *settings, remember=remember)
        if not isinstance(self.env, TurnBasedEnv):  # where one surprising reply refutes a move
            search = dataclasses.replace(
                search, sharpness=_SHARPNESS, tolerance=tolerance, td_lambda=_TD_LAMBDA
            )
        plan = search(search_key, env_state, carry)
        carry = after(carry, self.env.observe(env_state), plan.action)
        return carry, plan.action, {"value": plan.value}

    @property
    def _extras(self) -> Any:
        """Those of `act`, as shapes."""
        mask = jnp.ones(self.policy.agent.num_actions, bool)
        view = self.initial_carry, self.env.observation_space.zeros(), mask
        return jax.eval_shape(Planner._act, self, jax.random.key(0), *view)[2]

    def _act(self, key: jax.Array, carry: Any, observation: Any, mask: Any) -> Any:
        agent = self.policy.agent
        if not agent.use_mask:
            with already_accepted():
                agent = dataclasses.replace(agent, use_mask=True)
        return agent.act(self.policy.weights, key, carry, observation, mask)

    def _opinion(self, extras: dict[str, jax.Array], mask: Any) -> tuple[jax.Array, jax.Array]:
        agent = self.policy.agent
        if "q_values" not in extras:
            return extras.get("logits", jnp.zeros(agent.num_actions, jnp.float32)), extras["value"]
        q_values = extras["q_values"] / jnp.float32(agent.value_meaning.q_scale)
        allowed = legal(mask, q_values.shape)
        best = q_values.max(where=allowed, initial=-jnp.inf)
        spread = best - q_values.min(where=allowed, initial=jnp.inf)
        return _Q_RANGE * (q_values - best) / jnp.maximum(spread, 1e-8), best
