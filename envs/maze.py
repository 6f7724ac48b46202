"""A partially observed maze."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxrl._checks.fields import Count, Finite, Fraction, Natural
from jaxrl._compute.platforms import slice_at
from jaxrl.core import spaces
from jaxrl.core.description import record, static
from jaxrl.core.env import Env, Outcome

FLOOR, WALL, APPLE, GOAL = range(4)

_TILE = 16
_STRIDES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)
_COLORS = np.array([[34, 40, 50], [120, 132, 150], [248, 81, 73], [240, 200, 70]], np.float32)
_WALKER = np.array([88, 166, 255], np.float32)
_SPRITE = 6


def _sprites() -> np.ndarray:
    """uint8[4, side, side, 3]: a speckled floor, bricks, a round apple and a diamond goal."""
    down, right = np.mgrid[:_SPRITE, :_SPRITE]
    across, along = np.abs(np.stack([down, right]) - (_SPRITE - 1) / 2)
    floor = _COLORS[FLOOR] * (1 + (3 * down + 5 * right) % 4 / 3)[..., None]
    is_mortar = (down % 3 == 2) | ((right + down // 3 * 3) % _SPRITE == 0)
    shapes = {WALL: ~is_mortar, APPLE: np.hypot(across, along) < 2, GOAL: across + along < 3.5}
    drawn = [np.where(shape[..., None], _COLORS[kind], floor) for kind, shape in shapes.items()]
    return np.array([floor, *drawn], np.uint8)


@record
class MazeState:
    grid: jax.Array  # uint8[side, side]: FLOOR, WALL, APPLE or GOAL
    position: jax.Array  # int32[2]: row and column
    step: jax.Array  # int32[]
    apples: jax.Array  # int32[]: eaten so far


@dataclasses.dataclass(frozen=True, kw_only=True)
class Maze(Env):
    """A new maze each episode, seen only nearby, with a few apples and a distant goal.

    The maze is `rooms` × `rooms` cells with walls between them, so its grid has a side of
    `2 * rooms + 1`. Every room can be reached. The walker starts in a random corner, and the goal
    is in the opposite one.

    Observation: float32[2 * sight + 1, 2 * sight + 1, 3], the walls, apples and goal around the
    walker. Actions: 0 up, 1 down, 2 left, 3 right; a move into a wall, like any other number, stays
    put. Reaching the goal terminates the episode, and `max_steps` truncates it.

    Attributes:
        shortcuts: The chance that a wall which is not needed for a path is missing, making loops.
        max_steps: The shortest path is `4 * (rooms - 1)` moves, so raise it with `rooms`.
        observation: With `"pixels"` the same cells are an RGB image, uint8 and 6 pixels to a cell.
    """

    rooms: Annotated[int, Field(ge=2, le=16)] = static(4)
    sight: Annotated[int, Field(ge=1, le=64)] = static(2)
    num_apples: Natural = static(3)
    shortcuts: Fraction = 0.1
    apple_reward: Finite = 0.1
    goal_reward: Finite = 1.0
    max_steps: Count = 50
    observation: Literal["planes", "pixels"] = static("planes")

    controls: ClassVar[Mapping[str, int]] = {"up": 0, "down": 1, "left": 2, "right": 3}
    tile_size: ClassVar[int | None] = _TILE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_apples > (free := self.rooms**2 - 2):
            raise ValueError(
                f"num_apples must be at most the {free} free rooms, got {self.num_apples}"
            )

    @property
    def fully_observed(self) -> bool:
        """Only if the walker sees from one corner to the opposite one."""
        return self.sight >= 2 * (self.rooms - 1)

    @property
    def observation_space(self) -> spaces.Box:
        width = 2 * self.sight + 1
        if self.observation == "pixels":
            return spaces.Box(0, 255, (width * _SPRITE, width * _SPRITE, 3), np.uint8)
        return spaces.Box(0.0, 1.0, (width, width, 3))

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(4)

    def reset(self, key: jax.Array) -> MazeState:
        rooms, side = self.rooms, 2 * self.rooms + 1
        coins, gaps, lots, turns = jax.random.uniform(key, (4, rooms, rooms), jnp.float32)
        # Each room opens upwards or to the left, which makes a tree with no loop over the rooms.
        row, column = np.indices((rooms, rooms))
        upwards, both = (column == 0) | ((coins < 0.5) & (row > 0)), gaps < self.shortcuts
        above = jnp.where((upwards | both) & (row > 0), FLOOR, WALL)
        beside = jnp.where((~upwards | both) & (column > 0), FLOOR, WALL)

        # The walker starts at the tree's root, from where every fork can lead to a dead end. The
        # apples go to the rooms with the lowest lots.
        is_end = (row == column) & (row % (rooms - 1) == 0)
        lots = jnp.where(is_end, 2, lots).ravel()
        earlier = np.tri(rooms**2, k=-1, dtype=bool)
        ranks = ((lots < lots[:, None]) | ((lots == lots[:, None]) & earlier)).sum(axis=1)
        contents = jnp.where(ranks.reshape(rooms, rooms) < self.num_apples, APPLE, FLOOR)
        contents = contents.at[-1, -1].set(GOAL)

        blocks = jnp.array([[jnp.full_like(above, WALL), above], [beside, contents]], jnp.uint8)
        grid = blocks.transpose(2, 0, 3, 1).reshape(side - 1, side - 1)
        grid = jnp.pad(grid, (0, 1), constant_values=WALL)
        flips = turns[0, :2] < 0.5
        grid = jnp.where(flips[0], grid[::-1], grid)
        grid = jnp.where(flips[1], grid[:, ::-1], grid)
        position = jnp.where(flips, side - 2, 1).astype(jnp.int32)
        return MazeState(grid, position, jnp.int32(0), jnp.int32(0))

    def step(self, key: jax.Array, state: MazeState, action: Any) -> tuple[MazeState, Outcome]:
        stride = jnp.sum(_STRIDES * (np.arange(4) == jnp.asarray(action))[:, None], 0, jnp.int32)
        target = state.position + stride
        found = state.grid[target[0], target[1]]
        position = jnp.where(found == WALL, state.position, target)
        ate, arrived, step = found == APPLE, found == GOAL, state.step + 1
        grid = jnp.where(self._marks(position, 0) & ate, FLOOR, state.grid)
        apples = state.apples + ate
        outcome = Outcome(
            reward=jnp.float32(ate * self.apple_reward + arrived * self.goal_reward),
            terminated=arrived,
            truncated=~arrived & (step >= self.max_steps),
            info={"totals": {"apples": apples, "goals": arrived}},
        )
        return MazeState(grid, position, step, apples), outcome

    def observe(self, state: MazeState) -> jax.Array:
        padded, width = jnp.pad(state.grid, self.sight, constant_values=WALL), 2 * self.sight + 1
        view = slice_at(padded, state.position, (width, width))
        if self.observation == "pixels":
            cells = view[:, None, :, None, None]
            image = sum((cells == kind) * sprite[:, None] for kind, sprite in enumerate(_sprites()))
            return jnp.reshape(image, self.observation_space.shape)
        return (view[..., None] == np.array([WALL, APPLE, GOAL], np.uint8)).astype(jnp.float32)

    def render(self, state: MazeState) -> jax.Array:
        """The whole maze, dimmed outside the walker's sight."""
        down, right = np.mgrid[:_TILE, :_TILE] - (_TILE - 1) / 2
        disc = (np.hypot(down, right) < _TILE / 2 - 2)[None, :, None, :, None]

        def tiles(grid: jax.Array) -> jax.Array:
            return grid.reshape(len(grid), 1, len(grid), 1, -1)

        image = tiles(jnp.asarray(_COLORS)[state.grid])
        image = jnp.where(tiles(state.grid == APPLE) & ~disc, _COLORS[FLOOR], image)
        image = jnp.where(tiles(self._marks(state.position, 0)) & disc, _WALKER, image)
        image *= jnp.where(tiles(self._marks(state.position, self.sight)), 1, 0.55)
        return image.reshape(len(state.grid) * _TILE, -1, 3).astype(jnp.uint8)

    def _marks(self, position: jax.Array, reach: int) -> jax.Array:
        """bool[side, side]: the square of cells within `reach` of `position`."""
        near = jnp.abs(np.arange(2 * self.rooms + 1) - position[:, None]) <= reach
        return near[0][:, None] & near[1]
