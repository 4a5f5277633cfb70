"""The screen encoders, the norm of unrolled hidden states, and the consistency loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

from helpers import load_task, make_rng_keys
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.envs import InputSpec
from muzero.networks import NetworkSettings
from muzero.networks.consistency import InfoNCELoss
from muzero.networks.screens import SparsePatchEncoder
from muzero.tasks import get_task

SMALL_SETTINGS = NetworkSettings(channels=8, width=16, blocks=1, grid=3, sprites=True)


def make_encoder_and_frames(seed, shape, frame_count):
    """Return an encoder fitted to a random background, frame stacks with a few changed pixels, and the background."""
    generator = np.random.default_rng(seed)
    torch.manual_seed(seed)
    encoder = SparsePatchEncoder(InputSpec("", shape, "uint8"), frame_count, SMALL_SETTINGS)
    background = generator.integers(256, size=shape)
    encoder.fit_statistics(torch.from_numpy(background.astype(np.uint8))[None, None], is_first_fit=True)
    encoder.first.bias.data += 0.1  # so that an empty patch would have features
    stacks = np.where(
        generator.random((5, frame_count, *shape)) < 0.01, generator.integers(256, size=shape), background
    )
    stacks[0] = background
    return encoder, torch.from_numpy(stacks.astype(np.uint8)), background


@given(
    seed=st.integers(0, 2**31),
    shape=st.tuples(st.integers(8, 21), st.integers(8, 21), st.integers(1, 4)),
    frame_count=st.integers(1, 4),
)
def test_sparse_and_dense_paths_give_the_same_coefficients_and_gradients(seed, shape, frame_count):
    encoder, stacks, _ = make_encoder_and_frames(seed, shape, frame_count)
    coefficients = encoder.compute_sparse_coefficients(stacks), encoder.compute_dense_coefficients(stacks)
    torch.testing.assert_close(*coefficients, atol=1e-4, rtol=1e-4)
    direction = torch.randn(coefficients[0].shape)
    weights = [*encoder.first.parameters(), *encoder.second.parameters()]
    gradients = [torch.autograd.grad(output, weights, direction) for output in coefficients]
    torch.testing.assert_close(*gradients, atol=2e-2, rtol=2e-3)


def test_coefficients_are_the_damped_dct_of_the_foreground_patches():
    encoder, stacks, background = make_encoder_and_frames(0, (12, 16, 1), 2)
    older, newer = stacks[1].numpy().astype(float)
    grid = np.zeros((8, 3, 4))
    for row, column in np.ndindex(3, 4):
        cell = np.s_[4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        patch = torch.tensor(np.r_[(older - newer)[cell].ravel(), (newer - background)[cell].ravel()] / 64).float()
        grid[:, row, column] = encoder.compute_patch_features(patch[None]).detach() * patch.any()
    damping = np.arange(1, 4) ** -0.5 / 2  # scipy doubles each axis
    expected = dctn(grid, axes=(1, 2))[:, :, :3] * damping[:, None] * damping
    assert 0 < grid.any(0).sum() < 12
    np.testing.assert_allclose(
        encoder.compute_sparse_coefficients(stacks)[1].detach(), expected.reshape(8, 9), atol=1e-4
    )


def test_batch_without_foreground_has_finite_gradients():
    encoder, stacks, _ = make_encoder_and_frames(0, (8, 8, 1), 2)
    encoder(stacks[:1]).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters() if weight.requires_grad)


def test_dense_path_has_no_data_dependent_shapes(monkeypatch):
    encoder, stacks, _ = make_encoder_and_frames(0, (10, 12, 3), 2)
    monkeypatch.setattr(encoder, "get_compute_dtype", lambda device: torch.float32)  # meta has no autocast
    assert encoder.to("meta")(stacks.to("meta")).shape == (5, 16)


@pytest.mark.parametrize("preset", ["atari", "atari-small", "atari-100k"])
@pytest.mark.slow
def test_most_variance_of_preprocessed_pong_frames_is_between_states(preset):
    """In unprocessed frames, under 1% of the variance is between states."""
    task = load_task(preset)
    env, env_indices = task.env_config.make_vector_env(1), np.arange(1)
    encoder = task.build_network(task.spec).representation
    env.reset(env_indices, make_rng_keys(1))
    actions = np.random.default_rng(0).integers(6, size=(300, 1))
    stacks = torch.from_numpy(np.concatenate([env.step(action, env_indices).observation for action in actions]))
    encoder.fit_statistics(stacks[:, -1:], is_first_fit=True)
    inputs = encoder.preprocess_observation(stacks[30:])
    assert inputs.var(0).mean() / inputs.var() > 0.85


@pytest.mark.parametrize("preset", [name for name in config.list_presets() if not name.startswith("go")])
@pytest.mark.slow
def test_networks_have_no_batch_norm_and_preserve_the_hidden_state_norm(preset):
    overrides = "network.channels=8 network.blocks=1 network.dynamics_blocks=2 algorithm=muzero".split()
    overrides.append("train.consistency_weight=1")
    if preset == "offline":
        overrides.append("data.episodes=unread-v0")
    settings = config.load_config(preset, overrides)
    network, spec = build_randomized_network(settings).train(), get_task(settings).spec
    assert not any("BatchNorm" in type(module).__name__ for module in network.modules())
    observation = np.random.default_rng(0).integers(2, size=(2, *spec.observation_shape)).astype(spec.dtype)
    hidden_state = root_state = network.representation(torch.from_numpy(observation))
    for _ in range(12):
        hidden_state = network.apply_dynamics(hidden_state, torch.tensor([0, 1]))
    assert not torch.allclose(hidden_state, root_state, atol=0.01)
    torch.testing.assert_close(
        hidden_state.flatten(1).norm(dim=1), root_state.flatten(1).norm(dim=1), rtol=0.02, atol=0
    )


def test_info_nce_loss_contrasts_targets_with_negatives_and_with_another_action():
    generator = torch.Generator().manual_seed(0)
    predicted_states, target_states, (negative_action_state,) = (
        torch.randn(count, 4, 3, 2, generator=generator) for count in (2, 7, 1)
    )
    losses = InfoNCELoss()(predicted_states, target_states, negative_action_state)
    for depth, sample in np.ndindex(2, 4):
        keys = target_states[:, sample].flatten(1)
        cosines = torch.cosine_similarity(predicted_states[depth, sample].flatten(), keys)
        expected = -(10 * cosines).log_softmax(0)[depth + 1]
        if depth == 0:
            negative_cosines = torch.cosine_similarity(negative_action_state[sample].flatten(), keys)
            expected -= (30 * torch.stack([cosines[1], negative_cosines[1]])).log_softmax(0)[0]
        assert losses[depth, sample].item() == pytest.approx(expected.item(), rel=1e-4)
