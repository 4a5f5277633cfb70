"""Constructor arguments from environment variables are never printed or stored."""

import os
import traceback

import numpy as np
import pytest
from secret_envs import TOKEN

import muzero
from helpers import SINGLE_PLAYER_OVERRIDES, read_all_files, run_cli_expecting_error
from muzero import config
from muzero.build import runs
from muzero.cli import main
from muzero.envs.gym.subprocess_vector_env import SubprocessVectorEnv
from muzero.errors import MuZeroError, UserError
from muzero.secret_store import redact_secrets, reveal_secrets, secret_scope
from muzero.study import grid
from muzero.tasks import get_task

IMPORT_OPTION = "--import=secret_envs"
SECRET_OPTION = "--secret=env.kwargs.api_key=${oc.env:SIM_TOKEN}"
# A study refuses a key without effect.
OVERRIDES = [override for override in SINGLE_PLAYER_OVERRIDES if "network.channels" not in override]
OVERRIDES += ["env.id=secret_envs:Licensed-v0", "env.kwargs.api_key=${oc.env:SIM_TOKEN}"]


@pytest.fixture(autouse=True)
def token_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)


def assert_no_leak(directory, capfd):
    """Search every byte that was printed or written, and return the printed text."""
    printed = "".join(capfd.readouterr())
    assert TOKEN not in printed
    assert [path for path, data in read_all_files(directory).items() if TOKEN.encode() in data + bytes(path)] == []
    return printed


@pytest.mark.slow
def test_no_command_prints_or_stores_the_token_and_each_asks_for_it_again(tmp_path, capfd):
    (tmp_path / "mine.yaml").write_text("env:\n  kwargs:\n    api_key: ${oc.env:SIM_TOKEN}\n")
    overrides = [argument for argument in OVERRIDES if "api_key" not in argument]
    command = ["train", "mine.yaml", *overrides]
    assert main([*command, "wandb.mode=offline", "run.dir=run", "train.steps=4"]) == 0
    assert list(tmp_path.glob("run/wandb/*/*.wandb")) and list(tmp_path.glob("run/checkpoints/*/learner*"))
    assert "--secret 'env.kwargs.api_key=${oc.env:VARIABLE}'" in assert_no_leak(tmp_path, capfd)

    assert main([*command, "run.dir=run", "--continue", "train.steps=8"]) == 0
    commands = [
        ["resume", "run", "train.steps=12"],
        ["eval", "run", "--episodes=2"],
        ["play", "run", "--video=episode.mp4"],
        ["train", "run/config.yaml", "run.dir=copy", "wandb.mode=disabled"],
    ]
    for arguments in commands:
        assert_no_leak(tmp_path, capfd)
        # The command fails although SIM_TOKEN is set.
        assert "this run needs env.kwargs.api_key" in run_cli_expecting_error(capfd, *arguments, IMPORT_OPTION)
        assert main([*arguments, IMPORT_OPTION, SECRET_OPTION]) == 0
    assert_no_leak(tmp_path, capfd)

    for argument in f"env.kwargs.api_key={TOKEN}", f"--secret=env.kwargs.api_key={TOKEN}", f"--secret={TOKEN}":
        message = run_cli_expecting_error(capfd, "resume", "run", IMPORT_OPTION, argument)
        assert "--secret 'env.kwargs.api_key=" in message and TOKEN not in message
    unset_option = SECRET_OPTION.replace("SIM_TOKEN", "UNSET_TOKEN")
    assert "not set" in run_cli_expecting_error(capfd, "resume", "run", IMPORT_OPTION, unset_option)

    agent = muzero.load("run", imports=["secret_envs"], secrets={"env.kwargs.api_key": TOKEN})
    assert agent.new_episode().env.unwrapped.api_key == TOKEN
    assert TOKEN not in repr(agent.settings)
    with pytest.raises(UserError, match="secrets="):
        muzero.load("run", imports=["secret_envs"]).new_episode()


@pytest.mark.slow
def test_a_study_stores_no_token(tmp_path, capfd):
    assert main(["ablate", "cartpole", *OVERRIDES, "run.dir=study", "--cell=0"]) == 0
    assert (tmp_path / "study/run/model.safetensors").exists()
    assert_no_leak(tmp_path, capfd)


def test_the_cells_of_a_study_may_read_different_variables(monkeypatch):
    monkeypatch.setenv("FIRST", "1")
    monkeypatch.setenv("SECOND", "2")
    with secret_scope():
        _, cells = grid.plan_study("cartpole", [*OVERRIDES, "env.kwargs.label=${oc.env:FIRST},${oc.env:SECOND}"])
        assert [reveal_secrets("env.kwargs", cell.settings.env.kwargs)["label"] for cell in cells] == ["1", "2"]


@pytest.mark.parametrize("override", ["env.kwargs.misspelt=1", "env.kwargs.fail_in=reset", "env.kwargs.fail_in=step"])
def test_an_error_that_quotes_the_token_is_redacted(tmp_path, capfd, override):
    assert main(["train", "cartpole", *OVERRIDES, override]) in (1, 2)
    assert "<secret>" in assert_no_leak(tmp_path, capfd)
    with pytest.raises(MuZeroError) as error_info:
        muzero.train("cartpole", dict(argument.split("=") for argument in [*OVERRIDES, override]))
    assert TOKEN not in "".join(traceback.format_exception(error_info.value))


def test_a_worker_process_inherits_the_token_and_redacts_its_errors(tmp_path, capfd):
    with secret_scope():
        settings = config.load_config("cartpole", [*OVERRIDES, "task=control", "env.kwargs.fail_in=step"])
        env = SubprocessVectorEnv(get_task(settings).env_config, 1, 1)
        zeros = np.zeros(1, np.int64)
        with pytest.raises(MuZeroError, match="<secret> has expired"):
            env.step(zeros, zeros)
        env.close()
    assert_no_leak(tmp_path, capfd)


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ("{a: 'Bearer ${oc.env:SIM_TOKEN}', b: '${seed}'}", {"a": f"Bearer {TOKEN}", "b": 0}),
        ("{a: {b: '${ oc.env:SIM_TOKEN}'}, c: '${.a.b}'}", {"a": {"b": TOKEN}, "c": TOKEN}),
        (r"{a: 'C:\\${oc.env:SIM_TOKEN}'}", {"a": "C:\\" + TOKEN}),
        ("{a: [1, '${oc.env:SIM_TOKEN}']}", {"a": [1, TOKEN]}),
        ("{a: '${oc.decode:${oc.env:SIM_PORT}}'}", {"a": 65123}),
        ("'${oc.create:${oc.env:SIM_OPTIONS}}'", {"a": TOKEN}),
    ],
)
def test_a_variable_is_found_however_it_reaches_the_argument(tmp_path, monkeypatch, kwargs, expected):
    monkeypatch.setenv("SIM_PORT", "65123")
    monkeypatch.setenv("SIM_OPTIONS", f"a: {TOKEN}")
    (tmp_path / "c.yaml").write_text(f"preset: cartpole\ntask: control\nenv: {{kwargs: {kwargs}}}")
    with secret_scope():
        settings = config.load_config("c.yaml")
        assert TOKEN not in repr(settings) and "65123" not in repr(settings)
        assert reveal_secrets("env.kwargs", settings.env.kwargs) == expected


def test_a_custom_class_gets_its_secret_which_is_not_stored(tmp_path, capfd):
    loss_overrides = "custom.loss=secret_envs:LicensedLoss", "custom.loss_settings.api_key=${oc.env:SIM_TOKEN}"
    assert main(["train", "cartpole", *SINGLE_PLAYER_OVERRIDES, *loss_overrides, "train.steps=4", "eval.games=0"]) == 0
    assert_no_leak(tmp_path, capfd)


def test_a_run_that_has_stored_the_token_continues_from_its_file_and_stops_storing_it(tmp_path):
    overrides = [*OVERRIDES, "run.dir=run", "eval.games=0", "train.steps=4"]
    run_directory = runs.start_run(
        config.load_config("cartpole", [*overrides, f"env.kwargs.api_key={TOKEN}"]), ""
    ).run_directory
    assert main(["train", "cartpole", *overrides, "train.steps=8", "--continue"]) == 0
    assert TOKEN.encode() not in run_directory.config_path.read_bytes() + run_directory.model_path.read_bytes()


def test_escaped_spellings_are_redacted_and_a_scope_leaves_nothing_behind():
    environment_before = dict(os.environ)
    with secret_scope({"env.kwargs.a": "pa ss\\word/1", "env.kwargs.b": 5}):
        text = "pa%20ss%5Cword%2F1 5 150 " + repr("pa ss\\word/1")
        assert redact_secrets(text) == "<secret> <secret> 150 '<secret>'"
    assert dict(os.environ) == environment_before
