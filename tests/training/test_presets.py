"""Every preset builds at full size, and trains when scaled down."""

import numpy as np
import pytest

from helpers import SINGLE_PLAYER_OVERRIDES, SMALL_OVERRIDES, read_metrics, sample_tensor_batch
from muzero import config
from muzero.build import runs
from muzero.build.components import build_loss
from muzero.build.networks import build_network
from muzero.networks import winograd
from muzero.replay import ReplayBuffer, ReplaySettings, make_transitions
from muzero.tasks import get_task


@pytest.mark.parametrize("preset", config.list_presets())
@pytest.mark.parametrize("min_batch_size", [1, 1000], ids=["winograd", "torch"])
@pytest.mark.slow
def test_a_forward_and_backward_pass_at_full_size_reaches_every_weight(preset, min_batch_size, monkeypatch):
    monkeypatch.setattr(winograd, "_MIN_BATCH_SIZE", min_batch_size)
    settings = config.load_config(preset, ["data.episodes=unread-v0"] if preset == "offline" else [])
    spec = get_task(settings).spec
    loss_function = build_loss(settings)
    network = build_network(settings, spec)
    replay_buffer = ReplayBuffer(ReplaySettings(capacity=1000, warmup=1), spec)
    generator = np.random.default_rng(0)
    observations = generator.integers(2, size=(8, *spec.observation_shape)).astype(spec.dtype)
    replay_buffer.add_trajectory(
        make_transitions(spec, observations, np.ones((8, spec.actions), bool), policy=1 / spec.actions, discount=0.5)
    )
    batch = sample_tensor_batch(
        replay_buffer, 2, loss_function.unroll_steps, generator, include_future=loss_function.needs_target_states
    )
    loss_function(network, batch).total.backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.requires_grad)


# test_recorded.py trains the offline preset, which needs a dataset.
@pytest.mark.parametrize("preset", [name for name in config.list_presets() if name != "offline"])
@pytest.mark.slow
def test_the_preset_trains_when_scaled_down(tmp_path, preset):
    settings = config.load_config(preset)
    if settings.task == "go":
        overrides = [*SMALL_OVERRIDES, "env.size=5"]
    else:
        overrides = [*SINGLE_PLAYER_OVERRIDES, "selfplay.games=2", "eval.games=0"]
    if preset.endswith("alphago-zero"):
        overrides.append("selfplay.gate_games=2")
    if settings.selfplay.sizes:
        overrides.append("selfplay.sizes=[5,4]")
    overrides += ["train.steps=8", f"run.dir={tmp_path}"]
    run_directory, exit_status = runs.start_run(config.load_config(preset, overrides), "")
    assert exit_status == 0
    assert read_metrics(run_directory)[-1]["games"] > 0


@pytest.mark.parametrize("world_size", [1, 2, 3, 8, 64])
def test_atari_100k_takes_all_its_steps_before_its_updates_end(world_size):
    settings = config.load_config("atari-100k").get_rank_config(world_size)
    selfplay, train = settings.selfplay, settings.train
    steps_per_iteration = selfplay.games * selfplay.moves
    iteration_count = train.steps // round(steps_per_iteration * train.replay_ratio / train.batch_size)
    assert 1.1 * train.env_steps < world_size * steps_per_iteration * iteration_count < 1.3 * train.env_steps
    assert world_size * settings.replay.capacity > train.env_steps == 100_000


@pytest.mark.parametrize(("name", "preset"), [("Acrobot-v1", "cartpole"), ("ALE/Qbert-v5", "atari")])
def test_a_file_that_names_only_an_environment_starts_from_the_preset_of_its_kind(tmp_path, name, preset):
    (tmp_path / "c.yaml").write_text(f"env: {{id: {name}}}")
    assert config.load_config(str(tmp_path / "c.yaml")) == config.load_config(preset, [f"env.id={name}"])
