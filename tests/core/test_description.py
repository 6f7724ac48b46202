import dataclasses
import subprocess
import sys
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl._checks.fields import Count, Fraction, build
from jaxrl._checks.names import import_subclass, match_name
from jaxrl._trees import named_leaves, replace_leaves, select, strengthen
from jaxrl.core.description import Description
from tests.toys import Corridor


@dataclasses.dataclass(frozen=True)
class Options(Description):
    size: Count = jaxrl.static()
    rate: Fraction = 0.5
    widths: "tuple[Count, ...]" = jaxrl.static((8,))
    mode: Literal["fast", "slow"] = jaxrl.static("fast")
    enabled: bool = jaxrl.static(True)


def test_only_unmarked_fields_are_leaves():
    assert named_leaves({"options": Options(3, 0.25)}) == {"options.rate": 0.25}


def test_a_new_leaf_reuses_the_trace_and_a_new_static_field_does_not():
    sizes = []
    function = jax.jit(lambda options: sizes.append(options.size) or options.rate)
    rates = [function(x) for x in (Options(3, 0.25), Options(3, 1), Options(4, 0.75))]
    assert (rates, sizes) == ([0.25, 1, 0.75], [3, 4])


def test_construction_validates_and_unflattening_does_not():
    assert replace_leaves(Options(3), {"rate": 7.0}).rate == 7.0
    with pytest.raises(ValueError, match="rate must be less than or equal to 1, got 7"):
        Options(3, 7.0)


def test_a_leaf_can_be_an_array_or_traced_but_a_static_field_cannot():
    rates = np.array([0.25, 0.5], np.float32)
    assert jax.vmap(lambda options: options.rate)(Options(3, rates)).tolist() == [0.25, 0.5]
    assert jax.vmap(lambda rate: Options(3, rate).rate)(rates).tolist() == [0.25, 0.5]
    with pytest.raises(ValueError, match="rate must be greater than or equal to 0"):
        Options(3, -rates)
    with pytest.raises(ValueError, match="size fixes a shape or a loop"):
        jax.jit(Options)(3)


def test_values_become_the_annotated_types():
    options = Options(1e3, 1, [np.int64(4), 2.0])
    assert repr((options.size, options.rate, options.widths)) == "(1000, 1.0, (4, 2))"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "size is required by Options"),
        ({"size": -1}, "size must be greater than or equal to 1, got -1"),
        ({"size": 1.5}, "size must be an integer, got 1.5"),
        ({"size": True}, "size must be an integer, got True"),
        ({"size": 2**31}, "size must be less than or equal to 2147483647"),
        ({"size": 1, "rate": "0.1"}, "rate must be a number, got '0.1'"),
        ({"size": 1, "widths": 8}, "widths must be a list, got 8"),
        ({"size": 1, "widths": [8, 0]}, "widths must be greater than or equal to 1"),
        ({"size": 1, "mode": "quick"}, "mode must be 'fast' or 'slow', got 'quick'"),
        ({"size": 1, "enabled": 1}, "enabled must be true or false, got 1"),
        ({"size": 1, "rat": 1}, r"rat is not an option of Options; did you mean rate\? \(allowed"),
    ],
)
def test_a_bad_option_is_named_with_what_is_allowed(options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        build(Options, options)


def test_select_matches_the_leading_axes():
    chosen = select(np.array([True, False]), {"x": np.ones((2, 2))}, {"x": np.zeros((2, 2))})
    assert chosen["x"].tolist() == [[1, 1], [0, 0]]


def test_strengthen_removes_weak_types():
    leaves = strengthen([1, 2.0, jnp.asarray(3.0)])
    assert [(x.item(), x.weak_type) for x in leaves] == [(1, False), (2, False), (3, False)]


def test_names_match_loosely():
    assert match_name(" Time_Limit", ["flatten", "time-limit"]) == "time-limit"
    assert match_name("time", ["time-limit"]) is None


def test_a_class_is_imported_by_name():
    assert import_subclass("tests.toys:Corridor", jaxrl.Env) is Corridor


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("toys.py/x:Corridor", "must have the form package.module:Class"),
        ("tests.absent:Corridor", r"importing tests.absent failed \(ModuleNotFoundError"),
        ("tests.toys:Absent", "must be a subclass of jaxrl.Env"),
        ("pathlib:Path", "must be a subclass of jaxrl.Env"),
        ("jaxrl:Env", "Env must define action_space, observation_space, observe, reset, step"),
    ],
)
def test_only_a_complete_subclass_is_imported(name, message):
    with pytest.raises(ValueError, match=message):
        import_subclass(name, jaxrl.Env)


IMPORT_SCRIPT = """
import sys

import jax
from jax._src import xla_bridge

options = dict(jax.config.values)
import jaxrl

jaxrl.VectorEnv(jaxrl.wrappers.FrameStack(jaxrl.envs.make("snake")), 8).observation_space
assert not xla_bridge.backends_are_initialized()
assert options.items() <= jax.config.values.items()
loaded = {"matplotlib", "orbax", "PIL", "rich", "typer", "envs"} & set(sys.modules)
assert not loaded, loaded
"""


def test_importing_starts_no_backend_sets_no_option_and_loads_no_io_library():
    result = subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
