import re
import subprocess
import sys

import pytest
from PIL import Image

import jaxrl
from jaxrl.agents import AGENTS
from jaxrl.cli.commands import app
from jaxrl.envs import names
from jaxrl.runs.config.sources import presets
from jaxrl.runs.reports.gif import CAPTION_HEIGHT
from jaxrl.wrappers import WRAPPERS
from tests.runs.support import (
    ROOT,
    SAVE_EVERY_ROW,
    cli,
    compilations,
    members,
    write_config,
)

MY_MODULE = """
import dataclasses
import signal

import jax.numpy as jnp

import jaxrl
from tests.toys import Corridor


@dataclasses.dataclass(frozen=True)
class MyEnv(Corridor):
    def render(self, state):
        red = (jnp.arange(5) == state["cell"])[None, :, None] * jnp.array([255, 0, 0])
        return red.astype(jnp.uint8)


class CtrlC(jaxrl.Logger):
    def log(self, row):
        if row["step"] == 80:
            signal.raise_signal(signal.SIGINT)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_users_env_in_the_current_folder_trains_resumes_and_renders(tmp_path):
    (tmp_path / "my_module.py").write_text(MY_MODULE)
    config = write_config(tmp_path / "[red]é $1.toml", SAVE_EVERY_ROW)
    settings = ["env.name=my_module:MyEnv", "loggers=[my_module:CtrlC]", "pictures=True"]
    settings += ["env.wrappers={name=time-limit,max_steps=6}"]
    ending = cli("train", config, "--seed", 3, *(f"--set={setting}" for setting in settings))

    [folder] = (path.relative_to(tmp_path) for path in (tmp_path / "runs").iterdir())
    assert ending.status == 130
    assert ending.err == f"stopped at step 80; continue with: jaxrl resume '{folder}'\n"
    assert "dqn on my_module:MyEnv, seed 3, 160 steps\ndevice: cpu" in ending.out
    assert f"folder: runs/{config.stem}-" in ending.out
    assert re.search(
        r"step  80   50%  [\d,]+ steps/s  return \d\.\d\d  \d:\d\d:\d\d left", ending.out
    )
    assert "\x1b" not in ending.out

    ending = cli("resume", folder, "--render")
    assert ending.status == 0
    assert ending.err == "warning: --render needs a terminal, so no game is shown\n"
    assert f"saved in {folder}" in ending.out
    assert members(folder)[0]["eval_length_mean"] <= 6
    with Image.open(folder / "curve.png") as curve:
        assert curve.format == "PNG"

    assert (folder / "game.gif").exists()
    assert cli("render", folder, "--out", "mine.gif").status == 0
    with Image.open("mine.gif") as gif:
        picture = gif.convert("RGB").crop((0, 0, gif.width, gif.height - CAPTION_HEIGHT))
        assert {color for _, color in picture.getcolors()} == {(0, 0, 0), (255, 0, 0)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("snake-dqm", "did you mean snake-dqn?"),
        ("missing.toml", "cannot read missing.toml"),
        ("snake-dqn --set env.name=snek", "did you mean snake?"),
        ("snake-dqn --set env.name=no_such_module:Env", "importing no_such_module failed"),
        ("snake-dqn --set env.name=pathlib:Path", "subclass of jaxrl.Env"),
        ("snake-dqn --set agent.name=dqm", "did you mean dqn?"),
        ("snake-dqn --set agent.gama=0.9", "did you mean gamma?"),
        ("snake-dqn --set agnet.gamma=0.9", "did you mean agent?"),
        ("snake-dqn --set total_step=5", "did you mean total_steps?"),
        ("snake-dqn --set gamma=0.9", "did you mean agent.gamma?"),
        ("snake-dqn --set network.total_steps=5", "total_steps is a top-level key"),
        ("snake-dqn --set agent.gamma", "KEY=VALUE"),
        (
            "snake-dqn --set agent.gamma=[/bold]high",
            "agent.gamma must be a number, got '[/bold]high'",
        ),
        ("snake-dqn --set agent.gamma=0,9", "agent.gamma must be a number"),
        ("snake-dqn --set agent.gamma='0.9'", "agent.gamma must be a number, got '0.9'"),
        ("snake-dqn --set agent.gamma=nan", "agent.gamma must be"),
        ("snake-dqn --set total_steps=1.5", "total_steps must be an integer"),
        ("snake-dqn --set agent.num_envs=-1", "agent.num_envs must be greater than or equal to 1"),
        ("snake-dqn --set agent.batch_size=1e7", "agent.batch_size must be at most"),
        ("snake-dqn --set env.rows=0 --set env.columns=0", "env.rows must be"),
        ("snake-dqn --set env=snake", "env must be a table"),
        ("snake-dqn --set env.wrappers=time-limit", "max_steps is required"),
        ("snake-dqn --set env.wrappers=flaten", "did you mean flatten?"),
        ("snake-dqn --set loggers=tensorbord", "did you mean tensorboard?"),
        ("snake-dqn --set \x1b[2J=1", r"\x1b[2J is not"),
        ("snake-dqn --seed -1", "seed must be"),
        ("snake-dqn --seed 4294967295 --seeds 2", "seed + seeds - 1 must be"),
        ("snake-dqn --seeds 0", "seeds must be"),
        ("snake-dqn --seeds 1e6", "at most 10000"),
        ("snake-dqn --seeds 2 --set env_seed=1 --set agent_seed=1", "seeds must be 1 when"),
        ("snake-dqn --sweep seed=1,2", "seed cannot be swept"),
        ("snake-dqn --sweep agent.gamma=0.9,2", "agent.gamma must be"),
        ("snake-dqn --sweep env.name=snake,Snake", "must not repeat"),
        ("snake-dqn --sweep agent.tau=0,1 --set agent.tau=1", "given twice"),
        ("snake-dqn --platform GPU", "platform is gpu, but JAX finds no such device"),
        ("snake-dqn --platform abacus", "--platform"),
        ("snake-dqn --sed 1", "--seed"),
        ("", "Missing argument"),
    ],
)
def test_bad_input_gets_one_line_before_anything_compiles(tmp_path, arguments, message):
    with compilations() as events:
        cli("train", *arguments.split()).assert_error(2, message)
    assert events == []
    assert list(tmp_path.iterdir()) == []


def test_list_names_everything_that_a_config_can():
    ending = cli("list")
    assert ending.status == 0
    described = {line.split()[0] for line in ending.out.splitlines() if len(line.split()) > 1}
    assert described >= {*presets(), *names(), *AGENTS, *WRAPPERS, "mlp", "cnn"}


def test_help_describes_every_command_in_full():
    ending = cli()
    assert ending.status == 0
    for command in app.registered_commands:
        assert command.callback.__doc__ in ending.out
    assert cli("--version").out == f"jaxrl {jaxrl.__version__}\n"


def test_help_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl", "train", "--help"]
    ending = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    imported = {line.rpartition("|")[2].strip() for line in ending.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "matplotlib", "orbax"}


def test_check_env_exits_by_what_it_finds():
    assert cli("check-env", "tests.toys:Counting").status == 0
    ending = cli("check-env", "tests.toys:Counting", "--set", "env.reward=nan")
    assert ending.status == 1
    assert "reward" in ending.out
    cli("check-env", "snek").assert_error(2, "did you mean snake?")
