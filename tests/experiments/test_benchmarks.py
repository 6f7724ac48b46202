"""The benchmarks' own arithmetic and plumbing. Nothing here judges a speed."""

import itertools
import os
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from experiments import recording
from experiments.benchmarks import tables
from experiments.benchmarks.arithmetic import product_flops
from experiments.benchmarks.loops import scanned
from experiments.benchmarks.race import Side, race
from jaxrl.networks import Conv

TOY = """
from experiments.benchmarks.worker import Work

def note(name, path):
    print("a library's chatter")
    if name == "broken":
        raise SystemExit(3)

    def run():
        with open(path, "a") as file:
            file.write(name)

    return Work(run, 5, facts={"name": name})
"""


@pytest.fixture
def sides(tmp_path, monkeypatch):
    """Sides that write their name to one file in each round."""
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda name, **more: Side(
        "toy:note", {"name": name, "path": str(tmp_path / "log")}, **more
    )


@pytest.mark.parametrize(("platform", "order"), [("cpu", "ababab"), ("tpu", "aaabbb")])
def test_sides_take_turns_after_a_first_round_and_absent_ones_are_skipped(
    sides, tmp_path, platform, order
):
    figures = race({"a": sides("a"), "b": sides("b"), "c": sides("c", python=None)}, platform, 2)
    assert (tmp_path / "log").read_text() == order
    assert [side["name"] for side in figures.values()] == ["a", "b"]
    assert figures["a"]["peak_megabytes"]["host"] > 1


def test_a_peer_that_cannot_start_is_skipped_and_any_other_side_is_an_error(sides, capsys):
    assert list(race({"a": sides("a"), "b": sides("broken", is_peer=True)}, "cpu", 1)) == ["a"]
    assert "b ended with status 3" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="second ended with status 3"):
        race({"first": sides("a"), "second": sides("broken")}, "cpu")


def test_a_round_counts_its_steps_and_goes_on_from_the_last():
    seen = []

    def step(total, x):
        jax.debug.callback(seen.append, total + x)
        return total + x

    work = scanned(step, jnp.int32(0), jnp.arange(3), width=7)
    work.run(), work.run()
    assert (work.units, sorted(seen)) == (21, [0, 1, 3, 3, 4, 6])


def test_flops_count_loops_and_the_dearer_branch_but_not_unused_results():
    def program(x):
        _ = x @ x
        x = jax.lax.scan(lambda x, _: (x @ x, None), x, length=5)[0]
        return jax.lax.cond(x[0, 0] > 0, lambda: x @ x @ x, lambda: x @ x)

    assert product_flops(program, jnp.ones((3, 3))) == (5 + 2) * 2 * 3**3


@pytest.mark.parametrize("layer", [Conv(4, 3, "VALID"), nn.Conv(4, (3, 3), padding="VALID")])
def test_both_gradients_of_a_convolution_cost_as_much_as_it_does(layer):
    images = jnp.ones((2, 5, 6, 7))
    params = jax.eval_shape(layer.init, jax.random.key(0), images)
    learn = jax.value_and_grad(lambda *x: jnp.sum(layer.apply(*x) ** 2), (0, 1))
    assert product_flops(learn, params, images) == pytest.approx(3 * 2 * 96 * 63, rel=0.02)


def test_a_table_compares_with_each_peers_best_set_up_and_with_the_floor():
    def side(rate, **facts):
        rates = {"median": rate, "lowest": 0.9 * rate, "highest": 1.1 * rate}
        return {"rate": rates, "compile_seconds": 1, "peak_megabytes": {"host": 9}, **facts}

    ours = side(6000, bytes=10, flops=100, precision="float32")
    row = {"jaxrl": ours, "Peer, fast": side(2000), "Peer, slow": side(10)}
    setting = {"hardware": "", "jax": "", "ceilings": {"bytes": 6e5, "float32": 1.2e6}}
    line = tables.describe("snake", setting | {"Work": row}).splitlines()[-1]
    assert line == "| Work | Peer | 6 k ±10% | 2 k ±10% | **3** | 50% | 1.0 / 1.0 | 9 / 9 |"


def test_the_docs_show_the_recorded_figures():
    page = (Path(__file__).parents[2] / "docs" / "performance.md").read_text(encoding="utf-8")
    names = ("snake", "control", "games", "replay", "training", "sac", "td3", "scaling", "launch")
    shown = 0
    for platform, name in itertools.product(("cpu", "gpu"), names):
        figures = recording.load(f"{platform}/{name}")
        for line in tables.describe(name, figures).splitlines()[2:] if figures else []:
            assert line in page, (platform, name)
            shown += 1
    assert shown > 30
