"""The other end of `process`: reads a request on standard input, and answers in a named file."""

import pickle
import sys
from pathlib import Path

from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.inspection.programs import inspect_config


def main() -> None:
    raw, overrides, target = pickle.load(sys.stdin.buffer)
    notes: list[str] = []
    answer: object
    try:
        answer = notes, list(inspect_config(apply_overrides(raw, overrides, notes.append), target))
    except (InputError, RunError) as error:
        answer = error
    Path(sys.argv[1]).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main()
