"""Layers and residual blocks, on tensors of shape [batch, channels, height, width] in channels-last memory format.

No layer uses batch statistics, so training and inference compute the same function at every depth and on every rank.
Every activation is ReLU6, clipped to [0, ACTIVATION_MAX]: hidden states stay bounded, and int8 needs no calibration.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh, linear

from muzero.networks import winograd

ACTIVATION_MAX = 6.0


def compute_spatial_mean(features: Tensor) -> Tensor:
    """Average `features`, [batch, points, channels], over points. Unlike `mean`, it needs no full-sized gradient."""
    return features.sum(1) / features.shape[1]


class Conv(nn.Module):
    """A convolution, an optional addition, and ReLU6. With a `kernel` size of 1, it also takes [..., channels].

    The weights have He initialisation, multiplied by `gain`.
    """

    has_binary_input = False  # for int8: its input is an observation of 0s and 1s, and not an activation
    has_float_output = False  # for int8: a float layer reads its output
    inheritable_input_count = 0  # it can load the weights of a layer that has only this many leading input channels

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 3, gain: float = 1.0, stride: int = 1
    ) -> None:
        super().__init__()
        self.stride = stride
        std = gain * (2 / (in_channels * kernel**2)) ** 0.5
        self.weight = nn.Parameter(std * torch.randn(out_channels, in_channels, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Convolve `x`, add `addend`, which must broadcast to the output's shape, and apply the activation."""
        if x.ndim < 4:
            y = linear(x, self.weight.flatten(1), self.bias)
        elif self.stride == 1 and winograd.supports_input(x, self.weight):
            return winograd.convolve(x, self.weight, self.bias, addend, ACTIVATION_MAX)
        else:
            y = torch.conv2d(x, self.weight, self.bias, self.stride, self.weight.shape[-1] // 2)
        if addend is not None:
            y += addend
        return hardtanh(y, 0, ACTIVATION_MAX, inplace=not y.requires_grad)


class Linear(Conv):
    """A dense layer with an optional addition, and no activation."""

    def __init__(self, in_features: int, out_features: int, gain: float = 1.0) -> None:
        super().__init__(in_features, out_features, kernel=1, gain=gain / 2**0.5)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        y = linear(x, self.weight.flatten(1), self.bias)
        return y if addend is None else y.add_(addend)


class LatentNormRescale(nn.Module):
    """Rescales each hidden state to the norm of the previous one. Otherwise norms grow with every dynamics step."""

    def __init__(self) -> None:
        super().__init__()
        self.exponent = nn.Parameter(torch.ones(()), requires_grad=False)  # 0 in networks trained without rescaling

    def forward(self, hidden_state: Tensor, previous_state: Tensor) -> Tensor:
        axes = tuple(range(1, hidden_state.ndim))
        norm, previous_norm = (
            torch.linalg.vector_norm(x, dim=axes, keepdim=True).float().clamp_min(1e-3)
            for x in (hidden_state, previous_state)
        )
        return hidden_state * ((previous_norm / norm) ** self.exponent).to(hidden_state.dtype)


class GlobalPoolingBias(nn.Module):
    """Computes a bias for each channel by global average pooling, which gives every point a global receptive field."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, channels)
        nn.init.ones_(self.linear.bias)  # inside the activation's range; `ResidualBlock` subtracts the 1 again

    def forward(self, x: Tensor) -> Tensor:
        pooled = compute_spatial_mean(x.permute(0, 2, 3, 1).flatten(1, 2))
        return hardtanh(self.linear(pooled), 0, ACTIVATION_MAX)[:, :, None, None]


class ResidualBlock(nn.Module):
    """Two convolutions and a skip connection, initialised to the identity, with an optional global pooling bias."""

    def __init__(self, channels: int, has_pooling: bool = False, kernel: int = 3) -> None:
        super().__init__()
        self.pool = GlobalPoolingBias(channels) if has_pooling else None
        self.first = Conv(channels, channels, kernel)
        self.second = Conv(channels, channels, kernel, gain=0)
        if has_pooling:
            nn.init.constant_(self.first.bias, -1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x, self.pool(x) if self.pool else None), x)


class ResidualTower(nn.Sequential):
    """A convolution, to which `gain` and `stride` apply, followed by `block_count` residual blocks.

    With a `kernel` size above 1, the last block and every second block before it have a global pooling bias.
    """

    def __init__(
        self, in_channels: int, channels: int, block_count: int, gain: float = 1.0, kernel: int = 3, stride: int = 1
    ) -> None:
        pooling_flags = [kernel > 1 and (block_count - index) % 2 == 1 for index in range(block_count)]
        first = Conv(in_channels, channels, kernel, gain, stride)
        super().__init__(first, *(ResidualBlock(channels, has_pooling, kernel) for has_pooling in pooling_flags))

    @property
    def first(self) -> Conv:
        """The input convolution."""
        return cast(Conv, self[0])

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Apply all layers to `x`. `addend` is added in the input convolution, before its activation."""
        first, *blocks = self
        x = first(x, addend)
        for block in blocks:
            x = block(x)
        return x
