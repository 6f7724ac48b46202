"""Runs the Python in the README and the docs, and checks their links."""

import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import jaxrl
from tests import pages

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page.relative_to(ROOT).as_posix(): page.read_text("utf-8") for page in PAGES}


@pytest.mark.parametrize(
    "page", [x for x, text in TEXTS.items() if x != pages.STUDY and pages.blocks(x, text)]
)
@pytest.mark.slow
def test_the_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    pages.run(page, TEXTS[page], tmp_path, monkeypatch)


@pytest.mark.slow
def test_the_study_runs_from_top_to_bottom_at_a_small_size(tmp_path, monkeypatch):
    names = pages.run(pages.STUDY, TEXTS[pages.STUDY], tmp_path, monkeypatch)
    assert len(Path("table.csv").read_text().splitlines()) == 4
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert names["actions"].shape == (3,)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    pytest.importorskip("gymnasium")
    wanted = runpy.run_path(str(ROOT / ".ci" / "reference_pages.py"))["pages"]()
    assert set(wanted) == set((ROOT / "docs" / "reference").iterdir())
    stale = [path.name for path, text in wanted.items() if path.read_text("utf-8") != text]
    assert stale == [], "run make reference"


def test_the_reference_has_every_public_function_and_class():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").iterdir())
    listed = {id(pkgutil.resolve_name(name)) for name in re.findall(r"^## `(.*)`", text, re.M)}
    public = {name: getattr(jaxrl, name) for name in jaxrl.__all__}
    for module in [x for x in public.values() if inspect.ismodule(x)]:
        public |= {name: getattr(module, name) for name in module.__all__}
    assert [name for name, x in public.items() if callable(x) and id(x) not in listed] == []
