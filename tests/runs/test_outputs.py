"""What is made from a run: policies, scores, curves and GIFs."""

import re
import shutil
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure
from PIL import Image

import jaxrl
from jaxrl.runs.reports.animation import play_games, tile
from jaxrl.runs.reports.curves import read_curves
from jaxrl.runs.reports.gif import CAPTION_HEIGHT
from jaxrl.runs.reports.rescoring import evaluate_saved
from tests.runs.support import STEPS, cli, edit, members, rows, saved_arrays


def test_a_shared_policy_is_a_pure_function_of_the_final_weights(eight_seeds, tmp_path):
    policy = jaxrl.load_policy(shutil.copytree(eight_seeds / "policy", tmp_path / "p"), member=3)
    act = jax.jit(jax.vmap(policy, in_axes=(None, None, 0)))
    _, actions, extras = act(jax.random.key(0), policy.initial_carry, jnp.arange(5))

    state = saved_arrays(eight_seeds, 160)
    bias, kernel = (x[3] for name, x in sorted(state.items()) if name.startswith("state.params"))
    np.testing.assert_allclose(extras["q_values"], kernel + bias, rtol=1e-6)
    np.testing.assert_array_equal(actions, np.argmax(kernel + bias, axis=1))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.with_suffix(".npz").write_bytes(b"PK\3\4"), "cannot load"),
        (lambda path: edit(path, "length = 4", "length = 5"), r"stored as float32\[5, 2\]"),
        (lambda path: edit(path, "format_version = ", "format_version = 9"), "upgrade jaxrl"),
        (lambda path: path.unlink(), "has no policy"),
        (lambda path: path.rename(path.with_stem("member-2")), "member must be one of 2, got 0"),
    ],
)
def test_a_spoilt_policy_is_refused(finished, spoil, message):
    spoil(finished / "policy" / "member-0.toml")
    with pytest.raises(ValueError, match=message):
        jaxrl.load_policy(finished)


def test_eval_repeats_the_runs_own_evaluation_unless_given_a_seed(eight_seeds):
    entries = evaluate_saved(eight_seeds, 8, None, None)
    for entry, member in zip(entries, members(eight_seeds), strict=True):
        assert entry | {"state_digest": member["state_digest"]} == member
    assert evaluate_saved(eight_seeds, 8, 1234, None) != entries


def test_eval_prints_members_and_intervals(eight_seeds):
    ending = cli("eval", eight_seeds, "--episodes", 8)
    assert ending.status == 0
    returns = [member["eval_return_mean"] for member in members(eight_seeds)]
    assert re.search(rf"^7 +7 +{returns[7]:.2f} ", ending.out, re.MULTILINE)
    assert re.search(rf"^8 +{np.mean(returns):.2f} \[", ending.out, re.MULTILINE)
    assert "interquartile mean" in ending.out


def test_render_draws_a_grid_of_games_to_their_ends(reference, tmp_path):
    frames, returns = play_games(jaxrl.load_policy(reference), 0, games=4, max_steps=20)
    cells = frames[:, :, 0, ::32, 0].argmax(-1)  # the lit tile
    assert len(frames) <= 13
    np.testing.assert_array_equal(returns, cells == 4)

    gif = tmp_path / "a.gif"
    assert cli("render", reference, "--games", 4, "--max-steps", 20, "--out", gif).status == 0
    with Image.open(gif) as image:
        assert image.n_frames > 1
        assert image.size == (2 * 160 + 4, 2 * 32 + 4 + CAPTION_HEIGHT)


def test_a_fast_gif_skips_moves_but_not_the_last(reference, tmp_path):
    def drawn(fps):
        gif = tmp_path / f"{fps}.gif"
        assert cli("render", reference, "--games", 4, "--fps", fps, "--out", gif).status == 0
        with Image.open(gif) as image:
            milliseconds = image.info["duration"]
            frames = [
                image.seek(n) or np.array(image.convert("RGB")) for n in range(image.n_frames)
            ]
        return frames, milliseconds

    (every, _), (some, milliseconds) = drawn(50), drawn(60)
    assert len(some) < len(every)
    np.testing.assert_array_equal(some, [*every[:-1:3], every[-1]])
    assert milliseconds == 50


def test_tiles_are_laid_out_in_reading_order():
    frames = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1).repeat(3, axis=3)
    assert tile(frames)[::5, ::5, 0].tolist() == [[0, 1], [2, 90]]


def test_a_curve_is_the_mean_over_seeds(eight_seeds):
    [curve] = read_curves(eight_seeds, "run", "loss", "steps")
    losses = np.reshape([row["loss"] for row in rows(eight_seeds)], (4, 8))
    assert (curve.seeds, curve.x.tolist()) == (8, STEPS)
    np.testing.assert_allclose(curve.mean, losses.mean(axis=1))
    np.testing.assert_allclose(
        curve.interval, scipy.stats.ttest_1samp(losses.T, 0).confidence_interval()
    )


def test_each_sweep_point_is_a_curve(eight_seeds, tmp_path):
    folder = shutil.copytree(eight_seeds, tmp_path / "run")
    edit(folder / "config.toml", "seeds = 8", "seeds = 4")
    edit(folder / "config.toml", "[env]", '[sweep]\n"agent.gamma" = [0.5, 0.9]\n[env]')
    low, high = read_curves(folder, "run", "loss", "seconds")
    assert (low.label, high.label) == ("run, agent.gamma=0.5", "run, agent.gamma=0.9")
    assert high.mean[-1] == pytest.approx(np.mean([row["loss"] for row in rows(folder)[-4:]]))
    assert high.x.tolist() != STEPS


def test_plot_shows_several_runs_and_their_names_as_text(reference, eight_seeds, tmp_path):
    name = r"_[red]é $\nonsense^$"
    odd, svg = shutil.copytree(reference, tmp_path / name), tmp_path / "[bold]both.svg"
    ending = cli("plot", odd, eight_seeds, "--out", svg, "--x", "seconds")
    assert (ending.status, ending.out) == (0, f"wrote {svg}\n")
    for text in (name, "run (8 seeds)", "seconds of training"):
        assert f"<!-- {text} -->" in svg.read_text()


def test_many_curves_look_apart_and_their_legend_hides_none(eight_seeds, tmp_path, monkeypatch):
    folder, figures = shutil.copytree(eight_seeds, tmp_path / "run"), []
    edit(folder / "config.toml", "seeds = 8", "seeds = 1")
    edit(folder / "config.toml", "[env]", f'[sweep]\n"agent.n_step" = {[*range(1, 9)]}\n[env]')
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    for copies in (2, 5, 7):
        assert cli("plot", *[folder] * copies, "--out", tmp_path / "many.png").status == 0
        [axes] = figures.pop().axes
        assert (
            len({(x.get_color(), str(x._unscaled_dash_pattern)) for x in axes.lines}) == 8 * copies
        )
        assert not axes.get_legend().get_window_extent().overlaps(axes.get_window_extent())


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_control_character_in_a_name_is_spelt_out(reference, tmp_path, suffix):
    odd, out = shutil.copytree(reference, tmp_path / "a\x1b[31m--b"), tmp_path / f"plot.{suffix}"
    assert cli("plot", odd, "--out", out).status == 0
    if suffix == "svg":
        ElementTree.parse(out)
        assert r"a\x1b[31m" in out.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot", "--metric", "los"], "did you mean loss?"),
        (["plot", "--out", "a.gif"], "out must end in .png"),
        (["render", "--out", "a.png"], "out must end in .gif"),
        (["eval", "--member", "1"], "member must be one of 0"),
        (["eval", "--episodes", "0"], "--episodes"),
    ],
)
def test_bad_options_are_refused(finished, arguments, message):
    cli(*arguments, finished).assert_error(2, message)
