"""Tells a user's own code from that of Python, of installed packages and of jaxrl."""

import sysconfig
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = (
    _PACKAGE,
    (_PACKAGE / "envs").resolve(),  # in a checkout it is a link
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib")),
)


def is_users(file: str | None) -> bool:
    """Whether the source file of that name is a user's own."""
    if not file or file.startswith("<"):
        return False
    path = Path(file).resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _LIBRARIES))
