"""Which tracker runs a folder writes into, and where its client would send them."""

import hashlib
import json
import os
import platform
import re
import secrets
from pathlib import Path
from typing import Any

from jaxrl.runs.errors import InputError
from jaxrl.runs.store.files import read_if_present

Plan = dict[str, Any]

_DESTINATIONS = {
    "mlflow": ("TRACKING_URI", "WORKSPACE", "EXPERIMENT_ID", "EXPERIMENT_NAME"),
    "wandb": ("BASE_URL", "ENTITY", "PROJECT", "MODE", "DIR"),
}


def identify(plan_file: Path) -> Plan:
    """The entries of a plan that say whose it is: the same as before, unless this is a copy.

    A copy gets a new `id`, and names the earlier one as `copy_of`.
    """
    earlier, home = _read(plan_file), _home(plan_file.parents[1])
    if earlier and not _is_a_copy(plan_file, earlier, home):
        return {"id": earlier["id"], "home": home, "given": _given(earlier)}
    return {"id": secrets.token_hex(6), "home": home, "copy_of": earlier.get("id")}


def _read(plan_file: Path) -> Plan:
    """Empty unless it has an id of our form, which is fit for a path and a query."""
    try:
        plan: Plan = json.loads(read_if_present(plan_file) or b"")
        return plan if re.fullmatch("[0-9a-f]{12}", plan["id"]) else {}
    except (ValueError, KeyError, TypeError):
        return {}


def _given(plan: Plan) -> dict[str, str]:
    """The run that a W&B sweep gave to an earlier launch. It stays in that sweep by itself."""
    run_id = plan.get("given", {}).get("id")
    return {"id": run_id} if re.fullmatch(r"[\w-]+", run_id or "") else {}


def _home(folder: Path) -> dict[str, Any]:
    status = folder.stat()
    place = {"path": str(folder.resolve()), "host": platform.node()}
    return place | {"device": status.st_dev, "inode": status.st_ino}


def _is_a_copy(plan_file: Path, earlier: Plan, home: dict[str, Any]) -> bool:
    """In doubt it is one: a new tracker run gets the whole history, and a shared one mixes two.

    The path comes first, because a mounted bucket numbers its files anew at each mount.
    """
    before = earlier.get("home", {})
    # A plan without a home has only the name that its folder had.
    path = Path(before.get("path") or Path(home["path"]).parent / str(earlier.get("name")))
    if str(path) == home["path"]:
        return False
    if _read(path / "trackers" / plan_file.name).get("id") == earlier["id"]:
        return True
    if not before or before.get("inode") == home["inode"]:
        return False
    # A move to another disk gives another inode too.
    return bool(before.get("host") != home["host"] or before.get("device") == home["device"])


def destination(tracker: str) -> str:
    """A digest of what tells the client its server and its project. It imports no client."""
    values = [os.environ.get(f"{tracker.upper()}_{name}", "") for name in _DESTINATIONS[tracker]]
    values = [re.sub(r"//[^/]*@", "//", value) for value in values]  # without a password
    if tracker == "mlflow" and not re.match(r"\w[\w+]*://[^/]|file:///|sqlite:////|/", values[0]):
        values.append(str(Path.cwd()))  # the store is a relative path, as by default
    if tracker == "wandb":  # `wandb login --host`, `wandb init` and `wandb offline` write these
        root = Path(os.environ.get("WANDB_DIR", "."))
        users = Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb")).expanduser()
        values += [_text_of(x / "settings") for x in (users, root / "wandb", root / ".wandb")]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def _text_of(path: Path) -> str:
    try:
        return (read_if_present(path) or b"").decode(errors="replace")
    except InputError:  # the client cannot read it either
        return ""
