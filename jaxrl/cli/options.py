"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Member = Annotated[int, Option(min=0, help="Which member, in a run of several seeds or a sweep.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Chooses the games.")]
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
NumProcesses = Annotated[int | None, Option(min=1, help="With --coordinator: how many there are.")]
ProcessId = Annotated[int | None, Option(min=0, help="With --coordinator: which one this is.")]
Cache = Annotated[bool, Option(help="Keeps compiled programs, and reuses them.")]
StartOver = Annotated[
    bool, Option("--start-over", help="Trains from step 0 whatever has lost all its checkpoints.")
]
Speed = Annotated[float, Option(min=0.1, max=50, help="Moves a second.")]
Best = Annotated[bool, Option("--best", help="Takes the policies of the best evaluations.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")]
Search = Annotated[
    int, Option(min=0, max=4096, metavar="N", help="Plans with N simulations before each move.")
]
