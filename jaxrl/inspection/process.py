"""Inspects a config in a child process.

The compilers read their environment as JAX loads them, which may have happened here already. They
also log without being asked, and abort the process on some errors.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.inspection.report import Report
from jaxrl.inspection.targets import compiler_variables, require_compiler
from jaxrl.runs.config.sources import read_source
from jaxrl.runs.errors import RunError


def inspect_in_child(
    source: str, overrides: Mapping[str, Any], target: str, trust: bool = False
) -> tuple[list[str], list[Report]]:
    """Notes on the overrides, and a report for each program that the config trains with.

    Raises:
        InputError: The config is not acceptable, or the compiler cannot run here.
        RunError: The program does not compile, or the child failed, whose output is then shown.
    """
    raw = read_source(source)
    require_compiler(target)
    # The child finds a user's module wherever this process would, and nowhere else.
    variables = compiler_variables(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory(prefix="jaxrl-inspect-") as folder:
        answer = Path(folder, "answer")
        child = subprocess.run(
            [sys.executable, "-P", "-m", "jaxrl.inspection.child", answer],
            input=pickle.dumps((source, raw, overrides, target, trust)),
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if not answer.exists():
            sys.stderr.write(child.stdout.decode(errors="replace"))
            raise RunError(f"compiling for the {target} failed, with status {child.returncode}")
        found: tuple[list[str], list[Report]] | Exception = pickle.loads(answer.read_bytes())
    if isinstance(found, Exception):
        raise found
    return found
