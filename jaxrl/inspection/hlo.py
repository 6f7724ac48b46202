"""Reads the text that XLA prints for a compiled program, as far as a census needs it."""

import dataclasses
import math
import re

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.\-]+) .*\{\n((?:.*\n)*?)\}", re.MULTILINE)
# A TPU's layouts have brackets of their own, as in `u8[4]{0:T(128)S(1)}`, but no space before them.
_INSTRUCTION = re.compile(r"^ +(ROOT )?%[\w.\-]+ = (.*?) ([a-z][a-z\-]*)\((.*)$", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    size: int  # in bytes, without padding


@dataclasses.dataclass(frozen=True)
class Frame:
    """A line of Python."""

    file: str
    line: int
    function: str


@dataclasses.dataclass(frozen=True, eq=False)
class Instruction:
    opcode: str
    result: str  # its type, such as `f32[8,2]{1,0}`
    details: str  # its operands and attributes
    is_root: bool

    def find(self, pattern: str) -> str:
        """The first group of `pattern` in the details, or an empty string."""
        match = re.search(pattern, self.details)
        return match[1] if match else ""

    @property
    def origin(self) -> str:
        """The JAX operation that it came from, after its scopes: `jit(f)/while/body/gather`."""
        return self.find(r'op_name="([^"]*)"')

    @property
    def arrays(self) -> list[Array]:
        """The result, or the elements of a tuple."""
        arrays = []
        for bits, sizes in re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", self.result):
            shape = tuple(int(size) for size in sizes.split(",") if size)
            arrays.append(Array(shape, math.prod(shape) * int(bits or 8) // 8))
        return arrays


class Program:
    """The text of `jax.stages.Compiled.as_text`."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, list[Instruction]] = {}
        for is_entry, name, body in _COMPUTATION.findall(text):
            self._computations[name] = [
                Instruction(opcode, result, details, bool(root))
                for root, result, opcode, details in _INSTRUCTION.findall(body)
            ]
            if is_entry:
                self.entry = self._computations[name]
        self._files, self._functions = _table(text, "FileNames"), _table(text, "FunctionNames")
        self._locations, self._frames = _table(text, "FileLocations"), _table(text, "StackFrames")

    def called(self, instruction: Instruction, attribute: str) -> list[list[Instruction]]:
        """The computations under each attribute whose name matches the pattern `attribute`."""
        values = re.findall(rf"\b(?:{attribute})=(%[\w.\-]+|\{{[^}}]*\}})", instruction.details)
        return [self._computations[name] for name in re.findall(r"%([\w.\-]+)", " ".join(values))]

    def stack(self, instruction: Instruction) -> tuple[Frame, ...]:
        """The Python that traced it, innermost first. JAX leaves its own frames out."""
        frames = []
        index = int(instruction.find(r"stack_frame_id=(\d+)") or 0)
        while index in self._frames:
            frame = _fields(self._frames[index])
            place = _fields(self._locations[frame["file_location_id"]])
            file = _unquote(self._files[place["file_name_id"]])
            function = _unquote(self._functions[place["function_name_id"]])
            frames.append(Frame(file, place["line"], function))
            # XLA prints a parent one too high, and so 1 for none. A parent precedes its children.
            index = min(frame["parent_frame_id"], index) - 1
        return tuple(frames)


def _table(text: str, title: str) -> dict[int, str]:
    """The numbered rows under a title at the top of the program."""
    match = re.search(rf"^{title}\n((?:\d+ .*\n)*)", text, re.MULTILINE)
    rows = (row.split(" ", 1) for row in (match[1] if match else "").splitlines())
    return {int(number): row for number, row in rows}


def _fields(row: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", row)}


def _unquote(text: str) -> str:
    """Undoes C's escapes, in which each byte of a character beyond ASCII is an octal number."""
    return text[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
