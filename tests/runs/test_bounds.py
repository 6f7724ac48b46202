"""All that a run allocates is bounded, and counted before it starts."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl.runs import cores, memory
from jaxrl.runs.reports import animation
from jaxrl.runs.reports.gif import CAPTION_HEIGHT, write_gif
from jaxrl.training import scorer
from tests.runs.support import TINY, cli, write_config
from tests.toys import Corridor


def test_evaluation_in_smaller_batches_gives_the_same_scores(reference, monkeypatch):
    policy = jaxrl.load_policy(reference)
    monkeypatch.setattr(scorer, "_CPU_BATCHES", 1)
    whole = scorer.Scorer(policy, 1000)
    monkeypatch.setattr(scorer, "_MAX_BYTES", whole.working_bytes // 7)
    batched, calls = scorer.Scorer(policy, 1000), []
    assert batched.working_bytes < whole.working_bytes / 4
    score, _ = batched.final(policy, 3, lambda: calls.append(1))
    assert score.as_json() == pytest.approx(whole.final(policy, 3)[0].as_json())
    assert len(calls) >= 7


def test_an_evaluation_that_could_not_end_is_refused_before_training(tmp_path):
    config = write_config(tmp_path / "c.toml", {"eval_episodes": 1e9})
    cli("train", config, "--out", tmp_path / "run").assert_error(2, "at most 100,000,000")


def test_a_later_group_that_cannot_fit_is_refused_before_the_first_trains(tmp_path):
    config = write_config(tmp_path / "c.toml", {"sweep.agent.capacity": [64, 2e9], "seeds": 99})
    cli("train", config, "--out", tmp_path / "run").assert_error(2, "lower agent.capacity")
    assert not (tmp_path / "run").exists()


def test_the_limit_is_the_least_of_the_processs_own_control_groups(tmp_path, monkeypatch):
    for name, limit in {"": "max", "slurm": "9000000000", "slurm/job": "max", "other": "1"}.items():
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "own").write_text("0::/slurm/job\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_free_bytes", lambda: 10**12)
    allowance = memory.Allowance.on(jax.devices("cpu")[0])
    assert 10**9 < allowance.size < 9 * 10**9
    with pytest.raises(ValueError, match=r"evaluation 20 GB.* control group's limit"):
        allowance.require({}, training=1, evaluation=2 * 10**10)


def test_a_gpus_refusal_names_the_variable_that_sizes_its_pool():
    gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 100})
    with pytest.raises(ValueError, match="XLA_PYTHON_CLIENT_MEM_FRACTION"):
        memory.Allowance.on(gpu).require({}, training=101)


def test_a_gif_written_in_parts_shows_its_frames(tmp_path):
    frames = np.zeros((4, 20, 160, 3), np.uint8)
    frames[1:, 3:5, 7], frames[3, 19, 159] = (200, 10, 33), (1, 2, 3)
    write_gif(zip(frames, ["0", "0", "1", "1"], strict=True), tmp_path / "a.gif", 100)
    with Image.open(tmp_path / "a.gif") as gif:
        shown = [gif.seek(n) or np.array(gif.convert("RGB")) for n in range(gif.n_frames)]
    pictures, captions = np.split(np.array(shown), [-CAPTION_HEIGHT], axis=1)
    np.testing.assert_array_equal(pictures, frames.repeat(2, 1).repeat(2, 2))
    assert (captions[1:] != captions[:-1]).any(axis=(1, 2, 3)).tolist() == [False, True, False]


def test_a_gif_shows_the_return_so_far(tmp_path, monkeypatch):
    captions = []
    monkeypatch.setattr(animation, "write_gif", lambda x, *_: captions.append([y for _, y in x]))
    env = {"env.name": "tests.toys:Counting", "env.reward": 0.5}
    jaxrl.run(TINY, tmp_path, overrides=env | {"pictures": True})
    animation.save_games(jaxrl.load_policy(tmp_path), tmp_path / "a.gif", games=2)
    assert captions[0] == ["return 0", "return 0.5", "return 1", "return 1.5"]
    assert captions[1] == [f"mean {x}" for x in captions[0]]


@pytest.mark.parametrize(("colours", "error"), [(1, 0), (3, 0), (255, 0), (256, 32)])
def test_a_gif_is_exact_up_to_256_colours_with_its_captions(colours, error, tmp_path):
    palette = np.random.default_rng(0).integers(256, size=(colours, 3), dtype=np.uint8)
    frame = np.resize(palette, (2, 320, 3))
    write_gif([(frame, "")], tmp_path / "a.gif", 100)
    with Image.open(tmp_path / "a.gif") as gif:
        np.testing.assert_allclose(np.array(gif.convert("RGB"), int)[:2], frame, atol=error)


@dataclasses.dataclass(frozen=True)
class Drawn(Corridor):
    side: int = jaxrl.static(0)

    def render(self, state):
        return jax.numpy.zeros((self.side, 1 // min(self.side, 1) * self.side, 3), "uint8")


def test_a_large_picture_is_counted_and_shrunk(tmp_path):
    assert animation.drawing_bytes(Drawn(side=3000)) > 3000**2 * 3
    env = {"env.name": f"{__name__}:Drawn", "env.side": 3000, "env.time_limit": 1}
    jaxrl.run(TINY, tmp_path, overrides=env | {"pictures": True})
    with Image.open(tmp_path / "game.gif") as gif:
        assert gif.size == (1000, 1000 + CAPTION_HEIGHT)


@pytest.mark.parametrize(
    ("failing", "other"), [("game.gif", "curve.png"), ("curve.png", "game.gif")]
)
def test_a_failed_picture_costs_neither_the_result_nor_the_other(
    failing, other, tmp_path, monkeypatch
):
    if failing == "curve.png":
        monkeypatch.setattr("jaxrl.runs.reports.plots.plot_runs", lambda *_: 1 / 0)
    env = {"env.name": f"{__name__}:Drawn", "env.side": int(failing == "curve.png")}
    with pytest.warns(UserWarning, match=f"lack {failing}"):
        jaxrl.run(TINY, tmp_path, overrides=env | {"pictures": True})
    assert {path.name for path in tmp_path.iterdir()} >= {"result.json", other}
