"""The rules of Snake and of the arena in plain Python, over lists of `(row, column)`.

Where a new food goes is random, so a move only says how many are owed and where they may go.
"""

import dataclasses

import numpy as np
from hypothesis import strategies as st

UP, DOWN, LEFT, RIGHT = range(4)
STRIDES = {UP: (-1, 0), DOWN: (1, 0), LEFT: (0, -1), RIGHT: (0, 1)}
OPPOSITE = {UP: DOWN, DOWN: UP, LEFT: RIGHT, RIGHT: LEFT}


def neighbor(env, cell, heading):
    down, right = STRIDES[heading]
    return (cell[0] + down) % env.rows, (cell[1] + right) % env.columns


def all_cells(env):
    return [(row, column) for row in range(env.rows) for column in range(env.columns)]


@dataclasses.dataclass
class Game:
    """One or more snakes. A dead one has an empty body."""

    env: object
    bodies: list
    headings: list
    foods: list
    step: int
    eaten: list
    winners: list = dataclasses.field(default_factory=list)

    def move(self, actions):
        """Returns each player's reward and ending, and the number of foods eaten."""
        env, players = self.env, range(len(self.bodies))
        playing = [p for p in players if self.bodies[p]]
        held = {cell for body in self.bodies for cell in body}
        heads = {}
        for p in playing:
            if actions[p] in STRIDES and actions[p] != OPPOSITE[self.headings[p]]:
                self.headings[p] = actions[p]
            heads[p] = neighbor(env, self.bodies[p][0], self.headings[p])

        hungry = env.hunger_period > 0 and self.step > 0 and self.step % env.hunger_period == 0
        ate = [0 for _ in players]
        for p, head in heads.items():
            if head in held or list(heads.values()).count(head) > 1:
                self.bodies[p] = []
                continue
            if head in self.foods:
                self.foods.remove(head)
                ate[p] = 1
                self.eaten[p] += 1
            self.bodies[p] = [head, *self.bodies[p]][: len(self.bodies[p]) + ate[p] - hungry]

        self.step += 1
        longest = max(map(len, self.bodies))
        finished = self.step == env.move_limit or longest == env.rows * env.columns
        if longest == 0:
            self.winners = playing
        elif finished:
            self.winners = [p for p in playing if len(self.bodies[p]) == longest]

        bonus = env.finish_reward * env.num_foods + env.step_reward * env.move_limit
        rewards, endings = [0.0 for _ in players], [False for _ in players]
        for p in playing:
            earned = ate[p] * env.food_reward + (bonus if finished else env.step_reward)
            rewards[p] = earned if self.bodies[p] else env.death_reward
            endings[p] = finished or not self.bodies[p]
        return rewards, endings, sum(ate)

    def empty_cells(self):
        return set(all_cells(self.env)).difference(self.foods, *self.bodies)

    def accept_foods(self, foods, owed):
        """Takes over `foods`, having checked that they are a legal way to place those `owed`."""
        new = set(foods) - set(self.foods)
        assert new <= self.empty_cells()
        assert len(new) == min(owed, len(self.empty_cells()))
        assert sorted(foods) == sorted([*self.foods, *new])
        self.foods = list(foods)

    def mask(self, player):
        return [action != OPPOSITE[self.headings[player]] for action in range(4)]

    def safe_actions(self, player):
        held = {cell for body in self.bodies for cell in body}
        head = self.bodies[player][0]
        legal = [action for action in range(4) if self.mask(player)[action]]
        return [action for action in legal if neighbor(self.env, head, action) not in held]

    def observe(self, player):
        """For the egocentric view, the player must be alive."""
        env, body = self.env, self.bodies[player]
        size = env.rows * env.columns

        def grid(cells, grade=lambda index: 1.0):
            values = np.zeros((env.rows, env.columns))
            for index, cell in enumerate(cells):
                values[cell] = grade(index)
            return values

        def by_index(index):
            return 1 - index / (size + 1)

        others = [other for p, other in enumerate(self.bodies) if p != player]
        rivals = []
        if others:
            rivals = [sum(grid(x[:1]) for x in others), sum(grid(x, by_index) for x in others)]
        if env.observation == "planes":
            back = OPPOSITE[self.headings[player]]
            behind = [neighbor(env, body[0], back)] if body and self.step else []
            own = [grid(body[:1]), grid(behind), grid(body, by_index), grid(body[-1:])]
            return np.stack([grid(self.foods), *own, *rivals], axis=-1)

        def centered(values):
            shift = env.rows // 2 - body[0][0], env.columns // 2 - body[0][1]
            return np.roll(values, shift, (0, 1)).ravel()

        period = env.hunger_period
        hunger = (self.step % period or period) / period if period and self.step else 0
        return np.concatenate(
            [
                centered(grid(body, lambda index: 1 - 0.5 * index / len(body))),
                centered(grid(self.foods)),
                np.eye(4)[self.headings[player]],
                [len(body) / size, self.step / env.move_limit, hunger],
                *map(centered, rivals),
            ]
        )


REWARDS = st.sampled_from([0.0, 0.001, 1.0, -0.5, 3.0])
OPTIONS = st.fixed_dictionaries(
    {
        "hunger_period": st.sampled_from([40, 0, 1, 2, 3, 7]),
        "move_limit": st.sampled_from([200, 1, 5, 20, 45]),
        **dict.fromkeys(["food_reward", "step_reward", "death_reward", "finish_reward"], REWARDS),
    }
)


def random_game(rng, env, players):
    """Snakes that are random walks, some of them long, and foods that are often next to a head."""
    free, bodies, headings = set(all_cells(env)), [], []
    for player in range(players):
        body, heading = [rng.choice(sorted(free))], rng.randrange(4)
        free.remove(body[0])
        spare = len(free) - (players - player - 1)
        for _ in range(rng.randint(0, rng.choice([min(spare, 3), spare // (players - player)]))):
            ways = [way for way in range(4) if neighbor(env, body[0], way) in free]
            if ways:
                heading = rng.choice(ways)
                body.insert(0, neighbor(env, body[0], heading))
                free.remove(body[0])
        bodies.append(body)
        headings.append(heading)
    near = {neighbor(env, body[0], way) for body in bodies for way in range(4)}
    places = sorted(sorted(free), key=lambda cell: rng.random() - 0.8 * (cell in near))
    step, eaten = rng.randrange(env.move_limit), [rng.randrange(5) for _ in bodies]
    return Game(env, bodies, headings, places[: env.num_foods], step, eaten)


def random_action(rng, game, player):
    """Mostly a safe move, to food if it can, so that games last. Otherwise any number."""
    safe = game.safe_actions(player) if game.bodies[player] else []
    if not safe or rng.random() < 0.12:
        return rng.choice([0, 1, 2, 3, -1, 4, 256, 258, -(2**31), 2**31 - 1])
    feeding = [a for a in safe if neighbor(game.env, game.bodies[player][0], a) in game.foods]
    return rng.choice(feeding or safe)
