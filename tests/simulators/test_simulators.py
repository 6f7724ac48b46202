"""The real Box2D, MuJoCo, ale-py and EnvPool."""

import json
import time

import envpool
import gymnasium
import jax
import numpy as np
import pytest
import tomli_w
from gymnasium import wrappers
from PIL import Image

import jaxrl
from jaxrl._trees import size_in_bytes
from jaxrl.host import tape
from jaxrl.networks import MLP
from jaxrl.runs.config.sources import presets
from tests.host.support import PPO, assert_stores, config, plain_loop, stored
from tests.runs.support import assert_same_run, cli, rows, spawn, wait

KEY = jax.random.key(0)
SAC = {"name": "sac", "num_envs": 2, "capacity": 512, "batch_size": 8, "learning_starts": 64}
ATARI = ("gymnasium/ALE/Breakout-v5", "envpool/Breakout-v5")


def longer(name, steps, **changes):
    every = {"log_every": steps // 10, "chunk_steps": steps // 10, "eval_max_steps": 50}
    return config(name, total_steps=steps, eval_episodes=2, **every) | changes


@pytest.mark.parametrize(
    "raw",
    [
        longer("gymnasium/LunarLander-v3", 12_000, agent=PPO),
        longer("gymnasium/Hopper-v5", 6000, agent=SAC),
        longer("gymnasium/Taxi", 12_000),
        longer(ATARI[0], 2000),
        longer("envpool/Hopper-v4", 6000, agent=SAC),
        longer("OwnGenerator", 12_000),
    ],
    ids=lambda raw: raw["env"]["name"],
)
def test_a_run_that_is_killed_and_resumed_ends_as_an_unbroken_one(raw, tmp_path):
    jaxrl.run(raw, tmp_path / "whole")
    folder = tmp_path / "killed"
    (tmp_path / "run.toml").write_text(tomli_w.dumps(raw))
    process = spawn("train", tmp_path / "run.toml", "--out", folder)
    halfway = raw["total_steps"] // 2
    while process.poll() is None:
        if any(int(x.name) >= halfway for x in folder.glob("checkpoints/*0")):
            process.kill()
        time.sleep(0.005)
    assert wait(process).status == -9
    assert not (folder / "result.json").exists()
    jaxrl.resume(folder)
    assert_same_run(folder, tmp_path / "whole")
    assert "mujoco" in json.loads((folder / "run.json").read_text())["launches"][0]["versions"]


@pytest.mark.parametrize(
    ("name", "steps", "needs_all"),
    [
        ("gymnasium/LunarLander-v3", 2500, False),
        ("gymnasium/HalfCheetah-v5", 2500, False),
        (ATARI[0], 5300, False),
        ("gymnasium/BipedalWalker-v3", 2500, True),  # its world outlives an episode
        (ATARI[1], 400, True),
    ],
)
def test_instances_are_rebuilt_from_their_last_episodes_where_those_suffice(
    name, steps, needs_all, monkeypatch
):
    if not needs_all:
        monkeypatch.setattr(tape, "MOST_BYTES", 0)
    env = jaxrl.envs.make(name)
    actions = np.asarray(env.action_space.batched(steps).sample(KEY))[:, None]

    def play(instances, actions):
        return [instances.step(action).following.observation.tobytes() for action in actions]

    with env.open_instances([3]) as instances:
        instances.reset([3])
        play(instances, actions)
        with env.reopen(instances.save(), 1) as again:
            assert play(instances, actions[:500]) == play(again, actions[:500])


def collected(name, steps, **options):
    """What DQN stores of two instances, and their seeds."""
    env = jaxrl.envs.make(name, **options)
    agent = jaxrl.DQN(env, MLP(()), num_envs=2, capacity=2 * steps, learning_starts=10**6)
    roots, opened = [], type(env).open_instances
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(env), "open_instances", lambda *x: roots.extend(x[1]) or opened(*x))
        state, logged = jaxrl.train(KEY, agent, 2 * steps, 1)
    return stored(agent, state), logged, [tape.Tape(x, [[0, 0]]).seed() for x in roots], roots


def test_atari_stores_the_games_frames_and_reports_its_own_score():
    batch, logged, seeds, _ = collected(
        "gymnasium/ALE/SpaceInvaders-v5", 300, max_episode_steps=140
    )
    scores = []
    for column, seed in enumerate(seeds):
        game = wrappers.AtariPreprocessing(gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1))
        game = wrappers.FrameStackObservation(wrappers.TimeLimit(game, 140), 4)
        steps = list(plain_loop(game, [seed, None, None], batch.action[:, column]))
        clipped = [(seen, min(reward, 1), *rest) for seen, reward, *rest in steps]
        assert_stores(batch, column, clipped, lambda stack: np.moveaxis(stack, 0, -1))
        scores.append(sum(step[1] for step in steps[:280]))
    assert logged["episode_task_return"][0] == sum(scores) / 4 > logged["episode_return"][0] > 0


@pytest.mark.parametrize(("task", "limit"), [("CartPole-v1", 12), ("SpaceInvaders-v5", 70)])
def test_envpool_stores_what_its_own_loop_gives_less_the_steps_that_reset(task, limit):
    batch, _, _, roots = collected(f"envpool/{task}", 150, max_episode_steps=limit)
    assert batch.truncated.any()
    for column in range(2):
        pool = envpool.make_gymnasium(task, seed=roots[0] + column, max_episode_steps=limit)
        [observation], steps = pool.reset()[0], []
        for action in batch.action[:, column]:
            successor, reward, *ends = (x[0] for x in pool.step(action[None])[:4])
            steps.append((observation, min(reward, 1), *ends, successor))
            observation = pool.step(action[None])[0][0] if any(ends) else successor
        assert_stores(batch, column, steps, lambda seen: np.moveaxis(seen, 0, -1))


@pytest.mark.parametrize("name", ATARI)
def test_replay_for_atari_takes_at_most_7500_bytes_a_transition(name):
    agent = jaxrl.DQN(jaxrl.envs.make(name), num_envs=8, capacity=100_000)
    assert 84 * 84 < size_in_bytes(jax.eval_shape(agent.replay.init)) / 100_000 <= 7500


def test_taxis_mask_is_kept_to():
    batch, *_ = collected("gymnasium/Taxi", 200)
    assert not batch.action_mask.all()
    assert (batch.reward != -10).all()  # the price of an illegal pick-up or drop-off


def test_ale_pys_vector_environment_gives_way_to_the_games_own_score():
    jaxrl.envs.make(ATARI[0])
    agent = jaxrl.PPO(gymnasium.make_vec("ALE/Breakout-v5", 8))
    assert (agent.num_envs, agent.env.observation_space.shape) == (8, (84, 84, 4))
    assert agent.env.host_facts.changes_rewards


def test_a_simulator_that_was_changed_after_it_was_made_is_not_copied_without_that():
    env = gymnasium.make("Hopper-v5")
    assert jaxrl.SAC(env).env.as_table()["name"] == "gymnasium/Hopper-v5"
    lander = gymnasium.make("LunarLander-v3", gravity=-5.0, render_mode="rgb_array")
    assert jaxrl.PPO(lander).env.as_table()["gravity"] == -5
    env.unwrapped.model.body_mass *= 2
    with pytest.raises(ValueError, match="plays otherwise than a copy"):
        jaxrl.SAC(env)


@pytest.mark.parametrize("name", ["gymnasium/LunarLander-v3", *ATARI])
def test_check_env_and_render(name, tmp_path):
    assert cli("check-env", name).status == 0
    jaxrl.run(longer(name, 20), tmp_path)
    assert cli("render", tmp_path, "--games", 2, "--max-steps", 20).status == 0
    with Image.open(tmp_path / "game.gif") as gif:
        assert gif.n_frames == 21


@pytest.mark.parametrize("preset", [x for x, text in presets().items() if '"gymnasium/' in text])
def test_a_preset_starts(preset, tmp_path):
    short = {"total_steps": 16, "eval_episodes": 1, "eval_every": 0, "pictures": False}
    [member] = jaxrl.run(preset, tmp_path, overrides=short)["members"]
    assert np.isfinite(member["eval_return_mean"])
    assert rows(tmp_path)
