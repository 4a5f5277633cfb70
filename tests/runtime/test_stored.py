"""Runs in every released format."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import muzero
from helpers import load_replay_columns, read_metrics, run_cli_json, train_single_player
from muzero import storage
from muzero.build.model_files import load_model
from muzero.cli import main
from muzero.runtime.run_directory import RunDirectory
from muzero.study import grid

STORED_RUNS = Path(__file__).parents[1] / "stored"
IMPORT_OPTIONS = "--import=odd_envs", "--import=toy_envs"
for_each_stored_run = pytest.mark.parametrize(
    "stored_path", sorted(STORED_RUNS.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)


@for_each_stored_run
@pytest.mark.usefixtures("few_random_episodes")
@pytest.mark.slow
def test_stored_run_opens_without_warnings_and_resumes(tmp_path, capsys, stored_path):
    run_directory = RunDirectory(shutil.copytree(stored_path, tmp_path / "run"))
    rows = read_metrics(run_directory)
    frames = load_replay_columns(run_directory)["frame"]
    if load_model(run_directory.model_path).spec.players == 2:
        assert (
            run_cli_json(capsys, "match", f"{run_directory.path}@4", "random", "--games=2", *IMPORT_OPTIONS)["games"]
            == 2
        )
    else:
        assert (
            len(run_cli_json(capsys, "eval", f"{run_directory.path}@4", "--episodes=2", *IMPORT_OPTIONS)["returns"])
            == 2
        )
    capsys.readouterr()
    assert main(["resume", str(run_directory.path), *IMPORT_OPTIONS]) == 0
    assert "warning" not in capsys.readouterr().err
    assert read_metrics(run_directory)[: len(rows)] == rows
    assert [row["step"] for row in read_metrics(run_directory)] == [4, 8, 12, 16, 20]
    assert np.array_equal(load_replay_columns(run_directory)["frame"][: len(frames)], frames)
    assert (
        main(["resume", str(run_directory.path), "train.steps=24", *IMPORT_OPTIONS]) == 0
    )  # from what this version wrote


@for_each_stored_run
def test_stored_network_reproduces_the_outputs_of_its_release(stored_path):
    """outputs.json has the logits and values at a fixed observation and, for MuZero, after action 1."""
    _, spec, network, _ = load_model(stored_path / "model.safetensors")
    element_count = int(np.prod(spec.observation_shape))
    pattern = (np.arange(element_count) % 3 == 0).astype(spec.dtype)
    observation = torch.from_numpy(pattern.reshape(1, *spec.observation_shape))
    with torch.no_grad():
        hidden_state = network.representation(observation)
        outputs = [*network.predict_policy_value(hidden_state)]
        if network.dynamics:
            hidden_state = network.apply_dynamics(hidden_state, torch.tensor([1]))
            outputs += network.predict_policy_value(hidden_state)
        if network.reward_head:
            memory = torch.zeros(1, network.reward_head.memory_size)
            outputs.append(network.reward_head.predict_reward(hidden_state, memory, network.value_support)[0])
    expected = json.loads((STORED_RUNS / "outputs.json").read_text())[f"{stored_path.parent.name}/{stored_path.name}"]
    np.testing.assert_allclose(torch.cat([output.flatten() for output in outputs]), expected, rtol=1e-3, atol=1e-4)


def test_the_command_that_began_an_older_run_continues_it(tmp_path):
    run_directory = RunDirectory(shutil.copytree(STORED_RUNS / "format-1/duel", tmp_path / "run"))
    overrides = """env.id=OpenSpiel/tic_tac_toe env.max_steps=12 network.channels=8 network.blocks=0 network.width=16
        search.simulations=4 selfplay.games=8 selfplay.moves=4 selfplay.opening=1 replay.capacity=1100 replay.warmup=16
        train.steps=20 train.batch_size=8 train.replay_ratio=1 trainer.devices=1 eval.games=0 wandb.mode=disabled
        """.split()
    (cell,) = grid.plan_study("connect4", [*overrides, "trainer.accelerator=cpu", f"run.dir={tmp_path}"])[1]
    assert cell.run_directory == run_directory
    assert main(["train", "connect4", *overrides, f"run.dir={run_directory.path}", "--continue"]) == 0
    assert read_metrics(run_directory)[-1]["step"] == 20


def test_older_weights_start_a_new_run(tmp_path):
    overrides = "env.id=OpenSpiel/tic_tac_toe", "train.steps=4", f"train.init={STORED_RUNS}/format-1/duel"
    assert read_metrics(train_single_player(tmp_path, *overrides, preset="connect4"))[-1]["step"] == 4


def test_an_older_model_supports_the_current_api():
    agent = muzero.load(STORED_RUNS / "format-1/dict", imports=["odd_envs"])
    observation, _ = agent.new_episode().env.reset(seed=1)
    wrapped_env = agent.attach(gymnasium.make("Jobs-v0"))
    wrapped_env.reset(seed=1)
    assert agent.act(observation) == wrapped_env.act()


def test_the_current_format_has_stored_runs():
    names = {path.name for path in (STORED_RUNS / f"format-{storage.FORMAT_VERSION}").iterdir()}
    assert names == {"go", "picture", "game", "atari"}
