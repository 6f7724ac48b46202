"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option


def whole_number(low: int, high: int, help: str) -> Any:
    """An option that takes a count as `--set` does: `1000`, `1_000` or `1e3`."""

    def parse(text: str | int) -> int:
        from jaxrl.runs.config.sources import parse_value

        number = parse_value(str(text))
        if type(number) not in (int, float) or not (low <= number <= high and number % 1 == 0):
            raise BadParameter(f"it must be a whole number from {low:,} to {high:,}, got {text!r}")
        return int(number)

    return Option(parser=parse, metavar="N", help=help)


MAX_SEED = 2**32 - 1

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Member = Annotated[
    int, whole_number(0, 2**31 - 1, "Which member, in a run of several seeds or a sweep.")
]
Seed = Annotated[int, whole_number(0, MAX_SEED, "Chooses the games.")]
Platform = Annotated[
    Literal["auto", "cpu", "gpu", "tpu"] | None,
    Option(case_sensitive=False, help="Where to run. Only auto falls back to the CPU."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Sets a key. Can be repeated.")
]
Source = Annotated[str, Argument(metavar="PRESET|FILE.toml", help="See jaxrl list.")]
Seeds = Annotated[str | None, Option(metavar="K", help="Trains K seeds at once.")]
Sweep = Annotated[
    list[str] | None, Option(metavar="KEY=A,B", help="Trains each value. Can be repeated.")
]
Render = Annotated[bool, Option("--render", help="Shows a live game while training.")]
Devices = Annotated[
    str | None,
    Option(metavar="N|all|auto", help="Devices that share the run; virtual ones on a CPU."),
]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT|auto", help="Joins other hosts. Process 0 listens there.")
]
NumProcesses = Annotated[
    int | None, whole_number(1, 10**6, "With --coordinator: how many there are.")
]
ProcessId = Annotated[int | None, whole_number(0, 10**6, "With --coordinator: which one this is.")]
Cache = Annotated[bool, Option(help="Keeps compiled programs, and reuses them.")]
StartOver = Annotated[
    bool, Option("--start-over", help="Trains from step 0 whatever has lost all its checkpoints.")
]
Trust = Annotated[
    bool, Option("--trust", help="Imports the modules that the folder names, and so runs them.")
]
AllowEdits = Annotated[
    bool, Option("--allow-edits", help="Goes on although a module of yours was edited.")
]
Speed = Annotated[float, Option(min=0.1, max=50, help="Moves a second.")]
Best = Annotated[bool, Option("--best", help="Takes the policies of the best evaluations.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")]
Against = Annotated[
    str | None,
    Option(metavar="random|look-ahead|DIR", help="The opponent, in a game of turns."),
]
Search = Annotated[int, whole_number(0, 4096, "Plans with N simulations before each move.")]
