"""The loss, the EMA, the learning rate schedule and the optimizers."""

import numpy as np
import pytest
import scipy.linalg
import torch

from helpers import CPU, SINGLE_PLAYER_OVERRIDES, TINY_GO_OVERRIDES, sample_tensor_batch
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build.components import build_loss, build_selfplay
from muzero.sources import MetricAccumulator
from muzero.training.learner import Learner
from muzero.training.optimizer import Muon, Shampoo, orthogonalise_matrices
from muzero.training.settings import TrainSettings
from reference.loss import compute_unrolled_loss


def load_small_config(preset, overrides):
    base_overrides = TINY_GO_OVERRIDES if preset == "go5" else SINGLE_PLAYER_OVERRIDES
    return config.load_config(preset, [*base_overrides, *overrides])


def build_loss_inputs(*overrides, preset="go5"):
    """Return a network, its loss function and a batch from its self-play."""
    settings = load_small_config(preset, overrides)
    network = build_randomized_network(settings)
    selfplay, replay_buffer, _ = build_selfplay(settings, network, CPU)
    actor = selfplay.actor
    for _ in range(20):
        actor.step_envs(replay_buffer, MetricAccumulator())
    loss_function = build_loss(settings)
    batch = sample_tensor_batch(replay_buffer, 32, loss_function.unroll_steps, np.random.default_rng(0))
    return network, loss_function, batch


def test_each_depth_is_scored_against_its_own_targets():
    network, loss_function, batch = build_loss_inputs(
        "train.unroll=3", "train.value_weight=0.5", "train.ownership_weight=2"
    )
    batch.known[::2, 2:] = False
    loss, terms, _ = loss_function(network, batch)

    def compute_cross_entropy(output, target):
        win_probability = (1 + output.tanh()) / 2
        return -((1 + target) * win_probability.log() + (1 - target) * (1 - win_probability).log()) / 2

    hidden_state = network.representation(batch.observation)
    total = 0
    for depth in range(4):
        logits, value, ownership = network.prediction(hidden_state)
        expected = [
            -(batch.policy[:, depth] * logits.log_softmax(1)).sum(1).mean(),
            (compute_cross_entropy(value, batch.value[:, depth]) * batch.known[:, depth]).mean(),
            (compute_cross_entropy(ownership, batch.ownership * (-1) ** depth).mean(1) * batch.known[:, depth]).mean(),
        ]
        torch.testing.assert_close([terms[name][depth] for name in ("policy", "value", "ownership")], expected)
        total += (expected[0] + 0.5 * expected[1] + 2 * expected[2]) / (3 if depth else 1)
        if depth < 3:
            hidden_state = network.dynamics(hidden_state, batch.actions[:, depth])
    torch.testing.assert_close(loss, total)


@pytest.mark.parametrize("override", ["algorithm=muzero", "algorithm=alphazero", "network.ownership=false"])
def test_every_weight_gets_a_finite_gradient_in_bf16_even_from_extreme_logits(override):
    network, loss_function, batch = build_loss_inputs(override)
    network.prediction.point_output.bias.data[0] = 100
    network.prediction.global_output.bias.data[0] = -100
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_function(network, batch).total
    loss.backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in network.parameters())


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.parametrize("preset", ["go5", "cartpole", "game"])
def test_the_loss_and_every_gradient_match_the_reference_unroll(preset, algorithm):
    overrides = [
        f"algorithm={algorithm}",
        "train.value_weight=0.5",
        "train.entropy_weight=0.3",
        "train.root_weight=0.7",
    ]
    if preset == "game":
        overrides.append("env.id=toy_envs:Chips-v0")
    network, loss_function, batch = build_loss_inputs(*overrides, preset=preset)
    batch = batch._replace(weight=torch.linspace(0.2, 1.8, 32))
    actual = loss_function(network, batch).total
    expected = compute_unrolled_loss(
        network, batch, load_small_config(preset, overrides).train, loss_function.unroll_steps
    )
    trainable_weights = [weight for weight in network.parameters() if weight.requires_grad]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, trainable_weights) for loss in (actual, expected)), atol=2e-6, rtol=1e-3
    )


@pytest.mark.parametrize("preset", ["go5", "cartpole"])
def test_bf16_does_not_round_the_loss(preset):
    network, loss_function, batch = build_loss_inputs(preset=preset)
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_function(network, batch)
    assert {term.dtype for term in (loss.total, loss.value_errors, *loss.terms.values())} == {torch.float32}
    assert loss.total.item() == pytest.approx(loss_function(network, batch).total.item(), rel=1e-3)


def test_the_ema_decay_warms_up_to_its_configured_value():
    network, loss_function, _ = build_loss_inputs()
    learner = Learner(TrainSettings(average_decay=0.25), network, loss_function, "fp32")
    weight, ema_weight = next(network.parameters()), next(learner.ema_network.parameters())
    ema_weight.zero_()
    actual = []
    for value in 10, 20, 0, 8:  # the decays are 1/10, 2/11, and then 1/4
        weight.data.fill_(value)
        learner.on_train_batch_end(None, None, 0)
        actual.append(ema_weight.mean().item())
    assert actual == pytest.approx([9, 18, 4.5, 7.125])


def test_the_learning_rate_warms_up_and_decays_over_the_second_half():
    get_learning_rate = TrainSettings(minutes=1, learning_rate=1).get_learning_rate
    assert get_learning_rate(0, 0) < get_learning_rate(100, 6) == get_learning_rate(100, 30) == 1
    assert 1 > get_learning_rate(100, 45) > get_learning_rate(100, 60) > 0


def test_orthogonalisation_keeps_the_singular_vectors_and_brings_the_singular_values_near_one():
    matrix = torch.randn(1, 8, 72, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1.5, 8)[:, None]
    u, _, vh = torch.linalg.svd(matrix[0], full_matrices=False)
    rotated = u.T @ orthogonalise_matrices(matrix)[0] @ vh.T
    torch.testing.assert_close(rotated, rotated.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < rotated.diag().min() <= rotated.diag().max() < 1.25


def test_muon_matches_torch_muon_for_kernels_and_adamw_for_other_weights():
    generator = torch.Generator().manual_seed(0)
    kernel, bias, matrix, reference_bias = (
        torch.zeros(shape, requires_grad=True) for shape in ((8, 4, 3, 3), 8, (8, 36), 8)
    )
    optimizers = [
        Muon([kernel, bias], [kernel], 0.01, 0.1),
        torch.optim.Muon([matrix], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([reference_bias], 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(5):
        matrix.grad, reference_bias.grad = torch.randn(8, 36, generator=generator), torch.randn(8, generator=generator)
        kernel.grad, bias.grad = matrix.grad.view(kernel.shape).clone(), reference_bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()  # torch's Muon computes in bf16
    torch.testing.assert_close(bias, reference_bias)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_shampoo_whitens_the_momentum_by_the_gradient_covariance_with_the_update_norm_of_muon(shape):
    generator = np.random.default_rng(0)
    kernel = torch.zeros(*shape, 1, 1, requires_grad=True)
    optimizer = Shampoo([kernel], [kernel], 1.0, 0.0)
    momentum = covariance = 0
    for step in range(45):
        gradient = np.logspace(0, 1, 6)[:, None] * generator.normal(size=(6, 20))
        momentum = 0.9 * momentum + 0.1 * gradient
        if step < 20 or step % 2 == 0:
            covariance = 0.95 * covariance + gradient @ gradient.T
        if step < 20 or step % 20 == 0:
            root = scipy.linalg.sqrtm(covariance)
        expected = np.linalg.solve(root, 0.1 * gradient + 0.9 * momentum)
        expected *= -0.2 * (expected**2).mean() ** -0.5
        kernel.data.zero_()
        kernel.grad = torch.tensor(gradient if shape[0] == 6 else gradient.T).float().reshape(kernel.shape)
        optimizer.step()
        actual = kernel.detach().flatten(1)
        np.testing.assert_allclose(actual if shape[0] == 6 else actual.T, expected, atol=2e-3)


@pytest.mark.parametrize("value", [0, torch.nan])
def test_shampoo_makes_no_update_for_a_zero_gradient_and_propagates_nan(value):
    kernel = torch.zeros(4, 8, 1, 1, requires_grad=True)
    kernel.grad = torch.full_like(kernel, value)
    Shampoo([kernel], [kernel], 1.0, 0.0).step()
    torch.testing.assert_close(kernel, torch.full_like(kernel, value), equal_nan=True)
