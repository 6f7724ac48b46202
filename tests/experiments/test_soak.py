import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit")]


def test_a_run_ends_as_an_unbroken_one_after_each_kind_of_mishap(tmp_path):
    from experiments import soak

    config = {"total_steps": 400_000, "agent": {"name": "pqn"}}
    assert soak.soak(tmp_path, {"pqn": config}, soak.EVENTS, seed=0)["pqn"] >= 1
