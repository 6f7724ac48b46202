"""What an inspection finds, as plain values that pass between processes."""

import dataclasses

from jaxrl.inspection.census import Census, Copy


@dataclasses.dataclass(frozen=True)
class Report:
    """One compiled program. Sizes are bytes on each device."""

    title: str
    devices: int
    steps_per_iteration: int  # of each member
    census: Census
    replay_copies: tuple[Copy, ...]
    replay_bytes: int
    state_bytes: int
    temporary_bytes: int
    needed_bytes: int  # with the program's results, its code and the device's padding
