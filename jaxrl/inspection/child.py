"""The other end of `process`: reads a request on standard input, and answers in a named file."""

import pickle
import sys
from pathlib import Path

from jaxrl.inspection.programs import inspect_config
from jaxrl.runs.config.schema import apply_overrides
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.origin import Origin
from jaxrl.runs.trust import finding_modules_in, trusting


def main() -> None:
    source, raw, overrides, target, trust = pickle.load(sys.stdin.buffer)
    notes: list[str] = []
    answer: object
    try:
        with finding_modules_in(Path.cwd()), trusting(trust), Origin(source).opened(overrides):
            config = apply_overrides(raw, overrides, notes.append)
            answer = notes, list(inspect_config(config, target))
    except (InputError, RunError) as error:
        answer = error
    Path(sys.argv[1]).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main()
