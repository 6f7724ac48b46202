"""JaxMARL's environments, whose players act at once and here share one network."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from jaxmarl import environments
from jaxmarl.environments import spaces as their_spaces
from jaxmarl.environments.smax import map_name_to_scenario

from jaxrl.core import spaces
from jaxrl.core.description import record
from jaxrl.core.env import PRIVILEGED, MultiPlayerEnv, Outcome
from jaxrl.envs import canvas
from jaxrl.envs.adapters.adapter import space_like
from jaxrl.envs.adapters.base import Loaded, NamedAdapter, Options, constructor_options

_BATTLES = (environments.SMAX, environments.HeuristicEnemySMAX)
_NEVER_CUT = (environments.Hanabi, environments.SwitchRiddle)
_REFUSED = {  # by how an id starts
    ("LearnedPolicyEnemySMAX",): "it needs a policy for the enemy; use HeuristicEnemySMAX",
    ("storm",): "it does not keep to JaxMARL's own interface of one entry for each agent",
    ("ant_", "halfcheetah_", "hopper_", "humanoid_", "walker2d_"): "JaxMARL has deprecated MABrax",
    ("JaxRobotarium",): "it is part of another package",
}
_PICTURE = canvas.Canvas(256, 256, 256 / 3)


@record
class TeamState:
    inner: Any  # the suite's own state
    observations: jax.Array  # [players, ...]; kept, since Hanabi's depend on the last action
    whole_state: Any  # with `central_critic`, where the suite gives one
    active: jax.Array  # bool[players]


@dataclasses.dataclass(frozen=True)
class JaxMarlEnv(NamedAdapter, MultiPlayerEnv):
    """An environment of JaxMARL. Its players are in the order of `suite_env.agents`.

    Observation: a dict of the player's own `observation`, padded with zeros to the longest, and
    `player`, its number as one-hot. `central_critic` adds the whole state as `privileged_state`,
    which only a critic sees.

    Actions: the widest of the players' spaces. The rest is masked, or in a `Box` ignored.
    """

    @classmethod
    def ids(cls) -> list[str]:
        return list(jaxmarl.registered_envs)

    @classmethod
    def _options(cls, suite_id: str) -> Options:
        for starts, reason in _REFUSED.items():
            if suite_id.startswith(starts):
                raise ValueError(f"name 'jaxmarl/{suite_id}' is not supported: {reason}")
        game, ours = jaxmarl.make(suite_id), {"central_critic": (bool, False)}
        if suite_id.endswith("a_v1"):  # FACMAC at fixed sizes
            return ours
        options = constructor_options(type(game))
        if isinstance(game, _BATTLES):
            options |= constructor_options(environments.SMAX) | {"map_name": (str, "")}
        elif isinstance(game, environments.SimpleMPE):
            options["max_steps"] = (int, game.max_steps)
        elif isinstance(game, environments.Overcooked):
            options["layout"] = (str, "cramped_room")
        return options | ours

    @classmethod
    def _build(cls, options: dict[str, Any]) -> Loaded:
        options = dict(options)
        central_critic = options.pop("central_critic")
        if map_name := options.pop("map_name", ""):
            options["scenario"] = map_name_to_scenario(map_name)
        if cls.suite_id == "overcooked":
            options["layout"] = environments.overcooked_layouts[options["layout"]]
        game = jaxmarl.make(cls.suite_id, **options)

        def first_view(key: jax.Array) -> dict[str, jax.Array]:
            state = _first_state(game, key, central_critic)
            return {name: x[0] for name, x in _views(state, central_critic).items()}

        observation_space = space_like(jax.eval_shape(first_view, jax.random.PRNGKey(0)))
        return Loaded(game, observation_space, _widest(list(map(game.action_space, game.agents))))

    @property
    def num_players(self) -> int:
        return len(self.suite_env.agents)

    @property
    def _central_critic(self) -> bool:
        return bool(vars(self)["central_critic"])

    def active(self, state: TeamState) -> jax.Array:
        return state.active

    def suite_reset(self, key: jax.Array) -> TeamState:
        return _first_state(self.suite_env, key, self._central_critic)

    def suite_step(
        self, key: jax.Array, state: TeamState, action: jax.Array
    ) -> tuple[TeamState, Outcome]:
        game = self.suite_env
        actions = {
            agent: own[: game.action_space(agent).shape[0]] if own.ndim else own
            for agent, own in zip(game.agents, action, strict=True)
        }
        seen, inner, rewards, dones, _ = game.step_env(key, state.inner, actions)
        ended = jnp.broadcast_to(dones["__all__"], self.num_players)
        if _pays_no_one_who_is_done(game):
            ended |= _by_player(game, dones)
        ended &= state.active
        is_cut = _is_only_out_of_time(game, inner)
        reward = jnp.where(state.active, _by_player(game, rewards), 0)
        after = _team_state(game, seen, inner, state.active & ~ended, self._central_critic)
        return after, Outcome(reward, ended & ~is_cut, ended & is_cut)

    def suite_observe(self, state: TeamState) -> dict[str, jax.Array]:
        return _views(state, self._central_critic)

    def action_mask(self, state: TeamState) -> jax.Array | None:
        game, space = self.suite_env, self.action_space
        if not isinstance(space, spaces.Discrete):
            return None
        if isinstance(game, _BATTLES):
            return _by_player(game, game.get_avail_actions(state.inner)) > 0
        if isinstance(game, environments.Hanabi):
            return _by_player(game, game.get_legal_moves(state.inner)) > 0
        counts = np.array([game.action_space(agent).n for agent in game.agents])
        return jnp.asarray(np.arange(space.n) < counts[:, None])

    def render(self, state: TeamState) -> jax.Array:
        """MPE's world from −1.5 to 1.5, and otherwise the first player's observation."""
        game = self.suite_env
        if not isinstance(game, environments.SimpleMPE):
            return super().render(state)
        discs = zip(state.inner.p_pos, np.asarray(game.rad), game.colour, strict=False)
        layers = [(_PICTURE.disc(tuple(at), radius), color) for at, radius, color in discs]
        landmarks = [(shape, canvas.WHITE) for shape, _ in layers[game.num_agents :]]
        return _PICTURE.paint(*layers[: game.num_agents], *landmarks)


def _pays_no_one_who_is_done(game: Any) -> bool:
    """Otherwise a player stays to the game's end, so that it learns what it left to its team.

    SMAX pays a dead unit for its team's victory, and JaxNav shares rewards unless told not to.
    """
    return isinstance(game, environments.JaxNav) and game.fixed_lambda and game.rew_lambda == 1


def _is_only_out_of_time(game: Any, inner: Any) -> jax.Array:
    """bool[] or bool[players], if the step ended the episode. JaxMARL reports both kinds alike."""
    if isinstance(game, _BATTLES):
        alive = (inner if isinstance(game, environments.SMAX) else inner.state).unit_alive
        return jnp.any(alive[: game.num_allies]) & jnp.any(alive[game.num_allies :])
    if isinstance(game, environments.JaxNav):
        moving = (inner.step >= game.max_steps) & ~(inner.goal_reached | inner.move_term)
        if game.evaporating:
            moving &= ~inner.term
        return jnp.asarray(moving if _pays_no_one_who_is_done(game) else moving.any())
    return jnp.asarray(not isinstance(game, _NEVER_CUT))


def _by_player(game: Any, values: Mapping[str, Any]) -> jax.Array:
    """Stacked, with zeros after the shorter ones."""
    arrays = [jnp.asarray(values[agent]) for agent in game.agents]
    shape = np.max([x.shape for x in arrays], axis=0)
    padded = (jnp.pad(x, [(0, n) for n in shape - x.shape]) if x.ndim else x for x in arrays)
    return jnp.stack(list(padded))


def _first_state(game: Any, key: jax.Array, central_critic: bool) -> TeamState:
    seen, inner = game.reset(key)
    return _team_state(game, seen, inner, jnp.ones(len(game.agents), bool), central_critic)


def _team_state(
    game: Any, seen: Mapping[str, Any], inner: Any, active: Any, central_critic: bool
) -> TeamState:
    whole_state = seen.get("world_state") if central_critic else None
    return TeamState(inner, _by_player(game, seen), whole_state, active)


def _views(state: TeamState, central_critic: bool) -> dict[str, jax.Array]:
    players = len(state.active)
    views = {"observation": state.observations, "player": jnp.eye(players, dtype=bool)}
    if central_critic:
        whole = state.observations.ravel() if state.whole_state is None else state.whole_state
        views[PRIVILEGED] = jnp.broadcast_to(whole, (players, *whole.shape))
    return views


def _widest(theirs: list[Any]) -> spaces.Space:
    if all(isinstance(space, their_spaces.Discrete) for space in theirs):
        return spaces.Discrete(max(int(space.n) for space in theirs))
    if all(isinstance(space, their_spaces.Box) for space in theirs):
        widest = max(theirs, key=lambda space: space.shape)
        return spaces.Box(np.asarray(widest.low), np.asarray(widest.high), widest.shape)
    kinds = " and ".join(sorted({type(space).__name__ for space in theirs}))
    raise NotImplementedError(f"its players' actions must all be Discrete or all Box, got {kinds}")
