"""A command's `--out` replaces its own earlier output, and no other file."""

import io
import shutil

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from jaxrl.runs.store.files import write_atomically
from tests.release.test_runs import unpack
from tests.runs.support import cli, contents, rows

OUTPUTS = [
    ("export", "policy.bin"),
    ("render", "cat.gif"),
    *(("plot", f"figure.{suffix}") for suffix in ("png", "svg", "pdf")),
    *(("compare", f"table.{suffix}") for suffix in ("csv", "md", "tex")),
]


def somebody_elses(name):
    """A valid file of that format, by the library that jaxrl uses too."""

    def act(x):
        return x

    content, suffix = io.BytesIO(), name.rpartition(".")[2]
    if suffix == "gif":
        Image.new("P", (4, 4)).save(content, "gif", loop=0, comment="mine")
    elif suffix in ("png", "svg", "pdf"):
        Figure((1, 1)).savefig(content, format=suffix)
    elif suffix == "bin":
        export = jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "tpu"))
        content.write(export(np.zeros(2, "f")).serialize())
    else:
        content.write(b"run,seeds\na,1\n")
    return content.getvalue()


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_only_the_commands_own_file_is_replaced(reference, tmp_path, command, name):
    out = tmp_path / name
    assert cli(command, reference, "--out", out).status == 0
    own = out.read_bytes()
    assert cli(command, reference, "--out", out).status == 0

    documents = [somebody_elses(name), b"A paper that holds it:\n" + own]
    if command == "compare":
        documents.append(own + b"What the table shows.\n")
    for document in documents:
        out.write_bytes(document)
        cli(command, reference, "--out", out).assert_error(2, f"is not as jaxrl {command} writes")
        assert out.read_bytes() == document


def test_one_refusal_stops_every_table(reference, tmp_path):
    (tmp_path / "README.md").write_text("# Mine\n")
    outs = "--out", tmp_path / "table.csv", "--out", tmp_path / "README.md"
    assert cli("compare", reference, *outs).status == 2
    assert not (tmp_path / "table.csv").exists()


@pytest.mark.parametrize(
    "name",
    [
        *("config.toml", "result.json", "policy/../result.json", "result.json/a", "best"),
        *("policy/member-7.toml", "member-0.toml", "checkpoints/120/a", "curve.png", ".lock"),
    ],
)
def test_a_name_that_a_run_keeps_is_refused_even_while_it_is_free(unfinished, name):
    before = contents(unfinished)
    cli("export", unfinished, "--out", unfinished / name).assert_error(2, "for its own files")
    assert contents(unfinished) == before


@pytest.mark.parametrize(("command", "name"), [("plot", "curve.png"), ("render", "game.gif")])
def test_a_runs_own_picture_needs_no_mark(finished, command, name):
    (finished / name).write_bytes(somebody_elses(name))
    assert cli(command, finished).status == 0
    (finished / name).write_text("not a picture")
    assert cli(command, finished).status == 2


def test_an_export_of_the_release_is_known(reference, tmp_path):
    out = unpack("format-2/export", tmp_path) / "policy.jaxexport"
    assert cli("export", reference, "--out", out).status == 0


def test_nothing_is_written_through_a_link(finished, tmp_path):
    theirs = tmp_path / "theirs"
    theirs.write_text("kept")
    (finished / ".notes.partial").symlink_to(theirs)
    write_atomically(finished / "notes", b"new")
    (finished / "curve.png").symlink_to(theirs)
    assert cli("plot", finished).status == 2
    assert (theirs.read_text(), (finished / "notes").read_text()) == ("kept", "new")


@pytest.mark.parametrize("name", ["policy", "best"])
def test_a_resume_does_not_write_into_a_linked_folder(name, unfinished, tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    (theirs / "member-0.toml").write_text("kept = true")
    before = contents(theirs)
    shutil.rmtree(unfinished / name, ignore_errors=True)
    (unfinished / name).symlink_to(theirs)
    cli("resume", unfinished).assert_error(2, f"{name} is a link")
    assert contents(theirs) == before


def test_a_resume_does_not_append_to_a_linked_log(unfinished, reference, tmp_path):
    theirs = (unfinished / "metrics.jsonl").rename(tmp_path / "theirs")
    (unfinished / "metrics.jsonl").symlink_to(theirs)
    before = theirs.read_bytes()
    assert cli("resume", unfinished).status == 0
    assert (theirs.read_bytes(), rows(unfinished)) == (before, rows(reference))
