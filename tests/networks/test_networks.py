"""The Go network, in each inference precision."""

import os
import subprocess
import sys

import pytest
import torch

from helpers import CPU, make_midgame_env, make_random_network, needs_int8
from muzero.envs.go import GoSettings
from muzero.inference import FrozenNetwork, int8
from muzero.networks.layers import ACTIVATION_MAX


def unroll_network(network, size=5, depth=5):
    """Return the logits, values and ownership at every depth, each stacked as [depth + 1, 16, ...]."""
    observation = make_midgame_env(GoSettings(size=size), 16).get_observations()[0]
    hidden_state = network.representation(torch.from_numpy(observation))
    outputs = []
    for step in range(depth + 1):
        outputs.append(network.prediction(hidden_state))
        hidden_state = network.dynamics(hidden_state, (torch.arange(16) * 5 + step) % (size**2 + 1))
    return [torch.stack(field).detach() for field in zip(*outputs, strict=True)]


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02), pytest.param("int8", 0.06, marks=needs_int8)]
)
def test_training_and_inference_agree_at_every_depth_after_loading_weights(precision, tolerance):
    if precision == "int8":
        tolerance *= 127 / int8.get_max_quantized_weight()  # the rounding is twice as coarse without VNNI
    frozen = FrozenNetwork(make_random_network("seed=1")[1], CPU, precision)
    network = make_random_network("seed=2")[1].train()
    frozen.load_weights(network)
    for expected, actual in zip(unroll_network(network), unroll_network(frozen.module), strict=True):
        assert actual.dtype == torch.float32
        errors = (expected - actual).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)
        assert errors.max() < tolerance


def test_move_is_encoded_as_one_point_and_pass_as_a_separate_plane():
    dynamics = make_random_network()[1].dynamics
    hidden_state = torch.rand(2, 32, 5, 5)
    encoded = dynamics.encode_action(hidden_state, torch.tensor([7, 25]))
    assert encoded[0, -2:].nonzero().tolist() == [[0, 1, 2]]
    assert not encoded[1, -2].any()
    assert (encoded[1, -1] == ACTIVATION_MAX).all()
    assert torch.equal(encoded[:, :-2], hidden_state[:, :-2])


@pytest.mark.parametrize("size", [2, 19])
def test_same_weights_support_every_board_size(size):
    logits, values, ownership = unroll_network(make_random_network()[1], size, depth=1)
    assert (logits.shape, values.shape, ownership.shape) == ((2, 16, size**2 + 1), (2, 16), (2, 16, size**2))


def test_alphazero_has_the_same_network_without_the_dynamics():
    muzero, alphazero = (make_random_network(f"algorithm={name}")[1].state_dict() for name in ("muzero", "alphazero"))
    assert set(alphazero) == {name for name in muzero if not name.startswith("dynamics.")}
    assert all(torch.equal(weight, muzero[name]) for name, weight in alphazero.items())


@needs_int8
@pytest.mark.slow
def test_int8_does_not_overflow_on_a_processor_without_vnni():
    script = "from muzero.inference.int8 import get_max_quantized_weight; print(get_max_quantized_weight())"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert int(output) == 63
