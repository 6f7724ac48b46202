"""A folder that somebody sent is data, until the user says that they trust it."""

import importlib
import json
import os
import py_compile
import shutil
import signal
import sys

import pytest

import jaxrl
from jaxrl._checks.names import import_object
from jaxrl.runs import trust
from jaxrl.runs.errors import Interrupted
from tests.runs.scripted import SCRIPTED
from tests.runs.support import At, cli, contents, edit, rows, spawn, wait

MARK = "import os\nos.environ['RAN'] = os.environ.get('RAN', '') + ' {}'\n"
TASK = MARK.format("task") + "import helper\nfrom tests.runs.scripted import Echo\n"
OWN = ("task", "helper", "other", "extra")


def forget():
    for name in OWN:
        sys.modules.pop(name, None)
    os.environ.pop("RAN", None)
    importlib.invalidate_caches()


def ran():
    return os.environ.get("RAN", "").split()


@pytest.fixture(scope="module")
def authored(tmp_path_factory):
    """A project with a stopped run, whose author has their home beside it."""
    project = tmp_path_factory.mktemp("authored") / "project"
    project.mkdir()
    (project / "task.py").write_text(TASK)
    (project / "helper.py").write_text(MARK.format("helper"))
    stop = At(20, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):  # noqa: PT012
        patch.setenv("HOME", str(project.parent / "home"))
        patch.syspath_prepend(project)
        jaxrl.run(SCRIPTED, project / "run", overrides={"env.name": "task:Echo"}, loggers=[stop])
    return project


@pytest.fixture
def sent(authored, tmp_path, monkeypatch):
    """A copy of it as the current folder, of a user who has never seen its modules."""
    monkeypatch.chdir(shutil.copytree(authored, tmp_path / "sent"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    forget()
    yield tmp_path / "sent"
    forget()


@pytest.fixture
def returned(sent, authored, monkeypatch):
    """The same copy, in its author's hands."""
    monkeypatch.setenv("HOME", str(authored.parent / "home"))
    return sent


@pytest.mark.parametrize(
    "command",
    [
        "eval run",
        "eval run/policy",
        "eval run --best",
        "render run",
        "play run",
        "export run",
        "resume run",
        "reproduce run",
        "train run/config.toml --out new",
        "train run/config.toml --out run --resume",
        "train cartpole-ppo --out run --resume",
        "tune run/config.toml --trials 1 --set search.agent.gain=1,2 --out new",
    ],
)
def test_no_command_imports_what_a_strangers_folder_names(sent, command):
    before = contents(sent)
    cli(*command.split()).assert_error(2, "the module task", "--trust")
    assert (ran(), contents(sent)) == ([], before)


def test_python_asks_for_trust_too_and_does_not_remember_it(sent, monkeypatch):
    monkeypatch.syspath_prepend(sent)
    for call in (jaxrl.load_policy, jaxrl.resume, lambda run: jaxrl.run(f"{run}/config.toml")):
        with pytest.raises(ValueError, match="trust=True"):
            call("run")
    assert ran() == []
    assert float(jaxrl.load_policy("run", trust=True).weights["action"]) == 2
    assert ran() == ["task", "helper"]
    forget()
    cli("eval", "run").assert_error(2, "--trust")
    assert cli("resume", "run", "--trust").status == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loggers = []", 'loggers = ["other:Logger"]'),
        ('"task:Echo"', '"gymnax/other:Game-v0"'),
        ("wrappers = []", 'wrappers = ["other:Wrapper"]'),
        ('"mlp"', '"other:Network"'),
        ('"tests.runs.scripted:Scripted"', '"other.agents:Agent"'),
        ('"task:Echo"', '"this:Env"'),  # in Python's own library
    ],
)
def test_a_name_that_was_put_in_the_authors_run_is_refused(returned, old, new):
    (returned / "other").mkdir()
    for name in ("__init__", "agents"):
        (returned / "other" / f"{name}.py").write_text(MARK.format("other"))
    edit(returned / "run/config.toml", old, new)
    cli("train", "run/config.toml", "--out", "new").assert_error(2, "--trust")
    assert "other" not in ran()


def test_an_author_needs_no_flag_in_place_even_after_an_edit(authored, returned, monkeypatch):
    monkeypatch.chdir(authored)
    monkeypatch.setenv("XDG_STATE_HOME", str(returned))  # as another host may have it
    try:
        (authored / "task.py").write_text(TASK + "# edited\n")
        assert cli("eval", returned / "run", "--episodes", 4).status == 0
    finally:
        (authored / "task.py").write_text(TASK)


def test_an_author_needs_no_flag_for_a_copy_but_only_its_sources_run(returned):
    (returned / "evil.py").write_text(MARK.format("bytecode"))
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    cached = importlib.util.cache_from_source(returned / "helper.py")
    py_compile.compile(returned / "evil.py", cached, invalidation_mode=unchecked)
    assert cli("eval", "run", "--episodes", 4).status == 0
    assert ran() == ["task", "helper"]


@pytest.mark.parametrize("module", ["task", "helper"])
def test_a_copy_that_comes_back_changed_is_a_strangers(returned, module):
    (returned / f"{module}.py").write_text(MARK.format("changed"))
    cli("eval", "run").assert_error(2, f"the module {module},", "--trust")
    assert "changed" not in ran()


@pytest.mark.slow
def test_files_beside_a_run_do_not_stand_in_for_optional_libraries(reference, tmp_path):
    shutil.copytree(reference / "policy", tmp_path / "policy")
    edit(tmp_path / "policy/member-0.toml", "tests.toys:Corridor", "absent:Corridor")
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/plugin.py").write_text("open('it-ran', 'w')\n")
    # As for the installed command, Python itself leaves the current folder off the path.
    ending = wait(spawn("eval", "policy", cwd=tmp_path, variables={"PYTHONSAFEPATH": "1"}))
    ending.assert_error(2, "importing absent failed")
    assert not (tmp_path / "it-ran").exists()


@pytest.mark.parametrize("command", ["resume run", "train run/config.toml --out run --resume"])
def test_an_edited_module_stops_a_resume_unless_edits_are_allowed(sent, command):
    (sent / "helper.py").write_text("PRIZE = 2\n")
    before = rows(sent / "run")
    refused = cli(*command.split(), "--trust")
    refused.assert_error(2, "the module helper has been edited", "--allow-edits")
    assert rows(sent / "run") == before
    assert cli(*command.split(), "--trust", "--allow-edits").status == 0
    last = json.loads((sent / "run/run.json").read_text())["launches"][-1]
    assert (last["edited"]["modules"], last["edited"]["step"]) == (["helper"], 20)


@pytest.mark.slow
def test_an_edited_module_stops_a_study(sent):
    command = "tune run/config.toml --seeds 1 --set search.agent.gain=1,2 --out study --trust"
    assert cli(*command.split(), "--trials", 1).status == 0
    (sent / "helper.py").write_text("PRIZE = 2\n")
    cli(*command.split(), "--trials", 2).assert_error(2, "helper has been edited")
    assert cli(*command.split(), "--trials", 2, "--allow-edits").status == 0
    assert json.loads((sent / "study/study.json").read_text())["edited_at_trials"] == [1]


def test_training_with_trust_does_not_cover_the_next_delivery(sent):
    assert cli("train", "run/config.toml", "--trust", "--out", "mine").status == 0
    forget()
    (sent / "task.py").write_text(MARK.format("changed"))
    cli("eval", "run").assert_error(2, "the module task,", "--trust")
    assert ran() == []


def test_a_moved_project_finds_what_its_functions_import(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "helper.py").write_text("PRIZE = 2\n")
    (project / "task.py").write_text(
        "def prize():\n    from helper import PRIZE\n    return PRIZE\n"
    )
    forget()
    with monkeypatch.context() as patch:
        patch.syspath_prepend(project)
        importlib.import_module("task").prize()
        trust.remember(["task:prize"])
    forget()
    moved = project.rename(tmp_path / "moved")
    with trust.finding_modules_in(moved), trust.opening(moved):
        assert import_object("task:prize")() == 2
    forget()
