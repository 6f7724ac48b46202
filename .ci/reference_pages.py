"""Writes docs/reference/ from the signatures and docstrings of the public names: make reference."""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl._checks.fields import option_types
from jaxrl.core.description import Description
from jaxrl.core.settings import settings_of, summary_of

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
# A page's title, and the modules whose names it has. The last page takes any other.
PAGES = {
    "training": ("Training and runs", "training runs core.seeds"),
    "agents": ("Agents and their parts", "agents"),
    "networks": ("Networks", "networks"),
    "environments": (
        "Environments, spaces and wrappers",
        "envs spaces wrappers interop host core.env core.turns core.description",
    ),
    "simulation": ("Simulation", "simulation core.transition"),
    "parts": ("Replay, losses, returns and exploration", ""),
}
STATIC = (
    "A static setting fixes a shape or a code path, so a new value compiles anew. Any other can be "
    "traced, and swept under `vmap`."
)
PLAIN = (bool, int, float, str)


def public_names() -> dict[Any, str]:
    """Each public class and function, and its shortest name."""
    values = {name: getattr(jaxrl, name) for name in jaxrl.__all__}
    modules = [jaxrl, *filter(inspect.ismodule, values.values())]
    found: dict[Any, str] = {}
    for module in [*modules, importlib.import_module("jaxrl.interop")]:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)):
                found.setdefault(value, f"{module.__name__}.{name}")
    return found


def page_of(value: Any, name: str) -> str:
    home = name.rpartition(".")[0] if name.count(".") > 1 else value.__module__
    for page, (_, modules) in PAGES.items():
        if any(f"{home}.".startswith(f"jaxrl.{module}.") for module in modules.split()):
            return page
    return list(PAGES)[-1]


def link(value: Any, public: dict[Any, str]) -> str:
    name = public[value]
    return f"[`{name}`]({page_of(value, name)}.md#{name.replace('.', '').lower()})"


def source_of(value: Any) -> str:
    return textwrap.dedent(inspect.getsource(value))


def prose(doc: str) -> str:
    """A docstring as Markdown, with a list for a section of `name: text` entries."""

    def section(match: re.Match[str]) -> str:
        entries = [" ".join(x.split()) for x in re.split(r"\n(?=    \S+(?:, \S+)*: )", match[2])]
        if match[1] in ("Returns", "Yields"):
            return f"**{match[1]}:** {' '.join(entries)}\n"
        items = (re.sub(r"^(.*?): ", r"- `\1`: ", entry, count=1) for entry in entries)
        return "\n".join([f"**{match[1]}:**", "", *items, ""])

    doc = re.sub(r"\.\n(?=[A-Z][a-z ]+: )", ".\n\n", doc)  # such as "Reward: ..."
    return re.sub(r"^([A-Z]\w+):\n((?:    .*\n?)+)", section, doc, flags=re.M).strip()


def signature(name: str, node: ast.FunctionDef, module: str) -> str:
    """From the source, since the text of a type object differs between versions of Python."""
    arguments, constants = node.args, vars(sys.modules[module])
    for defaults in (arguments.defaults, arguments.kw_defaults):
        for index, default in enumerate(defaults):
            if isinstance(default, ast.Name) and isinstance(constants.get(default.id), PLAIN):
                defaults[index] = ast.Constant(constants[default.id])
    # Splits at the commas that are outside the brackets of types and defaults.
    parts = [""]
    for piece in ast.unparse(arguments).split(", "):
        is_open = len(re.findall(r"[(\[{]", parts[-1])) > len(re.findall(r"[)\]}]", parts[-1]))
        parts += [f"{parts.pop()}, {piece}" if is_open else piece]
    parts = [x.replace("=", " = ", 1) for x in parts if x not in ("", "self", "cls")]
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > 96:
        text = "".join([f"{name}(\n", *(f"    {x},\n" for x in parts), f"){result}"])
    return f"```python\n{text}\n```"


def fields_table(cls: type) -> str:
    """A field without an entry under `Attributes:` is explained by the comment on its line."""
    declared = {}
    for base in (x for x in reversed(cls.__mro__) if x.__module__.startswith("jaxrl.")):
        lines = source_of(base).splitlines()
        for node in ast.parse(source_of(base)).body[0].body:
            if isinstance(node, ast.AnnAssign):
                comment = lines[node.end_lineno - 1].partition("  # ")[2]
                comment = "" if comment.startswith(("type:", "noqa")) else comment
                declared[node.target.id] = ast.unparse(node.annotation), comment
    plain = {x.name: x.type for x in dataclasses.fields(cls) if x.name in option_types(cls)}
    has_static = issubclass(cls, Description)
    rows = []
    for setting in (x for x in settings_of(cls) if x.name in declared):
        kind, comment = declared[setting.name]
        if setting.name in plain:
            kind = inspect.formatannotation(plain[setting.name]).replace("typing.", "")
            kind = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", kind)
            kind = re.sub(r"^Union\[(.*)\]$", lambda x: re.sub(r", (?![^[]*\])", " | ", x[1]), kind)
        default = f"`{setting.default}`" if setting.default else "required"
        if " at 0x" in default:
            default = ""
        row = [f"`{setting.name}`", f"`{kind.replace(' | ', '` or `')}`", default]
        if has_static:
            row.append("yes" if setting.is_static else "no")
        rows.append([*row, (setting.meaning or comment).replace("|", r"\|")])
    header = (
        ["Setting", "Type", "Default", "Static"] if has_static else ["Field", "Type", "Default"]
    )
    table = [[*header, "Meaning"], ["---"] * (len(header) + 1), *rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in table) if rows else ""


def members(cls: type, public: dict[Any, str]) -> Iterator[str]:
    """Those that no public base shows. An override is shown only if it has a docstring."""
    shown = [x for x in cls.__mro__[1:] if x in public]
    owners = [x for x in cls.__mro__ if not any(issubclass(base, x) for base in shown)]
    seen = {x.name for x in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for owner in (x for x in owners if x.__module__.startswith("jaxrl.")):
        body = ast.parse(source_of(owner)).body[0].body
        for node, following in zip(body, [*body[1:], None], strict=True):
            if isinstance(node, ast.FunctionDef):
                name, doc = node.name, ast.get_docstring(node) or ""
            elif isinstance(node, ast.AnnAssign | ast.Assign):
                name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                doc = inspect.cleandoc(following.value.value) if type(following) is ast.Expr else ""
            else:
                continue
            is_private = name.startswith("_") and name not in ("__init__", "__call__")
            if is_private or name in seen or (not doc and any(hasattr(x, name) for x in shown)):
                continue
            seen.add(name)
            yield f"### `{cls.__name__}.{name}`"
            if not isinstance(node, ast.FunctionDef):
                yield f"```python\n{ast.unparse(node)}\n```"
            elif any("property" in ast.unparse(x) for x in node.decorator_list):
                yield f"```python\n{name}: {ast.unparse(node.returns)}\n```"
            else:
                yield signature(name, node, owner.__module__)
            yield prose(doc)


def entry(value: Any, public: dict[Any, str]) -> Iterator[str]:
    yield f"## `{public[value]}`"
    if not inspect.isclass(value):
        node = ast.parse(source_of(value)).body[0]
        yield signature(public[value].rpartition(".")[2], node, value.__module__)
        yield prose(ast.get_docstring(node) or "")
        return
    doc = ast.get_docstring(ast.parse(source_of(value)).body[0])  # dataclasses make one up
    is_dataclass = dataclasses.is_dataclass(value)
    if doc:
        yield prose(summary_of(value) if is_dataclass else doc)
    if base := next((x for x in value.__mro__[1:] if x in public), None):
        yield f"It also has the members of {link(base, public)}."
    if is_dataclass:
        yield fields_table(value)
    yield from members(value, public)


def pages() -> dict[Path, str]:
    public, texts = public_names(), {}
    for page, (title, _) in PAGES.items():
        values = [value for value, name in public.items() if page_of(value, name) == page]
        parts = [
            f"# {title}",
            "<!-- `make reference` writes this page from the docstrings. Edit those. -->",
            ", ".join(link(value, public) for value in values),
            *(part for value in values for part in entry(value, public)),
        ]
        if any("| Static |" in part for part in parts):
            parts.insert(3, STATIC)
        texts[FOLDER / f"{page}.md"] = "\n\n".join(filter(None, parts)) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
