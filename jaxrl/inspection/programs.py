"""Compiles the programs that a config trains with, for devices that are only described."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from jaxrl.core.host import require_pure
from jaxrl.inspection.census import copies_of, take_census
from jaxrl.inspection.hlo import Array
from jaxrl.inspection.report import Report
from jaxrl.inspection.topology import described_devices
from jaxrl.replay.uniform import UniformState
from jaxrl.runs.config.plan import make_recipe
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.errors import InputError, RunError, as_input_error
from jaxrl.runs.trainers import make_trainer
from jaxrl.training.members import Member, by_shape
from jaxrl.training.population import Population


def inspect_config(raw: Mapping[str, Any], target: str) -> Iterator[Report]:
    """A report for each group of members that trains as one program."""
    if raw.get("devices") in ("auto", "all"):  # there is no machine whose devices could be counted
        raw = {**raw, "devices": 1}
    config, members = resolve(raw)
    with as_input_error():
        require_pure(members[0].agent.env, "inspect", "such a run is no one program")
    assert isinstance(config.devices, int)
    devices = described_devices(target, config.devices)
    # All are built first, so that bad input does not wait for a compilation.
    trainers = [make_trainer(group, make_recipe(config), devices) for group in by_shape(members)]
    for trainer in trainers:
        group, population = trainer.members, trainer.population
        yield measure(
            _title(group),
            _lower(population, devices[0]),
            population.shapes.state,
            len(devices),
            group[0].agent.steps_per_iteration,
        )


def measure(
    title: str, lowered: Any, state: Any, devices: int, steps: int, *, loops: bool = True
) -> Report:
    """Compiles a loop whose iterations take `steps` steps, and carry the shapes `state`.

    Without `loops`, the whole program is one iteration.
    """
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:  # such as a program that is too large for a TPU
        reason = str(error).partition("\n")[0]
        raise RunError(f"{title} does not compile: {reason}") from error
    census, memory = take_census(compiled.as_text(), loops=loops), compiled.memory_analysis()
    buffers = [x for x in jax.tree.leaves(state, is_leaf=_is_buffer) if _is_buffer(x)]
    replay = _arrays(buffers or getattr(state, "replay", []))
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    held = memory.argument_size_in_bytes + results + memory.generated_code_size_in_bytes
    return Report(
        title=title,
        devices=devices,
        steps_per_iteration=steps,
        census=census,
        replay_copies=copies_of(replay, census.copies),
        replay_bytes=sum(array.size for array in replay),
        state_bytes=sum(array.size for array in _arrays(state)),
        temporary_bytes=memory.temp_size_in_bytes,
        needed_bytes=held + memory.temp_size_in_bytes,
    )


def _lower(population: Population, device: Any) -> Any:
    try:
        return population.lower(device)
    except RuntimeError as error:
        if not str(error).startswith("Unknown backend"):
            raise
        raise InputError(
            "a callback to Python, such as jax.debug.print, cannot be compiled without the device; "
            "take it out to inspect the run"
        ) from error


def _title(members: Sequence[Member]) -> str:
    first = members[0]
    settings = [
        f"{key}={value}"
        for key, value in first.overrides.items()
        if all(member.overrides[key] == value for member in members)
    ]
    if len(members) > 1:
        settings.append(f"{len(members)} members")
    subject = f"{first.tables['agent']['name']} on {first.tables['env']['name']}"
    return ", ".join([subject, *settings])


def _is_buffer(node: Any) -> bool:
    return isinstance(node, UniformState)


def _arrays(tree: Any) -> list[Array]:
    """One device's share of each leaf."""
    arrays = []
    for leaf in jax.tree.leaves(tree):
        shape = leaf.sharding.shard_shape(leaf.shape) if leaf.sharding else leaf.shape
        arrays.append(Array(shape, math.prod(shape) * leaf.dtype.itemsize))
    return arrays
