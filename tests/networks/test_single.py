"""The value support, reward heads and encoders of the general network."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

from helpers import CPU
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.inference import FrozenNetwork
from muzero.models import LearnedModel
from muzero.networks.legacy import DctPreprocessor
from muzero.networks.value_support import CategoricalSupport, inverse_transform_value, transform_value
from muzero.search import SearchRoots
from muzero.tasks import get_task


def test_value_transform_matches_known_values():
    transformed = transform_value(torch.tensor([3.0, -3, 99, 1]))
    assert transformed.tolist() == pytest.approx([1.003, -1.003, 9.099, 0.415214], abs=1e-5)
    assert inverse_transform_value(torch.tensor(300.0)).item() == pytest.approx(58_705.58, rel=1e-5)


@given(st.floats(-5e4, 5e4, width=32))
def test_inverse_value_transform_is_accurate_for_small_and_large_values(x):
    assert inverse_transform_value(transform_value(torch.tensor(x))).item() == pytest.approx(x, rel=1e-5, abs=1e-30)


def compute_target_probs(support, value):
    """Return the target distribution for `value`, computed from the gradient of the loss."""
    logits = torch.zeros(support.bin_count, requires_grad=True)
    support.compute_loss(logits, torch.tensor(value)).backward()
    return (1 / support.bin_count - logits.grad).clamp_min(0)


@pytest.mark.parametrize("value", [0.1, 1.0, 3.0, -99.0])
@pytest.mark.parametrize("linear_range", [None, 0.25])
def test_two_hot_target_decodes_to_its_value_under_bf16(value, linear_range):
    support = CategoricalSupport(601, 300, linear_range, max_abs_return=1.0)
    logits = compute_target_probs(support, value).log()
    with torch.autocast("cpu", torch.bfloat16):
        assert support.decode_value(logits).item() == pytest.approx(value, rel=1e-3)


def test_values_beyond_the_support_are_clamped_to_the_outer_bins():
    support = CategoricalSupport(601, 300, max_abs_return=1.0)
    assert [compute_target_probs(support, 1e6)[-1], compute_target_probs(support, -1e6)[0]] == pytest.approx([1, 1])


def test_dct_preprocessor_gives_damped_coefficients_of_the_newest_frame_and_of_differences():
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 8, 12, 2), dtype=np.uint8)
    damping = np.arange(1, 5) ** -0.7 / 2  # scipy doubles each axis
    coefficients = dctn(frames.astype(float), axes=(2, 3))[:, :, :4, :4] * damping[:, None, None] * damping[:, None]
    expected = np.concatenate([coefficients[:, -1:], 2 * np.diff(coefficients, axis=1)], 1).reshape(2, 3, -1)
    preprocessor = DctPreprocessor(8, 12, 2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose(preprocessor(torch.from_numpy(frames)), expected, atol=0.05)
    preprocessor.fit_statistics(torch.from_numpy(frames[:, -1:]), is_first_fit=True)
    newest = preprocessor(torch.from_numpy(frames))[:, 0]
    assert (newest.mean(0).abs().max(), newest.std()) == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("latent_type", ["vector", "grid"])
@pytest.mark.parametrize("value_prefix", [False, True])
def test_search_and_training_compute_the_same_rewards_and_values(precision, tolerance, latent_type, value_prefix):
    overrides = [f"network.latent={latent_type}", f"network.value_prefix={value_prefix}"]
    overrides += ["network.bins=5", "train.unroll=3"]
    settings = config.load_config("cartpole", ["env.id=toy_envs:Grey-v0", "network.support=2", *overrides])
    network, spec = build_randomized_network(settings).train(), get_task(settings).spec
    observation = np.random.default_rng(0).integers(3, size=(1, *spec.observation_shape), dtype=np.uint8)
    model = LearnedModel(FrozenNetwork(network, CPU, precision), spec)
    model.allocate_slots(slot_count=7, max_roots=1, max_leaves=1)
    model.initial_inference(SearchRoots(observation, np.ones((1, 2), bool)), np.array([0]))
    hidden_states = [network.representation(torch.from_numpy(observation))]
    rewards, values = [], []
    for slot in range(6):
        output = model.recurrent_inference(np.array([slot]), np.array([slot % 2]), np.array([slot + 1]))
        rewards.append(output.reward[0])
        values.append(output.value[0])
        hidden_states.append(network.dynamics(hidden_states[-1], torch.tensor([slot % 2])))
    with torch.no_grad():
        unrolls = torch.cat(hidden_states[1:]).chunk(2)  # the value prefix is reset after `train.unroll` steps
        expected = np.array(
            [network.value_support.decode_value(network.reward_head(unroll).reward) for unroll in unrolls]
        )
        expected_values = network.predict_policy_value(torch.cat(hidden_states[1:]))[1].numpy()
    assert values == pytest.approx(expected_values, abs=tolerance)
    assert np.abs(expected).min() > 1e-3
    expected_rewards = np.diff(expected, prepend=0) if value_prefix else expected
    assert rewards == pytest.approx(expected_rewards.ravel(), abs=tolerance)


def test_hl_gauss_target_has_the_expected_mean_and_standard_deviation():
    support = CategoricalSupport(51, 7, max_abs_return=1.0)
    support.hl_gauss_sigma = 0.75
    probs, bin_indices = compute_target_probs(support, 2.5), torch.arange(51)
    assert (probs @ support.bin_centers).item() == pytest.approx(transform_value(torch.tensor(2.5)).item(), abs=1e-3)
    assert (probs @ (bin_indices - probs @ bin_indices.float()) ** 2).sqrt().item() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("gated", [False, True])
def test_only_gated_layers_have_gradients_with_large_negative_biases(gated):
    settings = config.load_config("cartpole", [f"network.gated={gated}"])
    network = build_randomized_network(settings).requires_grad_()
    for name, weight in network.named_parameters():
        if name.endswith(".bias"):
            weight.data -= 20
    observation = torch.randn(8, *get_task(settings).spec.observation_shape, generator=torch.Generator().manual_seed(0))
    hidden_state = network.apply_dynamics(network.representation(observation), torch.arange(8) % 2)
    (gradient,) = torch.autograd.grad(hidden_state[:, 0].sum(), network.representation.tower.first.weight)
    assert gradient.any() == gated
