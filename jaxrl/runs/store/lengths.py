"""Changes the length of a run."""

import contextlib

from jaxrl.runs.errors import Damaged, InputError
from jaxrl.runs.store.folder import RunFolder
from jaxrl.training.recipe import Leg


def legs_with_length(folder: RunFolder, total_steps: int) -> list[Leg]:
    """The run's legs, were it to end at `total_steps`. Raises `InputError` if it is past that."""
    legs, reached, ends = folder.legs(), folder.step_reached(), {}
    if total_steps == legs[-1].total:
        return legs
    with contextlib.suppress(Damaged):
        if result := folder.read_result():  # it knows that end as rounded up to iterations
            ends = {result["total_steps"]: result["env_steps"]}
            reached = max(reached, result["env_steps"])
    # A length under which nothing was trained leaves no trace.
    while len(legs) > 1 and total_steps < legs[-1].total:
        if reached > ends.get(legs[-2].total, legs[-2].until):
            break
        legs.pop()
    last = legs.pop().total
    if total_steps < min(last, reached):
        raise InputError(
            f"total_steps must be at least the {min(last, reached):,} that {folder.path} has "
            f"reached, got {total_steps:,}; what is trained cannot be made shorter"
        )
    if total_steps != last:
        legs.append(Leg(last, last if total_steps > last else reached))
    return [*legs, Leg(total_steps, total_steps)]
