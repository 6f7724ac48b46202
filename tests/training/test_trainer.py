"""The trainer by itself, with no config and no folder."""

import dataclasses

import jax
import numpy as np

import jaxrl
from jaxrl.training.members import Member
from jaxrl.training.population import Population
from jaxrl.training.recipe import Leg, Recipe
from jaxrl.training.trainer import Trainer
from tests.runs.scripted import Echo, Scripted

RECIPE = Recipe(
    legs=[Leg(60, 60)],
    log_every=20,
    eval_every=10,
    curve_episodes=2,
    eval_episodes=4,
    eval_max_steps=None,
    stop_at_return=10.0,
    chunk_steps=10,
    records_a_game=False,
    compiler_options={},
)
# The first trains to the end, the second reaches 12 at step 30, and the third breaks at step 50.
AGENTS = [Scripted(Echo()), Scripted(Echo(), gain=2.0), Scripted(Echo(), breaks_at=50)]


def compiled():
    members = [Member(n, n, n, n, {}, agent, {}) for n, agent in enumerate(AGENTS)]
    trainer = Trainer(members, RECIPE, Population(AGENTS, [x.seeds for x in members], 60))
    trainer.compile()
    return trainer


def untimed(chunks):
    return [{k: x for k, x in row.items() if "second" not in k} for c in chunks for row in c.rows]


def test_another_trainer_goes_on_from_a_snapshot_to_the_same_rows_and_results():
    first, second = compiled(), compiled()
    first.start()
    assert untimed(first.chunks(until=35))[-1]["step"] == 40
    halfway = first.snapshot()
    rest = untimed(first.chunks())
    assert [status.diverged_at for status in halfway.statuses] == [None] * 3

    second.restore(halfway)
    assert untimed(second.chunks()) == rest
    ended, stopped, broken = results = list(first.results(last := first.snapshot()))
    assert list(second.results(second.snapshot())) == results
    assert (ended.score.task_return, ended.best[0], ended.best[1].task_return) == (4, 30, 6)
    assert (stopped.score.task_return, stopped.stopped_at) == (12, 30)
    assert (broken.score, broken.state_digest, "at step 50" in broken.error) == (None, None, True)
    assert last.statuses[2].weights["action"] == 3  # as of the last snapshot in which it was finite


@dataclasses.dataclass(frozen=True, kw_only=True)
class Renamed(Scripted):
    """Its clock has another name."""

    def init(self, key, total_steps=80):
        state = super().init(key, total_steps)
        return {"action": state["action"], "time": state["clock"]}

    def step(self, state):
        state, metrics = super().step({"action": state["action"], "clock": state["time"]})
        return {"action": state["action"], "time": state["clock"]}, metrics


def test_train_goes_on_from_a_clock_of_any_name():
    key, agent = jax.random.key(0), Renamed(Echo())
    state, _ = jaxrl.train(key, agent, 20, 2)
    np.testing.assert_array_equal(jaxrl.train(key, agent, 20, 2, state=state)[1]["step"], [30, 40])
