"""Runs that several tests read. Tests that change one get a copy."""

import shutil
import signal

import pytest

import jaxrl
from jaxrl.runs.errors import Interrupted
from tests.runs.support import SAVE_EVERY_ROW, TINY, At


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The tiny config, uninterrupted."""
    folder = tmp_path_factory.mktemp("reference") / "run"
    jaxrl.run(TINY, folder)
    return folder


@pytest.fixture(scope="session")
def interrupted(tmp_path_factory):
    """The same after a Ctrl-C, with checkpoints at steps 40 and 80."""
    folder = tmp_path_factory.mktemp("interrupted") / "run"
    ctrl_c = At(80, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Interrupted):
        jaxrl.run(TINY, folder, overrides=SAVE_EVERY_ROW, loggers=[ctrl_c])
    return folder


@pytest.fixture(scope="session")
def eight_seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds") / "run"
    jaxrl.run(TINY, folder, overrides={"seeds": 8, "loggers": "tensorboard"})
    return folder


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "finished")


@pytest.fixture
def unfinished(interrupted, tmp_path):
    return shutil.copytree(interrupted, tmp_path / "unfinished")
