"""Names, configs and the commands, on host environments."""

import sys
import tomllib

import gymnasium
import jax
import numpy as np
import pytest
import tomli_w
from gymnasium import wrappers
from PIL import Image

import jaxrl
from jaxrl.runs.config.parts import build_env, describe_agent
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from tests.host import games
from tests.host.support import PPO, config
from tests.runs.support import cli, edit, members, rows


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("painted") / "run"
    jaxrl.run(config("Painted", pictures=True), folder)
    return folder


def test_eval_repeats_the_runs_own_score(painted):
    shown = cli("eval", painted, "--episodes", 6)
    assert f"{members(painted)[0]['eval_return_mean']:.2f}" in shown.out


def test_the_gif_has_the_environments_own_frames_at_its_own_rate(painted):
    with Image.open(painted / "game.gif") as gif:
        assert gif.info["duration"] == 40
        gif.seek(1)
        assert gif.convert("RGB").getpixel((0, 0)) == (40, 0, 200)


def test_commands_that_need_a_pure_environment_say_so(painted):
    cli("eval", painted, "--search", 4).assert_error(2, "search needs an environment written in")
    cli("play", painted).assert_error(2, "jaxrl render")


@pytest.mark.slow
def test_an_export_takes_and_gives_what_the_environment_does(tmp_path):
    raw = config("nested", total_steps=16, log_every=16, pictures=True)
    raw["agent"] = PPO
    jaxrl.run(raw, tmp_path)
    assert (tmp_path / "game.gif").exists()
    assert cli("export", tmp_path).status == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes()))
    policy, env = jaxrl.load_policy(tmp_path), games.nested()
    for _ in range(8):
        seen = env.observation_space.sample()
        [action] = exported.call({"0": np.int32([seen[0]]), "1": seen[1][None]})
        own = policy(jax.random.key(0), None, policy.env.to_observation(seen))[1]
        np.testing.assert_array_equal(action, policy.env.to_action(own))
        assert env.action_space.contains(np.asarray(action))


def test_scores_are_the_tasks_own_under_a_wrapper_that_changes_rewards(tmp_path):
    clip = {"name": "clip-reward", "min_reward": 0.0, "max_reward": 0.0}
    raw = config("gymnasium/cartpole", env__wrappers=[clip], env__max_episode_steps=5)
    [entry] = jaxrl.run(raw, tmp_path)["members"]
    assert (entry["eval_return_mean"], entry["eval_task_return_mean"]) == (0, 5)
    assert {(row["episode_return"], row["episode_task_return"]) for row in rows(tmp_path)} == {
        (0, 5)
    }
    table = tomllib.loads((tmp_path / "config.toml").read_text())["env"]
    assert (table["name"], table["wrappers"][0]["name"]) == ("gymnasium/CartPole-v1", "ClipReward")


@pytest.mark.slow
def test_each_seed_of_several_trains_as_it_would_alone(tmp_path):
    jaxrl.run(config(seeds=2, agent__learning_rate=0.0), tmp_path / "both")
    jaxrl.run(config(seed=1, agent__learning_rate=0.0), tmp_path / "second")
    first, second = (rows(tmp_path / "both")[n::2] for n in range(2))
    returns = [
        [row["episode_return"] for row in x] for x in (first, second, rows(tmp_path / "second"))
    ]
    assert returns[0] != returns[1]
    assert returns[1] == pytest.approx(returns[2])


@pytest.mark.slow
def test_tuning_goes_from_rung_to_rung(tmp_path):
    pytest.importorskip("optuna")
    raw = config() | {"search": {"agent.learning_rate": {"low": 1e-4, "high": 1e-1}}}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(raw))
    done = cli("tune", tmp_path / "study.toml", "--trials", 2, "--out", tmp_path / "study")
    assert done.status == 0, done
    assert "agent.learning_rate" in done.out


def test_options_reach_the_environment():
    lake = jaxrl.envs.make("gymnasium/FrozenLake-v1", desc=["SF", "FG"], is_slippery=False)
    assert lake.observation_space.n == 4
    assert jaxrl.envs.make("tests.host.games:walk", continuous=True).action_space.shape == (1,)
    assert cli("check-env", "tests.host.games:Walk", "--set", "masked=true").status == 0


@pytest.mark.parametrize(
    ("name", "setting", "phrase"),
    [
        ("gymnasium/CartPole-v9", "subprocesses=false", "did you mean CartPole-v1?"),
        ("ALE/Pong-v5", "subprocesses=false", "write gymnasium/ALE/Pong-v5"),
        ("gymnasium/Pendulum-v1", "gg=1", "gg is not an option"),
        ("gymnasium/Pendulum-v1", "g=high", "g must be a number"),
        ("gymnasium/Pendulum-v1", "wrappers=frame-stack", "FrameStackObservation"),
        ("tests.host.games:walk", "colour=1", "unexpected keyword argument 'colour'"),
        ("tests.host.games:Echo", "subprocesses=false", "observation_space"),
        ("tests.host.support:config", "subprocesses=false", "must give one gymnasium.Env"),
    ],
)
def test_bad_names_and_options_are_refused(name, setting, phrase):
    cli("check-env", name, "--set", setting).assert_error(2, phrase)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("gymnasium/CartPole-v1", "gymnasium", "gymnasium"),
        ("envpool/Pong-v5", "envpool", "envpool"),
        ("gymnasium/Hopper-v5", "gymnasium.envs.mujoco.hopper_v5", "mujoco"),
        ("gymnasium/LunarLander-v3", "gymnasium.envs.box2d.lunar_lander", "box2d"),
    ],
)
def test_a_missing_extra_gives_its_install_command(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    cli("check-env", name).assert_error(2, f'pip install ".[{extra}]"')


def test_a_folder_cannot_call_a_function_of_its_own_choosing(painted, tmp_path):
    for file in (painted / "policy").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    wish = '"os:getcwd"'
    edit(tmp_path / "member-0.toml", '"tests.host.games:Painted"', wish)
    cli("eval", tmp_path).assert_error(2, "would call this function", "--trust")


def test_an_object_is_written_in_a_config_only_if_that_makes_the_same_task():
    def table(env):
        return describe_agent(jaxrl.PPO(env, batch_size=32))["env"]

    made = wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1", g=3.0), 2)
    expected = {"name": "gymnasium/Pendulum-v1", "g": 3.0, "max_episode_steps": 200}
    assert table(made).items() >= expected.items()
    assert table(made)["wrappers"][0].items() >= {"stack_size": 2}.items()
    assert table(games.walks(2))["name"] == "tests.host.games:Walk"
    assert table(gymnasium.make_vec("CartPole-v1", 2))["name"] == "gymnasium/CartPole-v1"
    assert table(games.Walk(limit=500))["limit"] == 500
    assert table(gymnasium.make("MountainCar-v0").unwrapped)["max_episode_steps"] == 0
    skipping = wrappers.MaxAndSkipObservation(gymnasium.make("MountainCar-v0").unwrapped, 4)
    outer = table(wrappers.TimeLimit(skipping, 500))["wrappers"][1]
    assert outer == {"name": "TimeLimit", "max_episode_steps": 500}
    made.unwrapped.m = 2.0
    (car := gymnasium.make("MountainCar-v0")).unwrapped.goal_position = 0.1
    causes = [(made, "another task"), (car, "another task"), (games.Optioned(3), "another task")]
    for env, cause in [*causes, (games.noisy(), "a value that TOML can hold")]:
        with pytest.raises(ValueError, match=f"{cause}.*module:function"):
            table(env)


def first_steps(env, count):
    with env.open_instances([0]) as instances:
        instances.reset([0])
        return [instances.step(np.ones(1, np.int32)) for _ in range(count)]


def test_a_copys_lambda_reads_the_copy():
    inner = games.Walk(wind=0)
    env = jaxrl.from_gymnasium(wrappers.TransformReward(inner, lambda _: inner.steps))
    steps = [(x.reward[0], x.task_reward[0]) for x in first_steps(env, 3)]
    assert steps == [(1, 0), (2, 0), (3, 0)]


def test_options_keep_their_types_or_get_those_of_the_constructor():
    def given(env):
        return env._maker()()[0].given

    name = "tests.host.games:Optioned"
    env = jaxrl.envs.make(name, goal=(3, 3), render=True, cap=None)
    assert given(env) == ((3, 3), (), None, True, None)
    with pytest.raises(ValueError, match="annotate that argument"):
        env.as_table()
    goal, pair, prices, *_ = given(
        build_env({"name": name, "goal": (1,), "pair": [2], "prices": [3]})[0]
    )
    assert (goal, pair, (2 * prices).tolist()) == ([1], (2,), [6])


@pytest.mark.parametrize("name", ["tests.host.games:Limited", "gymnasium/Limited-v0"])
def test_a_class_that_takes_the_limit_gets_it(name):
    steps = first_steps(jaxrl.envs.make(name, max_episode_steps=5), 5)
    assert [bool(x.truncated[0]) for x in steps] == [False] * 4 + [True]


def test_another_name_on_a_runs_config_brings_its_own_defaults():
    stored = resolve(config("gymnasium/FrozenLake-v1", env__is_slippery=False))[0].as_dict()
    _, [member] = resolve(apply_overrides(stored, {"env.name": "gymnasium/FrozenLake8x8-v1"}))
    assert member.agent.env.observation_space.n == 64
    assert member.tables["env"]["is_slippery"] is False


@pytest.mark.parametrize(("name", "warnings"), [("Text", []), ("Blind", ["MUJOCO_GL", "closed"])])
def test_without_pictures_the_observations_are_drawn(name, warnings, painted, tmp_path):
    for file in (painted / "policy").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    edit(tmp_path / "member-0.toml", "Painted", name)
    done = cli("render", tmp_path)
    assert (done.status, (tmp_path / "game.gif").exists()) == (0, True)
    assert all(phrase in done.err for phrase in warnings)
