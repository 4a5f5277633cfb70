"""Loading configs from presets, files and overrides, and the documentation of their keys."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import pytest

from muzero import config
from muzero.config.key_help import describe_keys, format_default, get_field_help
from muzero.errors import UserError
from muzero.settings import Settings

ROOT = Path(__file__).parents[1]
USER_CONFIG = (
    "preset: go7\nseed: 3\ntrain:\n  steps: 1e3\n  learning_rate: 1e-3\nwandb:\n  name: café\n  tags: [a, b]\neval:\n"
)


@pytest.mark.parametrize(
    ("preset", "size", "komi"),
    [("go5", 5, 0.5), ("go7", 7, 8.5), ("go9", 9, 7.5), ("go9-gpu", 9, 7.5), ("go19-gpu", 19, 7.5)],
)
def test_go_presets_set_size_and_komi(preset, size, komi):
    env = config.load_config(preset).env
    assert (env.size, env.komi) == (size, komi)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_user_file_extends_a_preset_in_any_encoding_and_newline_style(tmp_path, encoding, newline):
    (tmp_path / "mine.yaml").write_text(USER_CONFIG, encoding, newline=newline)
    overrides = [
        "seed=4",
        "train.steps=1000",
        "train.learning_rate=0.001",
        "wandb.name=café",
        "wandb.tags=a,b",
    ]
    assert config.load_config(str(tmp_path / "mine.yaml"), ["seed=4"]) == config.load_config("go7", overrides)


def test_setting_one_budget_clears_the_other(tmp_path):
    step_budget_config = config.load_config("go5", ["train.steps=1e5"])
    assert (step_budget_config.train.steps, step_budget_config.train.minutes) == (100_000, None)
    (tmp_path / "c.yaml").write_text(config.to_yaml(config.to_stored_dict(step_budget_config)))
    assert config.load_config(str(tmp_path / "c.yaml")) == step_budget_config
    time_budget = config.load_config(str(tmp_path / "c.yaml"), ["train.minutes=2"]).train
    assert (time_budget.steps, time_budget.minutes) == (None, 2)


@pytest.mark.parametrize("name", ["007", "off", "1e5", "a: b", "x=y", "[1]", "1.10"])
def test_string_values_are_not_converted(tmp_path, name):
    settings = config.load_config("go5", [f"wandb.name={name}", f"run.dir={name}"])
    assert settings.wandb.name == settings.run.dir == name
    (tmp_path / "c.yaml").write_text(config.to_yaml(config.to_stored_dict(settings)))
    assert config.load_stored_config(tmp_path / "c.yaml") == settings


def test_a_users_file_may_interpolate_but_a_stored_config_may_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    (tmp_path / "c.yaml").write_text("wandb: {name: '${oc.env:SECRET}'}")
    assert config.load_config(str(tmp_path / "c.yaml")).wandb.name == "hunter2"
    assert config.load_stored_config(tmp_path / "c.yaml").wandb.name == "${oc.env:SECRET}"


def test_yaml_numbers_are_decimal_and_strings_are_not_converted(tmp_path):
    custom_yaml = "loss_settings: &own {n: 010, b: off, t: 1:30, r: 1e-3}, dynamics_settings: {<<: *own, n: 2}"
    wandb_yaml = "name: 007, group: off, tags: [1.10, '${seed}'], entity: '${.name}-${train.steps}'"
    (tmp_path / "c.yaml").write_text(f"{{train: {{steps: 0100}}, wandb: {{{wandb_yaml}}}, custom: {{{custom_yaml}}}}}")
    settings = config.load_config(str(tmp_path / "c.yaml"))
    wandb, custom = settings.wandb, settings.custom
    assert (settings.train.steps, wandb.name, wandb.group, wandb.tags) == (100, "007", "off", ["1.10", "0"])
    assert wandb.entity == "007-100"
    assert (
        custom.loss_settings == {"n": 10, "b": False, "t": "1:30", "r": 0.001} == custom.dynamics_settings | {"n": 10}
    )


def make_chained_config(first_value, make_reference):
    """Return YAML with 21 values, of which each but the first is `make_reference(index of the previous one)`."""
    lines = [f"a0: {first_value}", *(f"a{index + 1}: {make_reference(index)}" for index in range(20))]
    return "\n    ".join(["custom:\n  loss_settings:", *lines]).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"env: {size: 5", "not valid YAML"),
        (b"env:\n\tsize: 5", "line 2"),
        (b"seed: 1\nseed: 2", "duplicate key"),
        (b"seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (b"wandb: {name: caf\xe9}", "not valid YAML"),
        (b"seed: !!int abc", "not valid YAML"),
        (b"- 1", "keys and values"),
        (b"3", "keys and values"),
        (b"", "no settings"),
        (b"env: 5", "is a section"),
        (b"env: {size: {a: 1}}", "env.size cannot be"),
        (b"env: {komi: '0,5'}", "env.komi cannot be"),
        (b"preset: go6", "no preset"),
        (b"#" * 200_000, "too large"),
        (b"eval: {games: 10000000000}", "from 0 to 1,000,000"),
        (b"train: {steps: 1:30}", "train.steps cannot be"),
        (b"wandb: {name: '${wandb.group}', group: '${.name}'}", "or to itself"),
        (make_chained_config("xxxxxxxxxx", lambda index: "'" + f"${{.a{index}}}" * 4 + "'"), "limit is 100,000 bytes"),
        (make_chained_config("[1]", lambda index: "[" + f"'${{..a{index}}}', " * 4 + "]"), "limit is 100,000 bytes"),
        (make_chained_config("x", lambda index: "'" + f"${{.a{index}}}" * 9 + "'"), "limit is 100."),
        (
            make_chained_config("&a0 [1]", lambda index: f"&a{index + 1} [" + f"*a{index}, " * 9 + "]"),
            "limit is 10,000 values",
        ),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_file_raises_user_error(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        config.load_config(str(tmp_path / "c.yaml"))


def test_the_docs_explain_every_key():
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert [key for key in config.KEY_TYPES if f"`{key}`" not in page] == ["env.centre_rows", "network.cosines"]


@pytest.fixture(scope="module")
def table_generator():
    return runpy.run_path(str(ROOT / "scripts/generate_key_tables.py"))


def test_every_key_has_help():
    assert [key for key, description in describe_keys().items() if not description.help] == []


def test_key_tables_are_up_to_date(table_generator):
    page = table_generator["PAGE_PATH"].read_text("utf-8")
    assert table_generator["render_page"](page) == page, "run `make docs`"


def test_page_without_a_table_marker_is_refused(table_generator):
    page = table_generator["PAGE_PATH"].read_text("utf-8").replace("<!-- begin keys: search -->", "")
    with pytest.raises(ValueError, match="one pair of markers"):
        table_generator["render_page"](page)


def test_table_row_has_marks_and_escapes_pipes(table_generator):
    description = describe_keys()["seed"]._replace(help="|x|", is_resumable=True, is_per_rank=True)
    assert table_generator["format_row"]("seed", description) == "| `seed` † ‡ | 0 | \\|x\\| |\n"


def test_key_descriptions_mark_per_rank_and_resumable_keys():
    descriptions = describe_keys()
    per_rank_keys = {key for key, description in descriptions.items() if description.is_per_rank}
    assert per_rank_keys == {"selfplay.games", "replay.capacity", "replay.warmup", "train.batch_size"}
    assert descriptions["train.steps"].is_resumable and descriptions["eval.games"].is_resumable
    assert not descriptions["train.batch_size"].is_resumable


def test_documented_defaults_are_valid_overrides():
    """`format` cannot be set, and the keys of other tasks are refused on Go."""
    defaults = config.Config()
    excluded_keys = {"format", *config.find_unused_keys(defaults)}
    overrides = [
        f"{key}={format_default(description.default)}"
        for key, description in describe_keys().items()
        if key not in excluded_keys
    ]
    assert config.load_config("go5", overrides) == defaults


@dataclass(frozen=True)
class BaseExampleSettings(Settings):
    """The class docstring is not a field's help."""

    undocumented: int = 0
    documented: int = 0
    """Two
    lines."""


@dataclass(frozen=True)
class DerivedExampleSettings(BaseExampleSettings):
    documented: int = 1


def test_field_help_is_inherited_and_may_be_missing():
    assert get_field_help(DerivedExampleSettings, "documented") == "Two lines."
    assert get_field_help(DerivedExampleSettings, "undocumented") == ""


@pytest.mark.parametrize("override", ["network.cosines=14", "env.centre_rows=true"])
def test_new_run_refuses_retired_keys(override):
    with pytest.raises(UserError, match="only for runs that began with it"):
        config.load_config("atari-small", [override])
    field_name = override.partition("=")[0].partition(".")[2]
    assert field_name not in config.to_yaml(config.to_stored_dict(config.load_config("atari")))


def test_the_format_cannot_be_set_on_a_preset_or_a_stored_config(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(config.to_yaml(config.to_stored_dict(config.load_config("go5"))))
    cases = (config.load_config, "go5"), (config.load_config, str(path)), (config.load_stored_config, path)
    for load_function, source in cases:
        with pytest.raises(UserError, match="cannot be set"):
            load_function(source, ["format=1"])
