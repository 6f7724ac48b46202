"""Checks that a preset ends on one digest on one core, on two, and when moved between them.

python -m experiments.same_bits [PRESET ...]  # Linux only
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRESETS = ("snake-dqn", "snake-ppo")
_SAVE_OFTEN = "--set=checkpoint_seconds=1"


def start(cores: int, *arguments: object) -> "subprocess.Popen[bytes]":
    chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = "taskset", "-c", chosen, sys.executable, "-m", "jaxrl", *map(str, arguments)
    return subprocess.Popen([*command, "--no-cache"], stdout=subprocess.DEVNULL)


def digest(process: "subprocess.Popen[bytes]", folder: Path) -> str:
    if process.wait():
        raise SystemExit(f"{folder.name} failed")
    found: str = json.loads((folder / "result.json").read_text())["members"][0]["state_digest"]
    return found


def unbroken(preset: str, cores: int, folder: Path) -> str:
    return digest(start(cores, "train", preset, "--out", folder), folder)


def moved(preset: str, before: int, after: int, folder: Path) -> str:
    """It is killed once it has a checkpoint."""
    process = start(before, "train", preset, "--out", folder, _SAVE_OFTEN)
    while not any(path.name.isdecimal() for path in folder.glob("checkpoints/*")):
        if process.poll() is not None:
            raise SystemExit(f"{folder.name} ended without a checkpoint")
        time.sleep(0.1)
    process.kill()
    process.wait()
    if (folder / "result.json").exists():
        raise SystemExit(f"{preset} is too short to be killed")
    return digest(start(after, "resume", folder), folder)


def main() -> None:
    if len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("it needs two cores")
    for preset in sys.argv[1:] or PRESETS:
        with tempfile.TemporaryDirectory() as name:
            digests = {
                "one core": unbroken(preset, 1, Path(name, "one")),
                "two cores": unbroken(preset, 2, Path(name, "two")),
                "one, then two": moved(preset, 1, 2, Path(name, "one-two")),
                "two, then one": moved(preset, 2, 1, Path(name, "two-one")),
            }
        for case, found in digests.items():
            print(f"{preset}, {case}: {found[:16]}", flush=True)
        if len(set(digests.values())) > 1:
            raise SystemExit(f"the digests of {preset} differ")


if __name__ == "__main__":
    main()
