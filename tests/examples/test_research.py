import re

import pytest

import jaxrl
from examples import behaviour_cloning, her, rnd
from tests.runs.support import ROOT


@pytest.mark.parametrize("name", ["rnd", "her", "behaviour_cloning"])
def test_it_is_short_and_uses_no_private_name(name):
    text = (ROOT / "examples" / f"{name}.py").read_text()
    assert sum(map(bool, text.splitlines())) <= 80
    assert re.findall(r"[. ]_[a-z]\w*", text) == []


@pytest.mark.slow
def test_the_bonus_runs_and_is_not_in_the_reported_return():
    assert -0.01 <= rnd.final_return(rnd.CuriousPPO, 0, total_steps=4096) <= 0


@pytest.mark.slow
def test_hindsight_flips_a_few_bits_before_plain_dqn_does():
    plain, hindsight = (her.success_rate(x, 0, 10, 150_000) for x in (jaxrl.DQN, her.HindsightDQN))
    assert plain < 0.5 < 0.9 < hindsight


@pytest.mark.slow
def test_a_clone_nears_its_teacher():
    teacher, student = behaviour_cloning.returns(0, teacher_steps=40_000, student_steps=10_000)
    assert student > 0.8 * teacher > 100
