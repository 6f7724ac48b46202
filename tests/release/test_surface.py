"""A program written against a release keeps working."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.release import surface


def released(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def test_every_command_takes_the_same_arguments_and_flags():
    new = surface.commands()
    for name, old in released("commands").items():
        assert new[name]["arguments"][: len(old["arguments"])] == old["arguments"]
        assert set(new[name]["flags"]) >= set(old["flags"]) - {"--run"}  # now: jaxrl play DIR


def test_every_config_key_and_preset_is_there():
    new = surface.config_keys()
    for table, keys in released("config-keys").items():
        assert set(new[table]) >= set(keys), table


@pytest.mark.parametrize("case", released("games"), ids=lambda case: case["name"])
def test_an_environment_plays_the_same_games_from_a_key(case):
    game, wanted = surface.game(case["name"], case["options"]), case["game"]
    assert (game["episodes"], game["digest"]) == (wanted["episodes"], wanted["digest"])
    np.testing.assert_allclose(game["sums"], wanted["sums"], rtol=1e-5, atol=2e-3)
