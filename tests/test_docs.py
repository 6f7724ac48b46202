"""Runs the Python in the README and the docs, and checks their links."""

import inspect
import pkgutil
import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import jaxrl
from tests.runs.support import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {
    page: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


STUDY = ROOT / "docs" / "study.md"


@pytest.mark.parametrize("page", [x for x in CODE if x != STUDY], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    if page.name == "adapters.md":
        for extra in ("gymnasium", "gymnax"):
            pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in CODE[page]:
        exec(compile(block, page.name, "exec"), vars(module))


@pytest.mark.slow
def test_the_study_runs_from_top_to_bottom_at_a_small_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small, names = ["--set=total_steps=4096", "--set=eval_episodes=4", "--set=pictures=false"], {}
    extra = {"train": [*small, "--devices=1"], "tune": [*small, "--trials=2", "--devices=1"]}
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", STUDY.read_text("utf-8"), re.M | re.S):
        if kind == "toml":
            Path("dqn.toml").write_text(block)
        elif kind == "python":
            exec(compile(block, STUDY.name, "exec"), names)
        else:
            for _, command, *arguments in map(shlex.split, block.splitlines()):
                ending = cli(command, *arguments, *extra.get(command, ()))
                assert ending.status == 0, ending
    assert len(Path("table.csv").read_text().splitlines()) == 4
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert names["actions"].shape == (3,)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_function_and_class():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").iterdir())
    listed = {id(pkgutil.resolve_name(name)) for name in re.findall(r"^::: (.*)", pages, re.M)}
    public = {name: getattr(jaxrl, name) for name in jaxrl.__all__}
    for module in [x for x in public.values() if inspect.ismodule(x)]:
        public |= {name: getattr(module, name) for name in module.__all__}
    assert [name for name, x in public.items() if callable(x) and id(x) not in listed] == []
