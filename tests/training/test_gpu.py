"""Training on a GPU. These tests import only packages that benchmarks/gpu.sh provides."""

from functools import partial

import pytest
import torch

import rank_work
from helpers import (
    ALL_FEATURE_OVERRIDES,
    IMAGE_OVERRIDES,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    read_metrics,
    train_single_player,
)
from muzero import config
from muzero.acceleration import execution_mode
from muzero.build import runs
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory

pytestmark = pytest.mark.cuda
GPU_GO_OVERRIDES = [*TINY_GO_OVERRIDES, "trainer.accelerator=cuda", "selfplay.groups=2", "trainer.compile=false"]


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_go_trains_and_resumes(tmp_path, algorithm):
    settings = config.load_config("go5", [*GPU_GO_OVERRIDES, f"algorithm={algorithm}", f"run.dir={tmp_path}"])
    run_directory, _ = runs.start_run(settings, "")
    runs.resume_run(str(tmp_path), ["train.steps=40"])
    assert read_metrics(run_directory)[-1]["step"] == 40


@pytest.mark.parametrize("latent", ["vector", "grid"])
def test_single_player_task_trains_and_resumes(tmp_path, latent):
    cuda_overrides = (
        "trainer.accelerator=cuda",
        "trainer.precision=auto",
        "selfplay.precision=auto",
        "trainer.compile=false",
    )
    run_directory = train_single_player(
        tmp_path, *ALL_FEATURE_OVERRIDES, *cuda_overrides, "env.id=toy_envs:Grey-v0", f"network.latent={latent}"
    )
    runs.resume_run(str(tmp_path), ["train.steps=40", "env.id=toy_envs:Grey-v0"])
    assert read_metrics(run_directory)[-1]["step"] == 40


def test_atari_trains_and_resumes(tmp_path):
    overrides = (
        "trainer.accelerator=cuda",
        "selfplay.games=2",
        "selfplay.moves=16",
        "replay.shift=1",
        "selfplay.workers=2",
    )
    run_directory = train_single_player(
        tmp_path, *overrides, "eval.games=0", preset="atari"
    )  # a video would need ffmpeg
    runs.resume_run(str(tmp_path), ["train.steps=40"])
    assert read_metrics(run_directory)[-1]["step"] == 40


def test_one_rank_nccl_with_cuda_graphs(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.config_path.touch()
    Launcher().launch_ranks(
        partial(rank_work.train_in_single_rank_group, config.load_config("go5", GPU_GO_OVERRIDES), run_directory),
        RankLayout("cuda", 1, 1),
    )
    assert read_metrics(run_directory)[-1]["step"] == 20


def test_two_ranks_share_one_gpu_over_gloo(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.config_path.touch()
    Launcher().launch_ranks(
        partial(rank_work.train_and_save_weights, config.load_config("go5", GPU_GO_OVERRIDES), run_directory),
        RankLayout("cuda", 2, 1),
    )
    torch.testing.assert_close(*(torch.load(tmp_path / f"weights-{rank}") for rank in range(2)), rtol=0, atol=0)


@pytest.mark.parametrize("overrides", [["trainer.compile=true"], ["trainer.frames=host"], ["trainer.frames=device"]])
def test_captured_updates_have_the_loss_of_cpu_updates(tmp_path, overrides):
    """Compare the first iteration, whose games are all played before the weights can diverge."""
    common_overrides = [
        *IMAGE_OVERRIDES,
        "train.replay_ratio=8",
        "trainer.precision=fp32",
        "selfplay.precision=fp32",
        "eval.games=0",
    ]
    cuda_overrides = "trainer.accelerator=cuda", "trainer.compile=false", *overrides
    cpu_run = train_single_player(tmp_path / "cpu", *common_overrides)
    gpu_run = train_single_player(tmp_path / "gpu", *common_overrides, *cuda_overrides)
    assert read_metrics(gpu_run)[0]["loss/total"] == pytest.approx(read_metrics(cpu_run)[0]["loss/total"], rel=0.03)


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("go5", [*TINY_GO_OVERRIDES, "selfplay.games=32", "env.features=komi"]),
        ("cartpole", [*SINGLE_PLAYER_OVERRIDES, *IMAGE_OVERRIDES]),
    ],
)
def test_compiled_networks_train_in_bf16_on_two_threads(tmp_path, preset, overrides):
    cuda_overrides = (
        "trainer.accelerator=cuda",
        "trainer.precision=bf16",
        "selfplay.precision=bf16",
        "selfplay.groups=2",
    )
    run_directory, _ = runs.start_run(
        config.load_config(preset, [*overrides, *cuda_overrides, f"run.dir={tmp_path}"]), ""
    )
    assert read_metrics(run_directory)[-1]["step"] == 20


@pytest.mark.falls_back
def test_training_continues_after_a_failed_capture(tmp_path, monkeypatch):
    """A read on the host invalidates a real capture. The chance model then still needs the device's generator."""
    from muzero.training.learner import Learner

    compute_gradients = Learner.compute_gradients

    def compute_gradients_and_synchronize(self, batch):
        outputs = compute_gradients(self, batch)
        outputs["total"].item()
        return outputs

    monkeypatch.setattr(Learner, "compute_gradients", compute_gradients_and_synchronize)
    overrides = "trainer.accelerator=cuda", "trainer.compile=false", "env.id=CartPole-v1", "eval.games=0"
    assert read_metrics(train_single_player(tmp_path, *overrides, preset="chance"))[-1]["step"] == 20
    assert "the loss and its gradient raised" in execution_mode.fallback_reason


@pytest.mark.parametrize(("preset", "compiled"), [("chance", "true"), ("pendulum", "false"), ("game", "false")])
def test_other_tasks_pass_the_self_check(tmp_path, preset, compiled):
    env_id = {"chance": "CartPole-v1", "pendulum": "Pendulum-v1", "game": "toy_envs:Chips-v0"}[preset]
    overrides = "trainer.accelerator=cuda", f"trainer.compile={compiled}", f"env.id={env_id}", "eval.games=0"
    assert read_metrics(train_single_player(tmp_path, *overrides, preset=preset))[-1]["step"] == 20
