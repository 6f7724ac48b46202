"""Reading compiled programs, on small texts whose right counts are plain to see."""

import inspect

import jax
import jax.numpy as jnp
import pytest

from jaxrl.inspection.census import Copy, Loop, copies_of, take_census
from jaxrl.inspection.hlo import Array, Frame

HEAD = r"""HloModule jit_advance, is_scheduled=true

FileNames
1 "/home/zo\303\253/\"my\" env.py"
2 "/lib/board.py"

FunctionNames
1 "Game.observe"
2 "window"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}
2 {file_name_id=2 function_name_id=2 line=34 end_line=35 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}

"""
PARTS = {
    "fused": ["ROOT %a = f32[8]{0} add(%p, %p)"],
    "one": ["ROOT %f = f32[8]{0} fusion(%p), kind=kLoop, calls=%fused"],
    "three": ["%c = f32[8]{0} copy(%p)", "%s = f32[8]{0} sort(%c)", "ROOT %d = f32[8]{0} copy(%s)"],
    "data": ["ROOT %lt = pred[] compare(%i, %n), direction=LT"],
    # With the tiles and memory spaces that a TPU's layouts have.
    "below_2048": [
        "%n = s32[]{:T(128)} constant(2048)",
        "ROOT %lt = pred[]{:T(512)} compare(s32[]{:T(128)} %i, s32[]{:T(128)} %n), direction=LT",
    ],
}
FUSION = "%f = (f32[8]{0:T(128)S(1)}, /*index=1*/u8[4]{0:T(8,128)(4,1)}) fusion(%p), calls=%fused"
REPLAY = Array((512, 2048, 8), 512 * 2048 * 32)
COPY = "%c = u32[512,2048,8]{1,2,0:T(8,128)} copy(%p)"


def loop(body, name="while", condition="data", trips=None):
    count = f', backend_config={{"known_trip_count":{{"n":"{trips}"}}}}' if trips else ""
    origin = f', metadata={{op_name="jit(f)/{name}" stack_frame_id=2}}' if name else ""
    return (
        f"%w = (s32[], f32[8]{{0}}) while(%t), condition=%{condition}, body=%{body}{origin}{count}"
    )


def census(*iteration, around=(), **parts):
    """Of a program that repeats the lines `iteration`."""
    blocks = PARTS | parts | {"iteration": iteration, "main": [*around, loop("iteration")]}
    text = "".join(
        f"{'ENTRY ' * (name == 'main')}%{name} (p: f32[8]) -> f32[8] {{\n"
        + "".join(f"  {line}\n" for line in lines)
        + "}\n\n"
        for name, lines in blocks.items()
    )
    return take_census(HEAD + text)


def test_kernels_library_calls_and_collectives_launch_and_bookkeeping_does_not():
    found = census(
        FUSION,
        '%g = (f32[8]{0}, s8[4]{0}) custom-call(%p), custom_call_target="__cublas$gemm"',
        "%r = f32[8]{0} all-reduce-start(%p), to_apply=%three",
        "%e = f32[8]{0} all-reduce-done(%r)",
        '%b = f32[2,4]{1,0} bitcast(%p), metadata={op_name="jit(f)/a] fusion(b)"}',
        "%k = f32[8]{0} call(%p), to_apply=%three",
        around=[FUSION],
    )
    assert (found.launches, found.branches, found.loops) == (6, 0, ())


@pytest.mark.parametrize(
    "sides",
    ["branch_computations={%one, %three}", "true_computation=%three, false_computation=%one"],
)
def test_loops_are_multiplied_out_and_a_branch_counts_its_dearer_side(sides):
    found = census(
        loop("outer", trips=2),
        outer=[FUSION, loop("inner", trips=5)],
        inner=[f"%c = f32[8]{{0}} conditional(%i, %p, %p), {sides}"],
    )
    assert (found.launches, found.branches) == (2 * (1 + 5 * 3), 10)


def test_a_loop_that_the_compiler_made_has_its_cause_its_length_and_its_lines():
    found = census(loop("three", "while/body/vmap()/gather", "below_2048"))
    stack = Frame("/lib/board.py", 34, "window"), Frame('/home/zoë/"my" env.py', 12, "Game.observe")
    assert found.loops == (Loop(False, "gather", 2048, stack),)
    assert found.launches == 3 * 2048


@pytest.mark.parametrize(
    ("name", "trips", "is_serial"),
    [
        ("while/body/scatter", 4, True),
        ("while/body/gather", None, True),
        ("", 4, True),
        ("while/body/while", 255, False),
        ("while/body/while", 256, True),
        ("while/body/while", None, False),
    ],
)
def test_a_loop_is_serial_if_the_compiler_made_it_or_it_is_long(name, trips, is_serial):
    found = census(loop("one", name, trips=trips))
    assert [(x.trips, x.is_serial) for x in found.loops] == [(trips, is_serial)]
    assert found.launches == (trips or 1)


def test_a_loop_beside_the_iterations_is_listed_and_is_not_taken_for_them():
    found = census(FUSION, around=[loop("three", "gather", trips=9), loop("fused", trips=2)])
    assert (found.launches, [x.trips for x in found.loops]) == (1, [9, 2])


def test_large_copies_are_found_with_how_often_they_are_made():
    found = census(
        "%f = u32[512,2048,8]{2,1,0} fusion(%p), kind=kLoop, calls=%copying",
        "%row = u32[2048,8]{1,0} fusion(%p), kind=kLoop, calls=%copying",  # writes only a row
        "%small = pred[512,1024]{1,0} copy(%p)",
        around=[COPY, "%s = (bf16[1024,512]{1,0:S(1)}, bf16[1024,512]{1,0}, u32[]) copy-start(%p)"],
        copying=[COPY],
    )
    halves = Array((1024, 512), 2**20)
    assert found.copies == (Copy(REPLAY, False), Copy(halves, False), Copy(REPLAY, True))


def test_replay_is_known_by_its_shape_and_size():
    same = [REPLAY, Array((1, 512, 2048, 8), REPLAY.size)]
    others = [Array((4096, 2048), REPLAY.size), Array(REPLAY.shape, REPLAY.size // 4)]
    found = copies_of([REPLAY], [Copy(array, True) for array in others + same])
    assert [copy.array for copy in found] == same


def test_the_text_that_this_jax_prints_is_understood():
    def inner(x):
        return jax.lax.fori_loop(0, 300, lambda i, x: jnp.sin(x + i), x)

    def program(x, count):
        return jax.lax.fori_loop(0, count, lambda _, x: inner(x), x)

    found = take_census(jax.jit(program).lower(jnp.zeros(4096), 1).compile().as_text())
    [long] = found.loops
    assert (long.written, long.trips) == (True, 300)
    lines = [inspect.getsourcelines(function)[1] + 1 for function in (inner, program)]
    assert [(x.file, x.line) for x in long.stack[:2]] == [(__file__, line) for line in lines]
