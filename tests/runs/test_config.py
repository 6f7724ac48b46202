import re
import tomllib

import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.envs import Snake, registry
from jaxrl.runs.config import sources
from jaxrl.runs.config.parts import build_agent
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import apply_overrides
from tests.runs.support import TINY

TEXT = """\
# Café
total_steps = 1000000

[env]
name = "snake"

[agent]
name = "dqn"
"""


def resolved(overrides):
    return resolve(apply_overrides(TINY, overrides))


def assert_round_trip(raw):
    config, members = resolve(raw)
    again, same_members = resolve(sources.parse_toml(config.to_toml(), "config.toml"))
    assert again.to_toml() == config.to_toml()
    assert same_members == members
    return config, members


@pytest.mark.parametrize("name", sources.presets())
def test_every_preset_resolves_and_says_what_it_is(name):
    raw = sources.read_source(name)
    # tests/suites and tests/simulators start the others.
    if not raw["env"]["name"].startswith(("playground/", "craftax/", "jaxmarl/", "gymnasium/")):
        assert_round_trip(raw)
    assert sources.presets()[name].startswith("# ")


@pytest.mark.parametrize("name", sources.presets())
def test_no_presets_network_has_changed_with_a_default(name):
    raw = sources.read_source(name)
    tables = {key: raw[key] for key in ("env", "agent", "network") if key in raw}
    if "/" in raw["env"]["name"]:  # its suite may be missing, and a default needs only the spaces
        stand_ins = {"sac": "pendulum", "td3": "pendulum", "self-play": "connect-four"}
        tables["env"] = {"name": stand_ins.get(raw["agent"]["name"], "cartpole")}
    assert build_agent(tables)[0].torso == build_agent(tables, 2)[0].torso


def test_defaults_and_full_names_are_written_out():
    written = tomllib.loads(assert_round_trip(tomllib.loads(TEXT))[0].to_toml())
    assert written["env"]["name"].startswith("snake-v")
    assert written["env"]["rows"] == Snake().rows
    assert written["log_every"] == 10_000
    assert {"gamma", "learning_rate"} < written["agent"].keys()
    assert "hidden" in written["network"]


def test_wrappers_round_trip_innermost_first():
    wrappers = [{"name": "TimeLimit", "max_steps": 5}, "frame_stack"]
    raw = apply_overrides(tomllib.loads(TEXT), {"env.wrappers": wrappers})
    config, [member] = assert_round_trip(raw)
    assert config.env["wrappers"] == [
        {"name": "time-limit", "max_steps": 5},
        {"name": "frame-stack", "num_frames": 4},
    ]
    assert (member.agent.env.num_frames, member.agent.env.env.max_steps) == (4, 5)


def test_a_sweep_records_full_names_and_derives_each_points_defaults():
    sweep = {"env.name": ["Snake", "tests.toys:Corridor"]}
    config, members = assert_round_trip(tomllib.loads(TEXT) | {"sweep": sweep})
    assert config.sweep["env.name"] == [registry.resolve("snake")[0], "tests.toys:Corridor"]
    assert [member.tables["network"]["name"] for member in members] == ["cnn", "mlp"]


def test_members_are_numbered_by_sweep_point_and_then_seed():
    _, members = resolved({"seed": 7, "seeds": 2, "env_seed": 1, "sweep.agent.gamma": [0.5, 1]})
    assert [(x.agent.gamma, x.seed, x.env_seed, x.agent_seed) for x in members] == [
        (0.5, 7, 1, 7),
        (0.5, 8, 1, 8),
        (1.0, 7, 1, 7),
        (1.0, 8, 1, 8),
    ]


@pytest.mark.parametrize("key", ["seed", "env_seed", "agent_seed"])
def test_random_seeds_are_drawn_once_and_recorded(key):
    drawn = [assert_round_trip(TINY | {key: "random"}) for _ in range(2)]
    assert len({getattr(config, key) for config, _ in drawn}) == 2
    assert all(getattr(member, key) == getattr(config, key) for config, [member] in drawn)


def test_a_setting_replaces_the_files_sweep_of_that_key():
    raw = TINY | {"sweep": {"agent": {"gamma": [0.1, 0.2], "tau": [0.1, 0.2]}}}
    _, members = resolve(apply_overrides(raw, {"agent.gamma": 0.5}))
    assert [(x.agent.gamma, x.agent.tau) for x in members] == [(0.5, 0.1), (0.5, 0.2)]
    assert "gamma" not in TINY["agent"]


def test_a_new_name_drops_the_options_it_lacks_and_says_so():
    notes, raw = [], TINY | {"env": {"name": "snake", "rows": 5}}
    changed = apply_overrides(raw, {"env.name": "tests.toys:Corridor"}, notes.append)
    assert changed["env"] == {"name": "tests.toys:Corridor"}
    assert notes == ["env.name is now tests.toys:Corridor, which has no rows; left out"]


def test_a_value_that_the_folder_could_not_record_is_refused():
    with pytest.raises(ValueError, match=r"agent\.optimizer must be a value that TOML can hold"):
        resolved({"agent.optimizer": optax.sgd(0.1)})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("1000000", "1e6"),
        TEXT.replace("1000000", "1_000_000"),
        TEXT.replace('"snake"', "'Snake'").replace("dqn", "DQN"),
        TEXT + "# " + "." * 1000 + "[" * 1000,
    ],
    ids=["bom", "crlf", "exponent", "underscores", "case", "comment"],
)
def test_files_as_people_save_them(tmp_path, text):
    path = tmp_path / "ma config é.toml"
    path.write_bytes(text.encode())
    expected = resolve(tomllib.loads(TEXT))[0].to_toml()
    assert resolve(sources.read_source(str(path)))[0].to_toml() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#" * 1_000_001, "over 1 MB"),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
        (b"a" + b'."a,"' * 100_000 + b" = 1", "nested too deeply"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (b"seed = 1\nseed = 2\n", "not valid TOML: .*line 2"),
    ],
    ids=["large", "brackets", "dots", "utf-16", "repeated"],
)
def test_unreadable_files_are_refused(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        sources.read_source(tmp_path / "c.toml")


def test_dots_in_values_are_not_nesting():
    text = f"board = '{'.' * 400}'\nrates = {[0.5] * 400}\nmap = '''\n{'.' * 400}\n'''"
    assert sources.parse_toml(text, "c.toml") == tomllib.loads(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("True", True),
        ("false", False),
        (" 1_000 ", 1000),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("relu", "relu"),
        ("'1'", "1"),
        ('"a,b"', "a,b"),
        ("my_module:MyEnv", "my_module:MyEnv"),
        ("64,32", [64, 32]),
        ("[64, 32]", [64, 32]),
        ("(64,)", [64]),
        ("[]", []),
        (
            "[flatten,{name=time-limit,max_steps=5}]",
            ["flatten", {"name": "time-limit", "max_steps": 5}],
        ),
    ],
)
def test_values_as_people_type_them(text, value):
    assert repr(sources.parse_setting(f"key={text}")) == repr(("key", value))


def test_one_width_is_a_list_of_one():
    key, values = sources.parse_sweep("network.hidden=8,[8,4]")
    _, members = resolved({f"sweep.{key}": values})
    assert [member.agent.network.hidden for member in members] == [(8,), (8, 4)]


@pytest.mark.parametrize(
    ("text", "quoted"),
    [("seed =\xa01\n", "in: seed =<U+00A0>1"), ("```toml\nseed = 1\n```", "remove the code fence")],
)
def test_a_line_that_is_not_toml_is_quoted_with_what_cannot_be_seen(text, quoted):
    with pytest.raises(ValueError, match=re.escape(quoted)):
        sources.parse_toml(text, "c.toml")


def test_an_array_or_a_range_is_a_sweep():
    sweep = {"sweep.agent.gamma": np.linspace(0.5, 1, 2), "sweep.env.length": range(3, 5)}
    config, _ = resolve(apply_overrides(TINY, sweep))
    assert config.sweep == {"agent.gamma": [0.5, 1], "env.length": [3, 4]}


@pytest.mark.parametrize("loggers", [[print], [jaxrl.Logger], jaxrl.Logger(), "tensorboard"])
def test_what_is_no_logger_is_refused_before_a_folder_is_made(loggers, tmp_path):
    with pytest.raises(ValueError, match=r"loggers must .* jaxrl\.Logger"):
        jaxrl.run(TINY, tmp_path / "run", loggers=loggers)
    assert not (tmp_path / "run").exists()
