"""Inference with oneDNN's int8 convolutions, each fused with its addition and activation.

An activation is a uint8 with the scale ACTIVATION_MAX / 255, so saturation performs the clipping.
"""

import functools

import numpy as np
import torch
from torch import Tensor, nn

from muzero import torch_internals
from muzero.jit import reordering_kernel
from muzero.networks import Network
from muzero.networks.layers import ACTIVATION_MAX, Conv, GlobalPoolingBias

ACTIVATION_SCALE = ACTIVATION_MAX / 255


class Int8Conv(nn.Module):
    """A quantized copy of `conv`, with one weight scale for each output channel.

    Args:
        conv: The float layer.
        max_weight: The integer to which each channel's largest absolute weight is quantized.
        input_scale: The float value of an input of 1.
        has_float_output: Whether the output is float32. Otherwise it is uint8, with `ACTIVATION_SCALE`.
    """

    def __init__(
        self, conv: Conv, max_weight: int, input_scale: float = ACTIVATION_SCALE, has_float_output: bool = False
    ) -> None:
        super().__init__()
        weight_scales = conv.weight.abs().amax((1, 2, 3)).clamp_min(1e-8) / max_weight
        weight = (conv.weight / weight_scales[:, None, None, None]).round().to(torch.int8).contiguous()
        geometry = [1, 1], [weight.shape[-1] // 2] * 2, [1, 1], 1  # stride, padding, dilation, groups
        packed_weight = torch_internals.pack_int8_weights(weight, weight_scales, input_scale, 0, *geometry, None)
        zero_points = torch.zeros(len(weight_scales), dtype=torch.int64)
        self._weight_arguments = input_scale, 0, packed_weight, weight_scales, zero_points
        # The output's scale, zero point and dtype.
        output_format: tuple[object, ...] = (1.0, 0, torch.float32) if has_float_output else (ACTIVATION_SCALE, 0, None)
        self._output_arguments = conv.bias.clone(), *geometry, *output_format
        self._activation_arguments = ("hardtanh", [0.0, ACTIVATION_MAX], "") if has_float_output else ("relu", [], "")

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Convolve `x`, add `addend` and apply the activation. The result overwrites `addend`."""
        if addend is None:
            return torch_internals.convolve_int8(
                x, *self._weight_arguments, *self._output_arguments, *self._activation_arguments
            )
        return torch_internals.convolve_and_add_int8(
            x,
            *self._weight_arguments,
            addend,
            *self._output_arguments,
            ACTIVATION_SCALE,
            0,
            "sum",
            1.0,
            *self._activation_arguments,
        )


@reordering_kernel
def _broadcast_pooled_bias(
    images: np.ndarray, weight: np.ndarray, bias: np.ndarray, sums: np.ndarray, output: np.ndarray
) -> None:
    """Apply `weight` and `bias` to the spatial mean of each image, and write the result to all its points in `output`.

    `images` is uint8 [batch, height, width * channels], and `output` is uint8 [batch, height * width * channels].
    `sums` is scratch space for one row.
    """
    height, row_length, channels = images.shape[1], images.shape[2], len(bias)
    mean_scale = np.float32(channels / (height * row_length))
    for image in range(len(images)):
        for k in range(row_length):
            sums[k] = 0
        for y in range(height):
            row = images[image, y]
            for k in range(row_length):
                sums[k] += np.float32(row[k])
        target = output[image]
        for start in range(channels, row_length, channels):
            column_sums = sums[start:]
            for channel in range(channels):
                sums[channel] += column_sums[channel]
        for channel in range(channels):
            total = np.float32(0)
            for k in range(channels):
                total += weight[channel, k] * sums[k]
            target[channel] = min(max(int(total * mean_scale + bias[channel]), 0), 255)
        words, filled_count = output[image].view(np.uint64), channels // 8
        while filled_count < len(words):  # each pass doubles the filled prefix
            remaining_words = words[filled_count:]
            for k in range(min(filled_count, len(remaining_words))):
                remaining_words[k] = words[k]
            filled_count *= 2


class Int8GlobalPoolingBias(nn.Module):
    """A quantized `GlobalPoolingBias`. It fills every point, since oneDNN's fused addition does not broadcast."""

    def __init__(self, pooling: GlobalPoolingBias) -> None:
        super().__init__()
        self._weight = pooling.linear.weight.clone().numpy()
        self._bias = (pooling.linear.bias / ACTIVATION_SCALE + 0.5).numpy()  # adding 0.5 turns truncation into rounding

    def forward(self, x: Tensor) -> Tensor:
        output = torch.empty_like(x)
        images, output_images = (
            tensor.permute(0, 2, 3, 1).view(len(x), x.shape[2], -1).numpy() for tensor in (x, output)
        )
        sums = np.empty(images.shape[2], np.float32)
        _broadcast_pooled_bias(images, self._weight, self._bias, sums, output_images.reshape(len(x), -1))
        return output


@functools.cache
@torch.no_grad()
def get_max_quantized_weight() -> int:
    """Return 127, or 63 if the largest products overflow: without VNNI, oneDNN adds pairs of them in 16 bits."""
    with torch.random.fork_rng(devices=[]):
        conv = Conv(8, 8, kernel=1)
    conv.weight.fill_(1 / 16)
    max_input = torch.full((1, 8, 2, 2), 255, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
    return 127 if Int8Conv(conv, 127)(max_input).min() >= 127 else 63


class Int8Backend:
    """Replaces every convolution and global pooling bias with its quantized version, whenever weights are loaded."""

    dtype = torch.uint8

    def load_weights(self, frozen: Network, source: Network) -> None:
        frozen.load_state_dict(source.state_dict(), strict=False)
        for name, module in source.named_modules():
            if isinstance(module, Conv):
                input_scale = 1.0 if module.has_binary_input else ACTIVATION_SCALE
                quantized = Int8Conv(module, get_max_quantized_weight(), input_scale, module.has_float_output)
                frozen.set_submodule(name, quantized)
            elif isinstance(module, GlobalPoolingBias):
                frozen.set_submodule(name, Int8GlobalPoolingBias(module))
