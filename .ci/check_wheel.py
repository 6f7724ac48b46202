"""Builds the wheel from the source archive, checks its files, and trains with it elsewhere."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = {"jaxrl": "jaxrl", "envs": "jaxrl/envs", "experiments/presets": "jaxrl/presets"}
SHORT_RUN = ["total_steps=12288", "eval_episodes=8", "agent.capacity=16384", "pictures=false"]


def expected_files() -> set[str]:
    return {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".toml", ".typed")
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        build = [sys.executable, "-m", "build", "--outdir", scratch, ROOT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL, cwd=scratch)
        [wheel] = scratch.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        if packed != expected_files():
            sys.exit(f"the wheel and the source differ in: {sorted(packed ^ expected_files())}")

        site = scratch / "site"
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--target",
            site,
            wheel,
        ]
        subprocess.run(install, check=True)
        # Ahead of the checkout's editable install, whose dependencies it borrows.
        options = {"cwd": scratch, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
        origin = "import jaxrl.envs, sys; sys.exit(not jaxrl.envs.__file__.startswith(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", origin, site], **options)
        settings = [word for setting in SHORT_RUN for word in ("--set", setting)]
        subprocess.run([site / "bin" / "jaxrl", "train", "snake-dqn", *settings], **options)
    print(f"the wheel holds all {len(packed)} files and trains")


if __name__ == "__main__":
    main()
