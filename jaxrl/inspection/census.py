"""Counts what a compiled training loop does: launches, branches, serial loops and large copies."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from jaxrl.inspection.hlo import Array, Frame, Instruction, Program

LARGE_BYTES = 1_000_000  # a smaller copy costs little more than its launch
LONG_TRIPS = 256  # a loop this long, inside one iteration, is likely to run over instances or cells

_COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
_LAUNCHES = {"fusion", "copy", "sort", "custom-call", "async-start"} | {
    name + ending for name in _COLLECTIVES for ending in ("", "-start")
}
_CONTROL_FLOW = ("call", "while", "conditional")
_BODIES = r"to_apply|body|(?:true|false|branch)_computations?"


@dataclasses.dataclass(frozen=True)
class Loop:
    written: bool  # the source asks for it; otherwise the compiler made it of an array operation
    cause: str  # the JAX operation, such as "gather"; empty if the compiler does not say
    trips: int | None  # None if that depends on data
    stack: tuple[Frame, ...]

    @property
    def is_serial(self) -> bool:
        """Whether it seems to take, one at a time, what an accelerator could take at once."""
        return not self.written or (self.trips or 0) >= LONG_TRIPS


@dataclasses.dataclass(frozen=True)
class Copy:
    array: Array
    each_iteration: bool  # otherwise once for each call of the program


@dataclasses.dataclass(frozen=True)
class Census:
    """Launches and branches are those of one iteration. The rest cover the whole program."""

    launches: int
    branches: int
    loops: tuple[Loop, ...]  # all but the loop over iterations
    copies: tuple[Copy, ...]  # of at least `LARGE_BYTES`


def take_census(text: str, *, loops: bool = True) -> Census:
    """Counts a compiled program that is a loop over iterations, with a little work around it.

    That loop is the outermost one with the most launches. Loops inside it are multiplied out, with
    one trip where data decides, and a branch counts as its side with the most launches.

    Raises:
        ValueError: The program has no loop.
    """
    program = Program(text)
    outermost = [x for x in _reach(program, program.entry, ("call",)) if x.opcode == "while"]
    if loops and not outermost:
        raise ValueError("the compiled program has no loop over iterations")

    def body(loop: Instruction) -> list[Instruction]:
        return program.called(loop, "body")[0]

    main = None
    if loops:  # or else Python calls it for each iteration
        main = max(outermost, key=lambda x: (_is_written(program, x), _cost(program, body(x))))
    iteration = body(main) if main else program.entry
    repeated = set(_reach(program, iteration))
    everything = list(_reach(program, program.entry))
    return Census(
        *_cost(program, iteration),
        loops=tuple(
            Loop(_is_written(program, x), _operation(x), _trips(program, x), program.stack(x))
            for x in everything
            if x.opcode == "while" and x is not main
        ),
        copies=tuple(
            Copy(array, x in repeated)
            for x in everything
            for array in _copied(program, x)
            if array.size >= LARGE_BYTES
        ),
    )


def copies_of(arrays: Sequence[Array], copies: Sequence[Copy]) -> tuple[Copy, ...]:
    """The copies with the shape and size of one of `arrays`, since names do not survive XLA."""

    def form(array: Array) -> tuple[int, ...]:  # XLA adds and drops axes of one freely
        return (array.size, *(length for length in array.shape if length != 1))

    forms = set(map(form, arrays))
    return tuple(copy for copy in copies if form(copy.array) in forms)


def _reach(
    program: Program, body: Sequence[Instruction], through: Sequence[str] = _CONTROL_FLOW
) -> Iterator[Instruction]:
    """Each instruction of `body`, and of whatever the opcodes `through` lead to."""
    for instruction in body:
        yield instruction
        if instruction.opcode in through:
            for inner in program.called(instruction, _BODIES):
                yield from _reach(program, inner, through)


def _cost(program: Program, body: Sequence[Instruction]) -> tuple[int, int]:
    """The launches and the branches of one pass through `body`."""
    launches = branches = 0
    for instruction in body:
        launches += instruction.opcode in _LAUNCHES
        branches += instruction.opcode == "conditional"
        if instruction.opcode in _CONTROL_FLOW:
            sides = [_cost(program, side) for side in program.called(instruction, _BODIES)]
            trips = (_trips(program, instruction) or 1) if instruction.opcode == "while" else 1
            launches += trips * max(sides)[0]
            branches += trips * max(sides)[1]
    return launches, branches


def _trips(program: Program, loop: Instruction) -> int | None:
    if known := loop.find(r'"known_trip_count":\{"n":"(\d+)"'):
        return int(known)
    # Where the compiler notes no count, a counter is still compared with its bound.
    [condition] = program.called(loop, "condition")
    if not any(x.is_root and x.opcode == "compare" for x in condition):
        return None
    bounds = (x.find(r"^(\d+)\)") for x in condition if x.opcode == "constant")
    return max((int(bound) for bound in bounds if bound), default=None)


def _is_written(program: Program, loop: Instruction) -> bool:
    """Whether the source asks for this loop, with `scan`, `fori_loop` or `while_loop`.

    A loop that the compiler makes bears the name of the operation that it replaces.
    """
    if loop.origin:
        return _operation(loop) in ("while", "scan")
    [condition] = program.called(loop, "condition")
    return any(re.search(r"while/cond/\w+$", x.origin) for x in condition)


def _operation(instruction: Instruction) -> str:
    return instruction.origin.rpartition("/")[2]


def _copied(program: Program, instruction: Instruction) -> list[Array]:
    if instruction.opcode in ("copy", "copy-start"):
        return instruction.arrays[:1]
    if instruction.opcode != "fusion":
        return []
    # Only a fusion's results are written to memory: a copy that it merely reads from is not made.
    [parts] = program.called(instruction, "calls")
    written = {array.size for array in instruction.arrays}
    return [x.arrays[0] for x in parts if x.opcode == "copy" and x.arrays[0].size in written]
