"""A program written against a release keeps working."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.release import surface

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
# Each with what the changelog must give as the way to the old behaviour.
NEW_DEFAULTS = {
    ("DQN", "learning_rate_decay"): ("0.95", "`learning_rate_decay = 0`"),
    ("evaluate", "max_steps"): ("None", "`max_steps=10_000`"),
    ("DQN", "target_interval"): ("1000", "`target_interval = 4000`"),
    ("td_loss", "delta"): ("0.0", "`delta=1`"),
    ("PQN", "td_lambda"): ("0.9", "`td_lambda = 0.65`"),
    ("PQN", "learning_rate_decay"): ("0.95", "`learning_rate_decay = 0`"),
}


def released(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def accepts_the_same_calls(old, new):
    """New parameters are optional, and come after the old ones unless they are keywords."""
    positional = [[x for x in side if x[1] in POSITIONAL] for side in (old, new)]
    added = [x for x in new if x not in old]
    return (
        all(x in new for x in old)
        and positional[1][: len(positional[0])] == positional[0]
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ([["a", POSITIONAL[1], "1"], ["b", POSITIONAL[1], "2"]], True),
        ([["b", POSITIONAL[1], "2"], ["a", POSITIONAL[1], "1"]], False),
        ([["a", POSITIONAL[1], "1"], ["b", "KEYWORD_ONLY", None]], False),
        ([["a", POSITIONAL[1], "2"]], False),
        ([["a", "KEYWORD_ONLY", "1"]], False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(new, verdict):
    assert accepts_the_same_calls([["a", POSITIONAL[1], "1"]], new) == verdict


def test_every_name_is_there_and_takes_the_same_calls():
    old, new = released("names"), surface.names()
    assert old.keys() - new.keys() == set()
    functions = {name: x for name, x in old.items() if x is not None}
    for name in (f"jaxrl.networks.{x}" for x in ("CNN", "Conv", "LayerNorm", "MLP")):
        # Flax lists its `parent` and `name` as positional, and only ever took them as keywords.
        functions[name][-2:] = [[x, "KEYWORD_ONLY", y] for x, _, y in functions[name][-2:]]
    for name, parameters in functions.items():
        for parameter in parameters:
            setting = name.rpartition(".")[2], parameter[0]
            if setting in NEW_DEFAULTS:
                parameter[2], way_back = NEW_DEFAULTS[setting]
                assert way_back in CHANGELOG
    assert [n for n, x in functions.items() if not accepts_the_same_calls(x, new[n] or [])] == []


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
