"""The scripts that the docs name can start, which no other test shows for the long ones."""

import importlib
from pathlib import Path

import pytest

SCRIPTS = sorted(path.stem for path in (Path(__file__).parents[2] / "experiments").glob("*.py"))


@pytest.mark.parametrize("name", [name for name in SCRIPTS if not name.startswith(("_", "sb3"))])
def test_a_script_imports(name):
    assert importlib.import_module(f"experiments.{name}").__doc__
