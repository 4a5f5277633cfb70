"""Winograd's convolution, compared with torch's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from muzero.networks import winograd
from muzero.networks.layers import ACTIVATION_MAX, Conv
from muzero.networks.simd import LANE_COUNT


@pytest.fixture
def single_thread():
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(previous_thread_count)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 12), st.integers(1, 3), st.integers(1, 3), st.integers(1, 19), st.integers(1, 19)),
    st.sampled_from(["none", "full", "broadcast"]),
    st.booleans(),
    st.booleans(),
)
def test_outputs_and_gradients_match_torch_in_double_precision(sizes, addend_kind, channels_last, needs_input_grad):
    batch_size, in_channels, out_channels, height, width = sizes
    in_channels, out_channels = in_channels * LANE_COUNT, out_channels * LANE_COUNT
    generator = torch.Generator().manual_seed(0)
    shapes = (
        (batch_size, in_channels, height, width),
        (out_channels, in_channels, 3, 3),
        (out_channels,),
        (batch_size, out_channels, height, width),
    )
    x, weight, bias, gradient = (torch.randn(shape, generator=generator) for shape in shapes)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    addend = {"none": None, "full": gradient.flip(1), "broadcast": gradient[:, :, :1, :1].flip(1)}[addend_kind]
    weight /= in_channels**0.5
    candidates = x if needs_input_grad else None, weight, bias, addend
    differentiated = [tensor.requires_grad_() for tensor in candidates if tensor is not None]

    pre_activation = torch.conv2d(x.double(), weight.double(), bias.double(), 1, 1) + (0 if addend is None else addend)
    # Near a bound of the clipping, rounding may change whether the gradient passes.
    gradient = gradient * (torch.minimum(pre_activation.abs(), (pre_activation - ACTIVATION_MAX).abs()) > 1e-3)
    winograd_output = winograd.convolve(x, weight, bias, addend, ACTIVATION_MAX)
    torch_output = pre_activation.clamp(0, ACTIVATION_MAX).float()
    results = ((y, *torch.autograd.grad(y, differentiated, gradient)) for y in (winograd_output, torch_output))
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape and (actual - expected).abs().max() <= 2e-5 * expected.abs().max()


@pytest.mark.slow
def test_other_simd_lane_count_matches_torch(tmp_path):
    script = (
        f"from muzero import hardware; hardware.has_cpu_feature = lambda *names: {LANE_COUNT == 8}\n"
        f"import test_winograd as t; assert t.LANE_COUNT == {24 - LANE_COUNT}\n"
        "t.test_outputs_and_gradients_match_torch_in_double_precision()"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}  # the default cache has this processor's lane count
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True)


def test_nan_weights_propagate_to_the_output():
    weight = torch.full((LANE_COUNT, LANE_COUNT, 3, 3), torch.nan)
    output = winograd.convolve(torch.ones(1, LANE_COUNT, 5, 5), weight, torch.zeros(LANE_COUNT), None, ACTIVATION_MAX)
    assert output.isnan().all()


@pytest.mark.parametrize(
    ("conv", "shape", "uses_winograd"),
    [
        (Conv(16, 32), (16, 16, 9, 9), True),
        (Conv(16, 32), (4, 16, 9, 9), False),  # so that FLOP counting sees torch's convolution
        (Conv(16, 32, stride=2), (16, 16, 9, 9), False),
        (Conv(16, 32, kernel=1), (16, 16, 9, 9), False),
        (Conv(18, 32), (16, 18, 9, 9), False),
    ],
)
def test_only_supported_layers_use_winograd(conv, shape, uses_winograd, single_thread):
    assert (conv(torch.ones(shape)).grad_fn.name() == "_ConvolutionBackward") == uses_winograd


def test_input_with_wrong_channel_count_raises_before_any_kernel_runs(single_thread):
    with pytest.raises(RuntimeError, match="channels"):
        Conv(32, 32)(torch.ones(16, 16, 9, 9))
