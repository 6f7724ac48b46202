import os
import subprocess
import sys

import pytest

from tests.runs.support import ROOT, members, spawn, wait, write_config

CACHE_VARIABLES = ("JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in CACHE_VARIABLES:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def programs(folder):
    return {path.name for path in folder.rglob("*-cache")}


@pytest.mark.slow
def test_another_seed_and_learning_rate_compile_nothing_new(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")  # as under a Python that has imported JAX
    config = write_config(tmp_path / "tiny.toml")
    assert wait(spawn("train", config, "--out", tmp_path / "first")).status == 0
    first = programs(home / "jaxrl")
    assert any("advance" in name for name in first)
    assert (home / "jaxrl").stat().st_mode & 0o077 == 0

    other = "--seed", 1, "--set", "agent.learning_rate=0.5"
    second = wait(spawn("train", config, *other, "--out", tmp_path / "second"))
    assert (second.status, second.err) == (0, "")
    assert programs(home / "jaxrl") == first
    assert members(tmp_path / "second") != members(tmp_path / "first")


def compile_with(arguments, **variables):
    script = (
        "import jax; from jaxrl.cli.arguments import set_up_jax\n"
        f"set_up_jax({arguments}); print(jax.jit(lambda x: x + 1)(1))"
    )
    options = {"cwd": ROOT, "env": os.environ | variables, "capture_output": True, "text": True}
    ending = subprocess.run([sys.executable, "-c", script], check=True, **options)
    assert ending.stdout == "2\n"
    return ending.stderr


def test_turned_off_it_writes_nothing_even_where_jax_has_a_folder(home):
    compile_with(False, **dict(zip(CACHE_VARIABLES, (str(home), "0"), strict=True)))
    assert not programs(home)


def test_a_folder_that_the_user_gave_jax_is_used_instead(home, tmp_path):
    compile_with(True, **dict(zip(CACHE_VARIABLES, (str(tmp_path / "own"), "0"), strict=True)))
    assert programs(tmp_path / "own")
    assert not home.exists()


def test_an_entry_that_a_kill_has_torn_is_dropped_and_the_cache_goes_on(home):
    (home / "jaxrl").mkdir(parents=True)
    (home / "jaxrl" / "torn-cache").write_bytes(b"half")
    assert compile_with(True) == ""
    assert programs(home)
    assert "torn-cache" not in programs(home)


def test_several_hosts_do_not_each_take_a_folder_of_their_own(home):
    compile_with("True, None, 'auto'")
    assert not home.exists()


def test_a_folder_that_cannot_be_made_costs_one_warning(home):
    home.write_text("a file")
    [line] = compile_with(True).splitlines()
    assert "compiling without a cache" in line
    assert str(home) in line


def test_a_truncated_entry_costs_a_warning_and_changes_no_result(home):
    compile_with(True)
    [entry] = home.rglob("jit__lambda*-cache")
    os.truncate(entry, 20)
    assert "Error reading persistent compilation cache entry" in compile_with(True)
