"""Brings XLand-MiniGrid, a suite that jaxrl does not know, into every command.

pip install xminigrid
jaxrl train cartpole-ppo --set env.name=examples.minigrid_adapter:MiniGrid --set agent.memory=gru
"""

import dataclasses

import xminigrid
from xminigrid.core.constants import NUM_ACTIONS, NUM_COLORS, NUM_TILES

import jaxrl
from jaxrl import spaces


@dataclasses.dataclass(frozen=True)
class MiniGrid(jaxrl.envs.Adapter):
    task: str = jaxrl.static("MiniGrid-EmptyRandom-6x6")
    view_size: int = jaxrl.static(3)

    action_space = spaces.Discrete(NUM_ACTIONS)

    @property
    def observation_space(self):
        """Without this they would be boxes of numbers. As `Discrete`, networks get them one-hot."""
        view = (self.view_size**2,)
        return spaces.Dict(
            tiles=spaces.Discrete(NUM_TILES, view), colors=spaces.Discrete(NUM_COLORS, view)
        )

    def load(self):
        return xminigrid.make(self.task, view_size=self.view_size)

    def suite_reset(self, key):
        env, params = self.suite_env
        return env.reset(params, key)

    def suite_step(self, key, state, action):
        env, params = self.suite_env
        state = env.step(params, state, action)  # it draws from a key that it keeps in its state
        # The suite keeps the discount at a time limit, which is how a truncation shows.
        return state, jaxrl.Outcome(state.reward, state.discount == 0, state.last())

    def suite_observe(self, state):
        tiles, colors = state.observation.reshape(-1, 2).T
        return {"tiles": tiles, "colors": colors}
