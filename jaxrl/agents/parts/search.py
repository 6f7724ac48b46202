"""Gumbel search (Danihelka and others, 2022) by mctx, with an environment as its model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._checks.fields import Count, check
from jaxrl._compute.hashing import branch, fold
from jaxrl._trees import select, strengthen
from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import Env, MultiPlayerEnv
from jaxrl.core.host import require_pure
from jaxrl.core.masks import legal
from jaxrl.core.turns import TurnBasedEnv
from jaxrl.simulation.kept_keys import with_new_keys

_MASKED = -1e9  # finite, since mctx takes differences of logits


@record
class Plan:
    """What a search has found."""

    action: jax.Array  # int32[]
    probabilities: jax.Array  # float32[actions]: the improved policy
    value: jax.Array  # float32[]: that of the state, under this policy


@record
class _Node:
    state: Any
    carry: Any
    depth: jax.Array  # int32[]
    has_ended: jax.Array  # bool[]: the episode has, so nothing below changes `value`
    logits: jax.Array  # float32[actions]
    value: jax.Array  # float32[]


@dataclasses.dataclass(frozen=True)
class Search:
    """Plans one move of one instance.

    A tree holds one outcome of each move, and left alone it would seek out the lucky ones. So each
    move is drawn `draws` times, and its reward is corrected by how much better than their mean the
    kept outcome looks. Branches share their draws at each depth, which cancels much of the rest.

    Attributes:
        env: The model. Its steps get keys of the search's own, as do any keys in its state,
            typed or raw.
        appraise: `(carry, observation, mask) -> (logits, value)`: the prior and the value.
        simulations: Moves tried.
        draws: Outcomes of each. They cost nothing where `env.step` ignores its key.
        reward_scale: That of the values.
        use_mask: Whether to keep to `env.action_mask`.
        remember: `(carry, observation, action, reward) -> carry`, if there is a carry.
        sharpness: Multiplies the prior's logits below the root. A move's value is a mean over all
            that was tried after it, so a high one makes it that of following the prior's best.
        tolerance: The share of the root's value by which moves must differ to have their full
            weight against the prior. At 0, any difference has it, even one that is only noise.
        td_lambda: The weight of what is found below a state, against that state's own value. Under
            1, deep lines count for less, and so does their luck.
    """

    env: Env
    appraise: Callable[[Any, Any, Any], tuple[jax.Array, jax.Array]]
    gamma: Any
    simulations: int
    draws: int = 1
    reward_scale: Any = 1.0
    use_mask: bool = True
    remember: Callable[[Any, Any, jax.Array, jax.Array], Any] | None = None
    sharpness: float = 1.0
    tolerance: float = 0.0
    td_lambda: float = 1.0

    def __post_init__(self) -> None:
        for name in ("simulations", "draws"):
            object.__setattr__(self, name, check(name, Count, getattr(self, name)))

    @staticmethod
    def check(env: Env, who: str) -> None:
        """Raises `ValueError`, which names `who`, unless `env` can be searched."""
        require_pure(env, who, "a search must try moves from any state")
        if isinstance(env, MultiPlayerEnv):
            raise ValueError(f"{who} needs a game for one player, and this has {env.num_players}")
        if isinstance(env, TurnBasedEnv) and not env.is_duel:
            raise ValueError(f"{who} {_why_no_duel(env)}; self-play learns it without search")
        space = env.action_space
        if not isinstance(space, spaces.Discrete) or space.shape:
            raise ValueError(f"{who} needs one Discrete action, and env has {space}")

    def __call__(self, key: jax.Array, state: Any, carry: Any = None, noise: float = 0.0) -> Plan:
        """`noise` scales the Gumbel noise: 1 samples from the improved policy, 0 takes the best."""
        mctx = import_mctx()
        tree_key, model_key = branch(key, 2)
        root = self._node(strengthen(state), carry, jnp.int32(0))

        def as_batch(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[None], tree)

        def expand(_params: None, _key: jax.Array, actions: jax.Array, nodes: _Node) -> Any:
            parent = jax.tree.map(lambda leaf: leaf[0], nodes)
            reward, discount, child = as_batch(self._follow(model_key, parent, actions[0]))
            found = {"prior_logits": self.sharpness * child.logits, "value": child.value}
            return mctx.RecurrentFnOutput(reward=reward, discount=discount, **found), child

        first = as_batch(root)
        result = mctx.gumbel_muzero_policy(
            None,
            # Untyped, because mctx hands a key to both sides of a `cond`, which looks like reuse.
            jax.random.PRNGKey(jax.random.bits(tree_key)),
            mctx.RootFnOutput(prior_logits=first.logits, value=first.value, embedding=first),
            expand,
            self.simulations,
            invalid_actions=as_batch(~legal(self._mask(state), root.logits.shape)),
            qtransform=functools.partial(
                mctx.qtransform_completed_by_mix_value,
                epsilon=self.tolerance * jnp.abs(root.value) + 1e-8,
            ),
            max_num_considered_actions=len(root.logits),
            gumbel_scale=noise,
        )
        summary, probabilities = result.search_tree.summary(), result.action_weights[0]
        tried = jnp.where(summary.visit_counts[0] > 0, probabilities + 1e-30, 0)
        value = jnp.sum(tried * summary.qvalues[0]) / tried.sum()
        return Plan(result.action[0], probabilities, value)

    def _mask(self, state: Any) -> Any:
        return self.env.action_mask(state) if self.use_mask else None

    def _node(self, state: Any, carry: Any, depth: jax.Array) -> _Node:
        mask = self._mask(state)
        logits, value = self.appraise(carry, self.env.observe(state), mask)
        logits = jnp.where(legal(mask, logits.shape), logits, _MASKED)
        return _Node(state, carry, depth, jnp.zeros((), bool), logits, value)

    def _follow(self, key: jax.Array, parent: _Node, action: jax.Array) -> tuple[Any, Any, _Node]:
        """The reward, the discount and the node that `action` leads to."""
        gamma = jnp.float32(self.gamma)

        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array, _Node]:
            step_key, state_key = branch(key, 2)
            state = with_new_keys(state_key, self.env, parent.state)
            state, outcome = self.env.step(step_key, state, action)
            reward, carry, sign = jnp.float32(outcome.reward), parent.carry, jnp.float32(1)
            if isinstance(env := self.env, TurnBasedEnv):  # each value is its own mover's
                mover = env.current_player(parent.state)
                reward = reward[mover]
                sign = jnp.where(env.current_player(state) == mover, sign, -sign)
            if self.remember is not None:
                carry = self.remember(carry, self.env.observe(parent.state), action, reward)
            node = self._node(strengthen(state), carry, parent.depth + 1)
            node = dataclasses.replace(
                node,
                has_ended=jnp.logical_or(outcome.terminated, outcome.truncated),
                logits=jnp.where(outcome.terminated, 0, node.logits),
                value=jnp.where(outcome.terminated, 0, node.value),
            )
            return reward * jnp.float32(self.reward_scale) + gamma * sign * node.value, sign, node

        keys = fold(fold(key, parent.depth), jnp.arange(self.draws))
        targets, signs, nodes = jax.vmap(draw)(keys)
        child = jax.tree.map(lambda leaf: leaf[0], nodes)
        discount = gamma * self.td_lambda * signs[0]
        moved = targets.mean() - discount * child.value, discount, child
        return select(parent.has_ended, (jnp.float32(0), jnp.float32(1), parent), moved)


def _why_no_duel(env: TurnBasedEnv) -> str:
    if env.num_players != 2 or not env.zero_sum:
        return "needs a game of turns to be zero-sum and for two players"
    return "would read what this game hides (if it hides nothing, make fully_observed true)"


def import_mctx() -> Any:
    """Only a search needs it, so a policy that was trained with one loads without it."""
    try:
        import mctx
    except ImportError as error:
        raise ValueError(f'search needs mctx ({error}); pip install ".[search]"') from error
    return mctx
