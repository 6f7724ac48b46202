"""Reads configs as people write them: presets, TOML files and `KEY=VALUE` arguments."""

import importlib.resources
import itertools
import re
import tomllib
from pathlib import Path
from typing import Any

from jaxrl._checks.names import match_name, suggest
from jaxrl.runs.errors import InputError

MAX_BYTES = 1_000_000
# The parser recurses into brackets and takes quadratic time over a dotted key, so absurd ones are
# refused before it runs.
_MAX_DEPTH = 32
_OPENING, _CLOSING = set("[{("), set("]})")
_STRING = r"\"(?:\\.|[^\"\\\n])*+\"?|'[^'\n]*+'?"
_LONG_STRING = r"(\"{3}|'{3})(?s:.*?)(?:\1|\Z)"
_STRING_OR_COMMENT = re.compile(f"{_LONG_STRING}|{_STRING}|#.*")


def presets() -> dict[str, str]:
    """Maps the name of each preset to its TOML text, whose first line is a comment on it."""
    files = sorted(importlib.resources.files("jaxrl.presets").iterdir(), key=lambda f: f.name)
    texts = {f.name[:-5]: f.read_text("utf-8") for f in files if f.name.endswith(".toml")}
    return dict(sorted(texts.items()))


def read_source(source: str | Path) -> dict[str, Any]:
    """Parses the preset that `source` names, or else the file."""
    known = presets()
    preset = match_name(source, known) if isinstance(source, str) else None
    if preset is not None:
        return parse_toml(known[preset], preset)
    path = Path(source)
    if isinstance(source, str) and not (path.suffix or path.parent.name or _exists(path)):
        raise InputError(f"preset {source!r} is unknown; {suggest(source, [*known, 'FILE.toml'])}")
    return read_toml(path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, which is too large for a config")
    try:
        return parse_toml(content.decode("utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from error


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    if _depth(text) > _MAX_DEPTH:
        raise InputError(f"{origin} is nested too deeply: the limit is {_MAX_DEPTH} levels")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{origin} is not valid TOML: {error}{_quote(text, error)}") from error


def _quote(text: str, error: ValueError) -> str:
    """The line that `error` points at, with what cannot be seen in it spelt out."""
    position, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
    line = lines[int(position[1]) - 1] if position else text.rstrip("\n").rpartition("\n")[2]
    shown = (c if c.isprintable() else f"<U+{ord(c):04X}>" for c in line.removesuffix("\r")[:200])
    advice = "; remove the code fence" if line.lstrip().startswith(("```", "~~~")) else ""
    return f", in: {''.join(shown)}{advice}"


def parse_setting(text: str) -> tuple[str, Any]:
    """Splits `KEY=VALUE`. Several values with commas between them are a list."""
    key, values = parse_sweep(text)
    return key, values[0] if len(values) == 1 else values


def parse_sweep(text: str) -> tuple[str, list[Any]]:
    """Splits `KEY=A,B`. A value may itself be a list: `network.hidden=[64],[64,64]`."""
    key, equals, values = text.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"{text!r} must have the form KEY=VALUE, such as agent.gamma=0.9")
    if _depth(text) > _MAX_DEPTH:
        raise InputError(f"{key} is nested too deeply: the limit is {_MAX_DEPTH} levels")
    return key.strip(), [parse_value(part) for part in _split(values)]


def parse_value(text: str) -> Any:
    """A TOML value, Python's spelling of one, or else the text itself.

    Words in a list or a table need no quotes, because a shell takes them away.
    """
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [parse_value(part) for part in _split(text[1:-1]) if part.strip()]
    if text[:1] + text[-1:] == "{}":
        return dict(parse_setting(part) for part in _split(text[1:-1]) if part.strip())
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, float, lambda text: parse_toml(f"value = [{text}]", "")["value"][0]):
        try:
            return parse(text)
        except (ValueError, IndexError):
            continue
    return text


def _split(text: str) -> list[str]:
    """At the commas that are outside quotes and brackets."""
    parts, depth = [""], 0
    for token in re.findall(f"{_STRING}|.", text, re.DOTALL):
        depth += (token in _OPENING) - (token in _CLOSING)
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _depth(text: str) -> int:
    """The most open brackets or the most dots in one key, outside strings and comments."""
    bare = _STRING_OR_COMMENT.sub("", text)
    changes = (1 if x in _OPENING else -1 for x in re.findall(r"[][{}()]", bare))
    dots = (piece.count(".") for piece in re.split(r"[,=\n]", bare))
    return max(itertools.chain(itertools.accumulate(changes), dots))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as a name that is too long
        return False
