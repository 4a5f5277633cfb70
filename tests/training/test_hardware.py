"""Every hardware-dependent code path that a CPU can run, forced regardless of what this machine would select."""

import os
import signal
import subprocess

import numpy as np
import pytest
import torch

from helpers import (
    CPU,
    MUZERO_COMMAND,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    assert_same_state,
    call_at_step,
    read_metrics,
    run_cli_json,
)
from muzero import config, hardware
from muzero.build import runs
from muzero.runtime.run_directory import RunDirectory

SHORT_RUN_OVERRIDES = "train.steps=8", "eval.times=1", "eval.games=2"
SMALL_SELFPLAY_OVERRIDES = "selfplay.games=2", "selfplay.moves=16"
TASKS = {
    "go-muzero": ("go5", *TINY_GO_OVERRIDES),
    "go-alphazero": ("go5", *TINY_GO_OVERRIDES, "algorithm=alphazero"),
    "vector": ("cartpole", *SINGLE_PLAYER_OVERRIDES, "network.value_prefix=true", "train.consistency_weight=1"),
    "atari-sprites": ("atari-small", *SINGLE_PLAYER_OVERRIDES, *SMALL_SELFPLAY_OVERRIDES),
    "atari-convolutions": ("atari-100k", *SINGLE_PLAYER_OVERRIDES, *SMALL_SELFPLAY_OVERRIDES, "env.screen=24"),
    "gated": ("2048", *SINGLE_PLAYER_OVERRIDES, *SMALL_SELFPLAY_OVERRIDES),
    "table": ("puzzle", *SINGLE_PLAYER_OVERRIDES, "env.id=odd_envs:Jobs-v0"),
    "dict": ("cartpole", *SINGLE_PLAYER_OVERRIDES, "env.id=toy_envs:Picture-v0", "network.latent=grid"),
    "openspiel": ("connect4", *SINGLE_PLAYER_OVERRIDES, "env.id=OpenSpiel/dots_and_boxes", "algorithm=muzero"),
}
CODE_PATHS = {  # the inference precision, the training precision, and whether torch has oneDNN
    "fp32": ("fp32", "fp32", True),
    "bf16": ("bf16", "bf16", True),
    "int8-fp32": ("int8", "fp32", True),
    "int8-bf16": ("int8", "bf16", True),
    "no-onednn": ("auto", "auto", False),
}


@pytest.mark.parametrize(
    ("task", "code_path"),
    [
        (task, code_path)
        for task in TASKS
        for code_path in CODE_PATHS
        if task.startswith("go") or not code_path.startswith("int8")
    ],
)
@pytest.mark.usefixtures("few_random_episodes")
@pytest.mark.slow
def test_code_path_trains_resumes_exactly_and_plays(tmp_path, monkeypatch, capsys, task, code_path):
    preset, *overrides = TASKS[task]
    inference_precision, training_precision, has_onednn = CODE_PATHS[code_path]
    if inference_precision == "int8" and not hardware.has_int8(CPU):
        pytest.skip("int8 needs x86 with AVX2")
    if not has_onednn:
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    overrides += [
        *SHORT_RUN_OVERRIDES,
        f"selfplay.precision={inference_precision}",
        f"trainer.precision={training_precision}",
    ]

    def run_training(name):
        return runs.start_run(config.load_config(preset, [*overrides, f"run.dir={tmp_path / name}"]), "")

    reference_run = run_training("reference").run_directory
    if has_onednn:
        expected_precisions = inference_precision, training_precision
    else:
        expected_precisions = "onnx" if preset == "go5" else "fp32", "fp32"
    assert "self-play in {}, learning in {}".format(*expected_precisions) in capsys.readouterr().err
    assert has_onednn or not torch._C._get_nnpack_enabled()
    call_at_step(monkeypatch, 2, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
    assert run_training("interrupted").exit_status == 75
    resumed_run = runs.resume_run(str(tmp_path / "interrupted"), imports=["odd_envs", "toy_envs"]).run_directory
    assert_same_state(resumed_run, reference_run)
    if task.startswith(("go", "openspiel")):
        options = "--games=2", f"--precision={inference_precision}"
        assert run_cli_json(capsys, "match", str(reference_run.path), "random", *options)["games"] == 2
    else:
        options = "--episodes=1", "--import=odd_envs", "--import=toy_envs"
        assert np.isfinite(run_cli_json(capsys, "eval", str(reference_run.path), *options)["mean_return"])


@pytest.mark.slow
def test_two_ranks_train_in_bf16(tmp_path):
    overrides = "trainer.devices=2", "trainer.precision=bf16", "selfplay.precision=bf16", f"run.dir={tmp_path}"
    subprocess.run([*MUZERO_COMMAND, "train", "go5", *TINY_GO_OVERRIDES, *overrides], check=True)
    assert [row["step"] for row in read_metrics(RunDirectory(tmp_path)) if row["loss/total"] > 0] == [4, 8, 12, 16, 20]


@pytest.mark.parametrize(
    ("features", "precision"),
    [
        ({"avx2", "sse4a"}, "fp32"),  # Zen 3
        ({"avx512_bf16", "sse4a"}, "bf16"),  # Zen 4
        ({"avx512_bf16"}, "fp32"),  # a Xeon whose AMX is missing or hidden
        ({"avx512_bf16", "amx_bf16"}, "bf16"),
    ],
)
def test_bf16_is_selected_only_where_it_is_faster(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert hardware.select_training_precision(CPU) == precision
