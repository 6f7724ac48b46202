"""MkDocs hooks that bring the README, the changelog and the examples into the site."""

import json
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
LINKS = {
    r"(\]\(|src=\")docs/": r"\1",
    r"\]\(\.\./README\.md": "](index.md",
    r"\]\(CHANGELOG\.md": "](changelog.md",
    r"\]\(examples\)": "](examples.md)",
    r"\]\((?:\.\./)?examples/(\w+)\.(\w+)\)": r"](examples.md#\1\2)",
}


def as_markdown(example: Path) -> str:
    """Of a notebook, only the code is shown."""
    language, code = example.suffix[1:], example.read_text("utf-8")
    if language == "ipynb":
        cells = (cell for cell in json.loads(code)["cells"] if cell["cell_type"] == "code")
        language, code = "py", "\n".join("".join(cell["source"]) + "\n" for cell in cells)
    return f"```{language}\n{code}```\n"


def on_files(files: Files, config: Any) -> None:
    examples = [
        f"## `{path.name}`\n\n{as_markdown(path)}"
        for path in sorted((ROOT / "examples").glob("*.*"))
    ]
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8"),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "examples.md": "\n".join(["# Examples\n", *examples]),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository, where those files lie outside docs/."""
    for pattern, replacement in LINKS.items():
        markdown = re.sub(pattern, replacement, markdown)
    return markdown
