"""Which tracker runs a folder writes into, and where its client would send them."""

import hashlib
import json
import os
import platform
import re
import secrets
from pathlib import Path
from typing import Annotated

import pydantic

from jaxrl.runs.store.files import read_if_present

_DESTINATIONS = {
    "mlflow": ("TRACKING_URI", "WORKSPACE", "EXPERIMENT_ID", "EXPERIMENT_NAME"),
    "wandb": ("BASE_URL", "ENTITY", "PROJECT", "MODE", "DIR"),
}

# An id goes into paths and queries, and a folder may come from anybody.
_Id = Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")]


class Identity(pydantic.BaseModel):
    """The content of `trackers/NAME.json`. Member `k` is the tracker run `ID-k`."""

    id: _Id
    name: str  # of the folder
    home: dict[str, str | int] = {}  # the folder's path, host, device and inode
    copy_of: _Id | None = None
    sweep_run: _Id | None = None  # the run that a W&B sweep has given to member 0


def identify(file: Path) -> Identity:
    """The identity in `file`, or a new one if there is none or its run folder is a copy."""
    folder, earlier = file.parents[1].resolve(), _read(file)
    status = folder.stat()
    home: dict[str, str | int] = {"path": str(folder), "host": platform.node()}
    home |= {"device": status.st_dev, "inode": status.st_ino}
    now = Identity(id=secrets.token_hex(6), name=folder.name, home=home)
    if earlier is None:
        return now
    if _is_a_copy(file, earlier, now):
        return now.model_copy(update={"copy_of": earlier.id})
    return earlier.model_copy(update={"name": now.name, "home": home})


def _read(file: Path) -> Identity | None:
    try:
        return Identity.model_validate_json(read_if_present(file) or b"")
    except pydantic.ValidationError:
        return None


def _is_a_copy(file: Path, earlier: Identity, now: Identity) -> bool:
    """In doubt it is one: a new tracker run gets the whole history, and a shared one mixes two.

    The path comes first, because a mounted bucket numbers its files anew at each mount.
    """
    before, here = earlier.home, Path(str(now.home["path"]))
    path = Path(str(before.get("path", here.parent / earlier.name)))
    if path == here:
        return False
    original = _read(path / "trackers" / file.name)
    if original is not None and original.id == earlier.id:
        return True
    if not before or before.get("inode") == now.home["inode"]:
        return False
    # A move to another disk gives another inode too.
    return before.get("host") != now.home["host"] or before.get("device") == now.home["device"]


def destination(tracker: str) -> str:
    """A digest of what tells the client its server and its project. It imports no client."""
    values = [os.environ.get(f"{tracker.upper()}_{name}", "") for name in _DESTINATIONS[tracker]]
    values = [re.sub(r"//[^/]*@", "//", value) for value in values]  # without a password
    if tracker == "mlflow" and not re.match(r"\w[\w+]*://[^/]|file:///|sqlite:////|/", values[0]):
        values.append(str(Path.cwd()))  # the store is a relative path, as by default
    if tracker == "wandb":  # `wandb login --host`, `wandb init` and `wandb offline` write these
        root = Path(os.environ.get("WANDB_DIR", "."))
        users = Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb")).expanduser()
        for file in (x / "settings" for x in (users, root / "wandb", root / ".wandb")):
            values.append(file.read_text(errors="replace") if os.access(file, os.R_OK) else "")
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
