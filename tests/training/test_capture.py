"""CUDA graph capture, compilation and device placement, as far as they can be tested on a CPU."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from fake_cuda_graphs import FakeCudaGraph, install_fakes
from helpers import (
    CPU,
    IMAGE_OVERRIDES,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    assert_same_state,
    read_metrics,
    sample_numpy_batch,
    train_single_player,
)
from muzero import config, hardware
from muzero.acceleration import cuda_graphs, maybe_compile
from muzero.benchmark import TrainingWorkloads, build_randomized_network
from muzero.build import placement, resources, runs
from muzero.build.components import build_learner
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.replay import ReplayBuffer, ReplaySettings, batches, make_transitions, sample_batch
from muzero.tasks import get_task

META, CUDA = torch.device("meta"), torch.device("cuda")
ATARI_OVERRIDES = [*SINGLE_PLAYER_OVERRIDES, "selfplay.games=2", "selfplay.moves=16", "env.screen=16", "replay.shift=1"]
CASES = {
    "go": (
        "go5",
        [
            *TINY_GO_OVERRIDES,
            "selfplay.precision=fp32",
            "env.size=5",
            "selfplay.start_size=3",
            "selfplay.grow_until=0.5",
        ],
    ),
    "alphazero": ("go5", [*TINY_GO_OVERRIDES, "algorithm=alphazero", "selfplay.precision=fp32", "reanalyse.ratio=1"]),
    "images": ("cartpole", [*SINGLE_PLAYER_OVERRIDES, *IMAGE_OVERRIDES, "train.replay_ratio=2", "train.steps=24"]),
    "continuous": ("pendulum", [*SINGLE_PLAYER_OVERRIDES, "train.consistency_weight=1", "eval.games=0"]),
    "gated": ("2048", [*SINGLE_PLAYER_OVERRIDES, "eval.games=0", "selfplay.games=2", "selfplay.moves=16"]),
    "chance": ("chance", [*SINGLE_PLAYER_OVERRIDES, "eval.games=0", "env.id=CartPole-v1"]),
    "sprites": ("atari", [*ATARI_OVERRIDES, "train.steps=28", "eval.games=0"]),
}
FP32_OVERRIDES = "trainer.precision=fp32", "selfplay.precision=fp32"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_captured_run_with_device_frames_matches_eager_run_exactly(tmp_path, monkeypatch, case):
    """Both pad their batches and read every patch, as a GPU does, since either changes the rounding."""
    preset, overrides = CASES[case]
    install_fakes(monkeypatch)

    def run_training(name, *extra_overrides):
        settings = config.load_config(
            preset, [*overrides, *FP32_OVERRIDES, *extra_overrides, f"run.dir={tmp_path / name}"]
        )
        return runs.start_run(settings, "").run_directory

    with monkeypatch.context() as patch:
        patch.setattr(cuda_graphs, "capture_graph", lambda function, stream, device: function)
        eager_run = run_training("eager")
    assert not FakeCudaGraph.capture_count
    assert_same_state(eager_run, run_training("captured", "trainer.frames=device"))
    assert 4 <= FakeCudaGraph.capture_count < 20 < FakeCudaGraph.replay_count


@pytest.mark.slow
def test_alternating_board_sizes_are_each_captured_once(tmp_path, monkeypatch):
    install_fakes(monkeypatch)
    overrides = (
        *TINY_GO_OVERRIDES,
        *FP32_OVERRIDES,
        "env.size=5",
        "selfplay.sizes=[5,4]",
        "eval.games=0",
        "train.steps=48",
        f"run.dir={tmp_path}",
    )
    assert len(read_metrics(runs.start_run(config.load_config("go5", overrides), "").run_directory)) == 12
    # Each board size has two inference functions and a gradient. The optimizer step and the EMA update are shared.
    assert FakeCudaGraph.capture_count == 2 * 3 + 2


def test_resumed_run_copies_its_stored_frames_to_the_device(tmp_path):
    extra_overrides = *IMAGE_OVERRIDES, "train.replay_ratio=2"
    first, second = (train_single_player(tmp_path / name, *extra_overrides, "train.steps=12") for name in "ab")
    for run_directory, frames in (first, "host"), (second, "device"):
        runs.resume_run(str(run_directory.path), ["train.steps=24", f"trainer.frames={frames}"], ["toy_envs"])
    assert_same_state(first, second)


def test_device_frames_match_host_frames_after_ring_buffer_wraparound():
    spec = EnvironmentSpec((InputSpec("", (3, 3, 3), "bits"),), 2, frames=2)
    generator = np.random.default_rng(0)
    host_buffer, mirrored_buffer = (
        ReplayBuffer(ReplaySettings(capacity=1000, warmup=1, window=1), spec) for _ in range(2)
    )
    mirrored_buffer.set_device(CPU, mirrored=True)
    for counts in [5], [990], [10], [700, 700, 700], [999]:
        for count in counts:
            frames = generator.integers(2, size=(count, *spec.observation_shape), dtype=np.uint8)
            for replay_buffer in host_buffer, mirrored_buffer:
                replay_buffer.add_trajectory(make_transitions(spec, frames, np.ones((count, 2), bool), discount=1))
        expected = sample_numpy_batch(host_buffer, 4000, 1, np.random.default_rng(1))
        actual = sample_numpy_batch(mirrored_buffer, 4000, 1, np.random.default_rng(1))
        np.testing.assert_equal(actual, expected)


@pytest.fixture(scope="module")
def adamw_meta_kernel():
    """Register a meta kernel, which torch lacks, for fused AdamW with a tensor learning rate, as a capture needs."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_fused_adamw_.tensor_lr", lambda *arguments, **options: None, "Meta")
        yield


def build_workloads(case, *extra_overrides):
    preset, overrides = CASES[case]
    settings = config.load_config(preset, [*overrides, *FP32_OVERRIDES, "trainer.frames=device", *extra_overrides])
    return settings, TrainingWorkloads(settings, CPU)


@pytest.mark.parametrize("case", CASES)
def test_captured_functions_run_on_meta_tensors(case, monkeypatch, adamw_meta_kernel):
    """A meta tensor has no values, so any device synchronization or data-dependent shape fails here."""
    settings, training = build_workloads(case)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device=None: False)  # autocast rejects this device
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())
    network = build_randomized_network(settings).to(META)
    learner = build_learner(settings, network, META)
    training.replay_buffer.set_device(META, mirrored=True)
    training.network = network
    host_batch = training.sample_batch()
    batch = host_batch.assemble(*(torch.from_numpy(array).to(META) for array in host_batch.arrays))
    assert learner.compute_gradients(batch)["errors"].shape == (settings.train.batch_size,)
    learner.optimizer.apply_update()
    learner.update_ema()
    hidden_state, logits, _ = network.initial_inference(batch.observation)
    if settings.unroll_steps:
        memory = torch.zeros(
            len(hidden_state), network.reward_head.memory_size if network.reward_head else 0, device=META
        )
        assert network.recurrent_inference(hidden_state, batch.actions[:, 0], memory)[2].shape[1] >= logits.shape[1]


@pytest.mark.parametrize("case", ["go", "images", "sprites"])
@pytest.mark.slow
def test_captured_functions_compile_without_graph_breaks_or_recompilation(case, monkeypatch, adamw_meta_kernel):
    graphs = []
    compile_function = torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", lambda function, options, **flags: compile_function(function, backend=record_graph, **flags)
    )
    _, training = build_workloads(case, "trainer.compile=true")
    learner = training.learner
    learner.optimizer._accelerated_apply_update = maybe_compile(learner.optimizer.apply_update)
    learner._accelerated_update_ema = maybe_compile(learner.update_ema)
    monkeypatch.setattr(batches, "assemble_batch", maybe_compile(batches.assemble_batch))
    counts = []
    for _ in range(3):
        training.run_search()
        training.run_update()
        counts.append(len(graphs))
    assert counts[0] == counts[2] >= 6  # two inference functions, batch assembly, loss, optimizer step and EMA


@pytest.mark.slow
def test_compiled_run_has_the_loss_of_an_eager_run(tmp_path):
    extra_overrides = (
        "train.unroll=1",
        "reanalyse.ratio=0",
        "network.blocks=0",
        "network.dynamics_blocks=0",
        "eval.games=0",
    )
    first, second = (
        train_single_player(tmp_path / flag, *extra_overrides, f"trainer.compile={flag}") for flag in ("true", "false")
    )
    assert read_metrics(first)[0]["loss/total"] == pytest.approx(read_metrics(second)[0]["loss/total"], rel=1e-3)


def test_atari_100k_update_transfers_only_indices_and_targets():
    settings = config.load_config("atari-100k", ["env.id=ALE/Boxing-v5", "replay.capacity=2000"])
    spec = get_task(settings).spec
    replay_buffer = ReplayBuffer(settings.replay, spec)
    replay_buffer.add_trajectory(
        make_transitions(spec, np.zeros((99, *spec.observation_shape), np.uint8), np.ones((99, 18), bool), discount=1)
    )
    replay_buffer.reanalysed_cache.add_rows(np.arange(99), torch.zeros(99, 64, 6, 6))
    byte_counts = {}
    for mirrored in False, True:
        replay_buffer.set_device(CPU, mirrored)
        host_batch = sample_batch(
            replay_buffer, 256, settings.unroll_steps, np.random.default_rng(0), include_future=True
        )
        byte_counts[mirrored] = sum(array.nbytes for array in host_batch.arrays)
    assert byte_counts[True] < 200_000 < 256 * 4 * 96 * 96 * 3 < byte_counts[False]


@pytest.fixture
def fake_gpu(monkeypatch):
    """Make the machine appear to have one GPU and 16 cores."""
    monkeypatch.setattr(hardware, "get_default_device", lambda: CUDA)
    monkeypatch.setattr(hardware, "get_core_count", lambda: 16)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: True)


@pytest.mark.parametrize(
    ("preset", "device"), [("cartpole", "CPU"), ("puzzle", "CPU"), ("go9", "GPU"), ("go9-gpu", "GPU"), ("atari", "GPU")]
)
def test_small_network_is_placed_on_the_cpu_with_a_reason(fake_gpu, preset, device):
    trainer, reason = placement.choose_device(config.load_config(preset))
    expected_reason = "the games' steps" if preset == "atari" else "a move costs"
    assert reason.startswith(f"Choosing the {device}: {expected_reason}")
    assert (trainer.accelerator == "cpu") == (device == "CPU")


@pytest.mark.parametrize("override", ["trainer.accelerator=cuda", "trainer.devices=1"])
def test_explicit_device_setting_is_kept(fake_gpu, override):
    settings = config.load_config("cartpole", [override])
    assert placement.choose_device(settings) == (settings.trainer, "")
    assert placement.choose_device(config.load_config("cartpole"), max_ranks=1).trainer.accelerator == "auto"


@pytest.mark.parametrize(("gigabytes", "mirrored"), [(80, True), (6, False)])
def test_frames_are_stored_on_the_gpu_if_they_fit(fake_gpu, monkeypatch, gigabytes, mirrored):
    monkeypatch.setattr(hardware, "get_gpu_memory_bytes", lambda device: gigabytes * 1e9)
    settings = config.load_config("atari-100k")
    assert resources.has_frames_on_device(settings, get_task(settings).spec, CUDA) == mirrored


def test_only_atari_and_go_on_a_gpu_get_env_workers_by_default():
    atari, cartpole = config.load_config("atari"), config.load_config("cartpole")
    cases = (atari, CUDA, 16), (atari, CUDA, 2), (atari, CPU, 16), (cartpole, CUDA, 16)
    assert [placement.get_env_worker_count(*case) for case in cases] == [15, 0, 0, 0]
    go = config.load_config("go-gpu")
    assert [placement.get_env_worker_count(go, device, 16) for device in (CUDA, CPU)] == [12, 0]
    assert placement.get_env_worker_count(replace(atari, algorithm="alphazero"), CUDA, 16) == 0


def test_env_worker_count_does_not_change_a_run_or_its_resume(tmp_path):
    run_directories = [
        train_single_player(
            tmp_path / str(count), "env.id=toy_envs:Reporting-v0", f"selfplay.workers={count}", "eval.games=0"
        )
        for count in (0, 3)
    ]
    for run_directory, count in zip(run_directories, (0, 2), strict=True):
        runs.resume_run(str(run_directory.path), ["train.steps=28", f"selfplay.workers={count}"], ["toy_envs"])
    assert_same_state(*run_directories)
