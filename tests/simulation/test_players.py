import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import VectorEnv, spaces
from jaxrl.simulation import PlayerBatch, route_actions, summarize
from tests.simulation.games import Table, plain, rows
from tests.simulation.test_vector import start, step
from tests.toys import Counting

route = jax.jit(route_actions)


def at_rounds(envs, rounds):
    """Round 0 has players 0, 1 and 2; round 1 has 0 and 2; round 2 has 2 alone."""
    return dataclasses.replace(start(envs), env_state=jax.device_put(np.int32(rounds)))


def test_absent_players_are_invalid_and_the_game_resets_when_all_have_left():
    envs = VectorEnv(Table(), 3)
    state = at_rounds(envs, [0, 1, 2])
    playing = [[1, 1, 1], [1, 0, 1], [0, 0, 1]]
    assert jax.jit(envs.active)(state).tolist() == playing
    state, transition = step(envs, state, np.full((3, 3), 7))
    assert transition.valid.tolist() == playing
    assert transition.reward.tolist() == [[7, 7, 7], [7, 0, 7], [0, 0, 7]]
    assert transition.terminated.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert transition.next_observation[2].tolist() == [30, 31, 32]
    assert transition.action_mask.shape == (3, 3, 10)
    assert state.env_state.tolist() == [1, 2, 0]


def test_a_player_batch_has_a_row_for_each_player():
    batch = PlayerBatch(VectorEnv(Table(), 2))

    @jax.jit
    def both_ways(state, actions):
        snapshots = batch.advance(state, actions)[1]
        looks = [
            jax.vmap(batch.look)(x) for x in (snapshots.observation, snapshots.next_observation)
        ]
        return batch.observe(state), batch.step(state, actions)[1], looks

    seen, row, looks = plain(both_ways(at_rounds(batch.envs, [0, 1]), np.arange(1, 7)))
    assert seen == row.observation == [0, 1, 2, 10, 11, 12]
    assert (row.reward, row.valid) == ([1, 2, 3, 4, 0, 6], [1, 1, 1, 1, 0, 1])
    assert row.env_id == row.info["round"] == [0, 0, 0, 1, 1, 1]
    assert row.info["seat"] == [0, 1, 2, 0, 1, 2]
    assert looks == [(seen, row.action_mask), (row.next_observation, row.next_action_mask)]


def test_one_policy_plays_all_seats_and_absent_ones_are_not_counted():
    envs = VectorEnv(Table(), 2)

    def policy(key, carry, observation, mask):
        return carry, observation % 10 + 1, None

    @jax.jit
    def run(key, state):
        steps = jaxrl.rollout(key, envs, policy, state, 3)[2]
        return summarize(steps)[1], jaxrl.evaluate(key, envs.env, policy, 2)

    summary, result = run(jax.random.key(0), start(envs))
    assert (result.returns.tolist(), result.lengths.tolist()) == ([[2, 2, 9]] * 2, [[2, 1, 3]] * 2)
    for found in (summary, result.summary):
        assert (int(found.step_reward.count), int(found.episode_return.count)) == (12, 6)
        assert found.episode_return.mean == pytest.approx(13 / 3)


def test_rows_reach_their_instances_in_order():
    envs = VectorEnv(Table(), 3)
    routed = route(envs, start(envs), np.array([1, 0, 1]), np.array([7, 8, 9]))
    assert routed.actions.tolist() == [[8, 0, 0], [7, 9, 0], [0, 0, 0]]
    assert routed.received.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]


def test_shared_fields_follow_the_position_of_env_id():
    envs = VectorEnv(Table(shared=True), 3)
    assert envs.action_space["shared"] == spaces.Discrete(5, (3,))
    state, ids = start(envs), np.array([1, 0])
    tags, actions = np.array([1, 0, 1]), np.array([7, 8, 9])
    routed = route(envs, state, tags, actions, env_id=ids, shared=np.array([2, 3]))
    state, transition = step(envs, state, routed.actions, ids)
    assert transition.reward.tolist() == [[14, 18, 0], [24, 0, 0]]
    assert state.env_state.tolist() == [1, 1, 0]


def vectors(low, high, size):
    return st.lists(st.integers(low, high), min_size=size, max_size=size)


@given(rounds=vectors(0, 2, 3), tags=vectors(-2, 4, 7), ids=vectors(-1, 3, 3))
def test_routing_under_jit_drops_what_it_cannot_deliver(rounds, tags, ids):
    envs = VectorEnv(Table(), 3)
    seats = {i: [p for p in range(3) if rounds[i] < envs.env.stays[p]] for i in {*ids} & {0, 1, 2}}
    expected, delivered = np.zeros((3, 3), int), []
    for action, tag in enumerate(tags, start=1):
        delivered.append(bool(seats.get(tag)))
        if delivered[-1]:
            expected[ids.index(tag), seats[tag].pop(0)] = action
    state = at_rounds(envs, rounds)
    routed = route(envs, state, np.array(tags), np.arange(1, 8), env_id=np.array(ids))
    assert plain(rows(routed, ...)) == type(routed)(*plain([expected, expected > 0]), delivered)


@pytest.mark.parametrize(
    ("tags", "options", "message"),
    [
        ([1, 1, 1], {}, "row 2 is for instance 1, which has only 2 active players"),
        ([0, 2, 0], {}, "row 1 is for instance 2, which is not in env_id"),
        ([0, 3, 0], {}, "env_id must be from 0 to 2, got 3"),
        ([0, 0], {}, r"actions must have shape \(2,\), got \(3,\)"),
        ([0, 0, 0], {"shared": [1, 1]}, "shared must match the env's shared_action_space"),
    ],
)
def test_routing_known_values_raises(tags, options, message):
    envs = VectorEnv(Table(), 3)
    with pytest.raises(ValueError, match=message):
        route_actions(envs, at_rounds(envs, [0, 1, 2]), tags, [7, 8, 9], env_id=[0, 1], **options)


def test_the_wrong_kind_of_game_or_too_many_players_is_named():
    envs = VectorEnv(Table(), 3)
    with pytest.raises(ValueError, match=r"actions must have shape \(3, 3\), got \(3, 4\)"):
        envs.step(start(envs), np.zeros((3, 4), int))
    with pytest.raises(ValueError, match="env has shared action fields"):
        PlayerBatch(VectorEnv(Table(shared=True), 2))
    with pytest.raises(ValueError, match="envs must hold a MultiPlayerEnv"):
        route_actions(VectorEnv(Counting(), 3), None, [0], [0])
