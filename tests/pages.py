"""Finds and runs the code on a page of the manual."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from tests.runs.support import cli

STUDY = "docs/study.md"

_SMALL = ["--set=total_steps=4096", "--set=eval_episodes=4", "--set=pictures=false", "--devices=1"]
_SMALL_COMMANDS = {"train": _SMALL, "tune": [*_SMALL, "--trials=2"]}


def blocks(page, text):
    """`(language, code)` of what is run. The study's Python reads what its commands have made."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [block for block in found if page == STUDY or block[0] == "python"]


def run(page, text, folder, monkeypatch):
    """Runs the blocks from top to bottom in `folder`, and returns the names that they define."""
    if "adapters" in page:
        for extra in ("gymnasium", "gymnax"):
            pytest.importorskip(extra)
    monkeypatch.chdir(folder)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for language, code in blocks(page, text):
        if language == "python":
            exec(compile(code, page, "exec"), vars(module))
        elif language == "toml":
            Path("dqn.toml").write_text(code)
        else:
            for _, command, *arguments in map(shlex.split, code.splitlines()):
                ending = cli(command, *arguments, *_SMALL_COMMANDS.get(command, ()))
                assert ending.status == 0, ending
    return vars(module)
