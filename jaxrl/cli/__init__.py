"""The `jaxrl` command: parse, call, print."""

import atexit
import gc
import sys
from pathlib import Path

import typer

from jaxrl._checks.failures import EnvError
from jaxrl._checks.names import named_modules
from jaxrl._checks.versions import UnsoundCompiler
from jaxrl.cli.commands import app
from jaxrl.cli.streams import hide_false_alarms, plain_messages
from jaxrl.cli.text import tell
from jaxrl.runs.errors import InputError, Interrupted, RunError
from jaxrl.runs.trust import finding_modules_in


def _exit_quickly() -> None:
    """Skips tearing down every object, unless a user's module may be holding an open file."""
    if not named_modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 after a failure or a mismatch, 2 on bad input, 128 + a signal."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Importing and tracing make many objects that live on, which Python would scan again and again.
    gc.set_threshold(100_000)
    atexit.unregister(_exit_quickly)
    atexit.register(_exit_quickly)
    hide_false_alarms()
    try:
        with plain_messages(), finding_modules_in(Path.cwd()):
            status = app(arguments or ["--help"], prog_name="jaxrl", standalone_mode=False)
    except typer.TyperException as error:
        tell(f"error: {error.format_message()}", "red")
        status = 2
    except (InputError, RunError, EnvError, OSError, UnsoundCompiler) as error:
        tell(f"error: {error}", "red")
        status = 2 if isinstance(error, InputError) else 1
    except Interrupted as stop:
        tell(stop, "yellow")
        status = 128 + stop.signal_number
    sys.exit(status or 0)
