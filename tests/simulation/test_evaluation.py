"""What an evaluation reports beside its returns."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import spaces
from jaxrl.networks import MLP
from jaxrl.simulation import Summary
from jaxrl.training.members import MemberResult
from jaxrl.training.scorer import Score, Scorer
from jaxrl.wrappers import ScaleReward, TimeLimit

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Toss(jaxrl.Env):
    """Pays 1 for each of two steps. One side of a coin shows, so `both` is 0 in every episode."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0), jax.random.bernoulli(key)

    def step(self, key, state, action):
        steps, heads = state[0] + 1, state[1]
        totals = {"heads": heads, "tails": ~heads, "both": heads & ~heads}
        return (steps, heads), jaxrl.Outcome(1.0, steps == 2, False, {"totals": totals})

    def observe(self, state):
        return jnp.int32(0)

    def overall_totals(self, means):
        return {"both": means["heads"] * means["tails"], "lead": means["heads"] - means["tails"]}


def still(key, carry, observation, mask):
    return carry, jnp.int32(0), None


def returns_lines(summary):
    return [line for line in str(summary).splitlines() if "return" in line]


def test_under_a_reward_wrapper_it_gives_the_tasks_own_returns_too():
    scaled = jaxrl.evaluate(KEY, ScaleReward(Toss(), 10), still, 3, num_envs=2)
    assert (scaled.returns.tolist(), scaled.task_returns.tolist()) == ([20] * 3, [2] * 3)
    assert returns_lines(scaled.summary) == [
        "episode return  20 ± 0 (n = 3)",
        "task return     2 ± 0 (n = 3)",
    ]


def test_its_summary_marks_cut_episodes_and_nan_also_when_merged():
    def broken(key, carry, observation, mask):
        return carry, jnp.int32(0), {"value": jnp.float32(jnp.nan)}

    cut, failed = (
        jaxrl.evaluate(KEY, Toss(), still, 3, max_steps=1),
        jaxrl.evaluate(KEY, Toss(), broken, 3),
    )
    assert returns_lines(cut.summary) == ["episode return  1 ± 0 (n = 3) (cut)"]
    assert returns_lines(failed.summary) == ["episode return  2 ± 0 (n = 3) (its policy gave NaN)"]
    assert (cut.saw_nan, failed.saw_nan, cut.task_returns.tolist()) == (False, True, [1] * 3)
    both = ["episode return  1.5 ± 0.5 (n = 6) (cut) (its policy gave NaN)"]
    assert returns_lines(cut.summary.merge(failed.summary)) == both
    stacked = jax.tree.map(lambda *x: jnp.stack(x), cut.summary, failed.summary)
    assert returns_lines(stacked.merge_axis()) == both
    assert Summary.empty().merge(cut.summary).episode_return.mean == 1


def test_overall_totals_come_from_the_means_in_logs_and_in_every_evaluation():
    agent = jaxrl.PQN(TimeLimit(Toss(), 9), MLP(()), num_envs=16, rollout_steps=2, batch_size=32)
    state, rows = jaxrl.train(KEY, agent, 64, 1, eval_every=64)
    policy = agent.policy(state)
    final = Scorer(policy, 50).final(policy, 0)[0].as_json()  # in two batches
    names = "heads", "both", "lead"
    for row, key in ((rows, "episode_{}"), (rows, "eval_{}_mean"), (final, "eval_{}_mean")):
        heads, both, lead = (np.asarray(row[key.format(x)]).item() for x in names)
        assert 0 < heads < 1
        assert (both, lead) == pytest.approx((heads * (1 - heads), 2 * heads - 1), abs=1e-6)


def test_the_failure_of_a_policy_without_a_seed_names_none():
    score = Score({"eval_return_mean": None}, 1, 0, saw_hidden_state=False, error="NaN")
    assert MemberResult(0, None, None, score).as_json()["error"] == "member 0: NaN"
