"""Complete training runs in single-player environments."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import toy_envs
from helpers import (
    ALL_FEATURE_OVERRIDES,
    CPU,
    MUZERO_COMMAND,
    SINGLE_PLAYER_OVERRIDES,
    assert_same_state,
    call_at_step,
    get_checkpoint_step,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    sample_tensor_batch,
    train_single_player,
)
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build import runs
from muzero.build.components import build_loss, build_selfplay
from muzero.build.model_files import load_model
from muzero.runtime.run_directory import RunDirectory
from muzero.sources import MetricAccumulator

DOCS_PAGE = Path(__file__).parents[2] / "docs/own-problem.md"


@pytest.mark.slow
def test_the_examples_in_the_docs_are_learned(tmp_path):
    page = DOCS_PAGE.read_text(encoding="utf-8")
    *modules, agent_script = re.findall(r"```python\n(.*?)```", page, re.S)
    for source in modules:
        (tmp_path / source.split()[1]).write_text(source)
    quick_overrides = (
        "train.steps=600",
        "replay.warmup=2000",
        "trainer.devices=1",
        "eval.times=1",
        "wandb.mode=disabled",
    )
    output = ""
    for line in re.findall(r"^muzero (.*(?:corridor|stones).*)$", page, re.M):
        arguments = [argument for argument in line.split() if "minutes" not in argument]
        if line.startswith("train"):
            arguments += quick_overrides
        output += subprocess.check_output(
            [*MUZERO_COMMAND, *arguments], cwd=tmp_path, text=True, input="3\n" + "1\n" * 9
        )
    assert "mean return 0.92" in output and "won 100, lost 0" in output and "You lose." in output
    subprocess.run([sys.executable, "-c", agent_script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("command", ["eval", "resume"])
def test_a_stored_run_never_causes_an_import(tmp_path, capsys, monkeypatch, command):
    run_directory = train_single_player(tmp_path, "env.id=toy_envs:Coin-v0", "train.steps=4")
    capsys.readouterr()
    with monkeypatch.context() as patch:
        patch.setattr("muzero.envs.gym.make._get_env_factory", pytest.fail)
        assert "add --import toy_envs" in run_cli_expecting_error(capsys, command, str(run_directory.path))
        assert "muzero eval" in run_cli_expecting_error(capsys, "match", str(run_directory.path), "random")
    assert len(run_cli_json(capsys, "eval", str(run_directory.path), "env.id=toy_envs:Coin-v0")["returns"]) == 32


def test_resuming_is_exact_with_every_feature_enabled(tmp_path, monkeypatch, single_run):
    call_at_step(monkeypatch, 10, lambda learner: os.kill(os.getpid(), signal.SIGINT))
    run_directory = train_single_player(tmp_path, *ALL_FEATURE_OVERRIDES)
    assert get_checkpoint_step(run_directory) == 12
    runs.resume_run(str(tmp_path))
    assert_same_state(run_directory, single_run)


@pytest.mark.slow
def test_resuming_is_exact_on_atari(tmp_path, monkeypatch):
    overrides = "selfplay.games=2", "selfplay.moves=16", "eval.games=0", "env.max_steps=50", "env.sticky=0.25"
    uninterrupted = train_single_player(tmp_path / "uninterrupted", *overrides, preset="atari-small")
    call_at_step(monkeypatch, 6, lambda learner: os.kill(os.getpid(), signal.SIGINT))
    interrupted = train_single_player(tmp_path / "interrupted", *overrides, preset="atari-small")
    runs.resume_run(str(interrupted.path))
    assert_same_state(interrupted, uninterrupted)


def test_the_environment_takes_exactly_env_steps_and_updates_continue(tmp_path, monkeypatch):
    monkeypatch.setattr("muzero.tasks.gym.check_env", lambda *arguments, **options: None)
    toy_envs.Counter.steps_taken = 0
    rows = read_metrics(
        train_single_player(tmp_path, "env.id=toy_envs:Counter-v0", "train.env_steps=75", "eval.games=0")
    )
    assert [row["env_steps"] for row in rows] == [32, 64, 75, 75, 75]
    assert toy_envs.Counter.steps_taken == 75


@pytest.mark.slow
def test_two_ranks_split_the_run_and_take_exactly_env_steps(tmp_path):
    overrides = "trainer.devices=2", "trainer.split=true", "train.env_steps=75", "eval.games=1", "wandb.mode=offline"
    subprocess.run(
        [
            *MUZERO_COMMAND,
            "train",
            "cartpole",
            *SINGLE_PLAYER_OVERRIDES,
            *ALL_FEATURE_OVERRIDES,
            *overrides,
            f"run.dir={tmp_path}",
        ],
        check=True,
    )
    rows = read_metrics(RunDirectory(tmp_path))
    assert [(row["step"], row["env_steps"]) for row in rows] == [(4, 32), (8, 64), (12, 75), (16, 75), (20, 75)]
    (video,) = tmp_path.glob("wandb/offline-run-*/files/media/videos/eval/*.mp4")
    assert video.read_bytes() == RunDirectory(tmp_path).get_video_path(20).read_bytes()


@pytest.mark.parametrize("name", toy_envs.SPACES)
@pytest.mark.parametrize("latent", ["vector", "grid"])
@pytest.mark.slow
def test_the_network_follows_the_observation_space(tmp_path, name, latent):
    overrides = f"env.id=toy_envs:{name}-v0", f"network.latent={latent}", "replay.shift=1", "train.steps=4"
    run_directory = train_single_player(tmp_path, *ALL_FEATURE_OVERRIDES, *overrides)
    assert read_metrics(run_directory)[-1]["eval/return"] == -12
    network = load_model(run_directory.model_path).network
    assert len(network.representation.output_shape) == (
        3 if latent == "grid" and name in "Grey PlanesFirst Board" else 1
    )


def test_inputs_are_normalised_by_the_first_episodes_of_the_first_run(tmp_path):
    run_directory = train_single_player(
        tmp_path / "first", "env.id=toy_envs:Bytes-v0", "replay.warmup=500", "train.steps=4"
    )
    normalizer = load_model(run_directory.model_path).network.representation.preprocessor
    assert normalizer.mean.numpy() == pytest.approx([127.5] * 7, abs=12)
    assert normalizer.scale.numpy() == pytest.approx([1 / 73.9] * 7, rel=0.1)
    second_run = train_single_player(
        tmp_path / "second", "env.id=toy_envs:Bytes-v0", f"train.init={run_directory.path}", "train.steps=4"
    )
    torch.testing.assert_close(
        load_model(second_run.model_path).network.representation.preprocessor.mean, normalizer.mean
    )


@pytest.mark.parametrize("preset", ["cartpole", "minatar", "atari-100k"])
@pytest.mark.slow
def test_alphazero_plans_with_the_emulator(tmp_path, preset):
    overrides = "algorithm=alphazero", "train.steps=4", "selfplay.games=2", "eval.games=1"
    run_directory = train_single_player(tmp_path, *overrides, preset=preset)
    row = read_metrics(run_directory)[-1]
    assert 0 < row["simulator_calls"] <= row["simulations"]
    assert run_directory.get_video_path(4).exists()
    assert "loss/reward" not in row


def build_loss_inputs(settings, batch_size):
    network = build_randomized_network(settings)
    selfplay, replay_buffer, _ = build_selfplay(settings, network, CPU)
    actor = selfplay.actor
    for _ in range(14):
        actor.step_envs(replay_buffer, MetricAccumulator())
    loss_function = build_loss(settings)
    batch = sample_tensor_batch(
        replay_buffer,
        batch_size,
        loss_function.unroll_steps,
        np.random.default_rng(0),
        include_future=loss_function.needs_target_states,
    )
    return network, loss_function, batch


@pytest.mark.parametrize("use_value_prefix", [False, True])
def test_each_depth_is_scored_against_its_own_targets_and_weights(use_value_prefix):
    settings = config.load_config(
        "cartpole", [*SINGLE_PLAYER_OVERRIDES, *ALL_FEATURE_OVERRIDES, f"network.value_prefix={use_value_prefix}"]
    )
    network, loss_function, batch = build_loss_inputs(settings, 64)
    batch = batch._replace(weight=torch.linspace(0.1, 1, 64), reward=batch.reward * torch.tensor([1, 2, 3]))
    assert not batch.known.all()
    terms = loss_function(network, batch).terms

    hidden_states = [network.representation(batch.observation)]
    for depth in range(3):
        hidden_states.append(network.dynamics(hidden_states[-1], batch.actions[:, depth]))
    rewards = network.reward_head(torch.cat(hidden_states[1:])).reward.chunk(3)
    target_states = [
        hidden_states[0],
        *(network.representation(batch.future[:, depth : depth + 2]) for depth in range(3)),
    ]
    target_states += [hidden_states[0].roll(shift, 0) for shift in range(1, 17)]
    negative_state = network.dynamics(hidden_states[0], 1 - batch.actions[:, 0])
    consistency_losses = network.consistency_loss(
        torch.stack(hidden_states[1:]), torch.stack(target_states), negative_state
    )
    for depth in (1, 2, 3):
        reward = batch.reward[:, :depth].sum(1) if use_value_prefix else batch.reward[:, depth - 1]
        value = network.prediction(hidden_states[depth])[1]
        for name, losses in {
            "reward": network.value_support.compute_loss(rewards[depth - 1], reward) * batch.known[:, depth],
            "value": network.value_support.compute_loss(value, batch.value[:, depth]) * batch.known[:, depth],
            "consistency": consistency_losses[depth - 1] * batch.played[:, depth],
        }.items():
            torch.testing.assert_close(terms[name][depth], (losses * batch.weight).mean())
