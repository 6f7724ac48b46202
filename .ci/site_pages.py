"""MkDocs hooks that bring the README, the changelog and the examples into the site."""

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
    r"\]\(\.\./examples/(\w+)\.(\w+)\)": r"](examples.md#\1\2)",
}


def on_files(files: Files, config: Any) -> None:
    examples = [
        f"## `{path.name}`\n\n```{path.suffix[1:]}\n{path.read_text('utf-8')}```\n"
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
