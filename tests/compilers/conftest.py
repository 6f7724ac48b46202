"""Settings for the tests that run the real GPU and TPU compilers: `make test-compilers`."""

import importlib.util
import os

import pytest

from jaxrl.inspection.targets import TARGETS, compiler_variables, require_compiler

# Without the rest of the suite's flags, so that these are the programs that a user gets.
os.environ.update(compiler_variables({}))


@pytest.fixture(params=TARGETS)
def target(request):
    """Each target. Only the TPU's compiler may be missing, or nothing would be tested."""
    if request.param == "tpu" and not importlib.util.find_spec("libtpu"):
        pytest.skip("libtpu is not installed")
    require_compiler(request.param)
    return request.param
