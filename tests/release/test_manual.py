"""The code in the last release's manual still runs. `manual.txt` has it; never regenerate that."""

import re
from pathlib import Path

import pytest

from tests import pages
from tests.runs.support import ROOT

_, *_PARTS = re.split(
    r"^==> (.*)\n", (Path(__file__).parent / "manual.txt").read_text("utf-8"), flags=re.M
)
RELEASED = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))


def is_still_in_the_manual(page):
    """Whether today's page starts with the same blocks, so that `tests/test_docs.py` runs them."""
    old = pages.blocks(page, RELEASED[page])
    text = (ROOT / page).read_text("utf-8") if (ROOT / page).exists() else ""
    return pages.blocks(page, text)[: len(old)] == old


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in RELEASED if not is_still_in_the_manual(x)])
def test_a_released_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    pages.run(page, RELEASED[page], tmp_path, monkeypatch)


def test_every_released_block_is_found():
    found = [block for page, text in RELEASED.items() for block in pages.blocks(page, text)]
    assert (len(RELEASED), sum(language == "python" for language, _ in found)) == (13, 35)
