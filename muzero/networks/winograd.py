"""A 3x3 convolution fused with an addition and clipping, and its gradients, in under a third of the multiplications.

This is Winograd's F(3x3, 3x3), which tiles 9x9 exactly. Each tile of 3x3 outputs reads 5x5 inputs. A fixed transform
maps those to 25 *terms*, each term is multiplied by its own weight matrix, and a second transform maps the products to
outputs. Tiles are processed in chunks that fit in the cache. In the kernels, images are
[batch, height, width * channels], and terms are [chunk, 25, channels].
"""

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, once_differentiable

from muzero.jit import kernel
from muzero.networks.simd import LANE_COUNT, MATMUL_ROW_COUNT, StridedView, make_matmul_kernel, make_tile_transform

# From evaluating polynomials at 0, 1, -1, 2 and infinity.
_INPUT_TRANSFORM = np.array(
    [[2, -1, -2, 1, 0], [0, 2, 1, -1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]]
)
_WEIGHT_TRANSFORM = np.array([[3, 0, 0], [3, 3, 3], [-1, 1, -1], [1, 2, 4], [0, 0, 6]]) / 6
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 1, 0], [0, 1, -1, 2, 0], [0, 1, 1, 4, 1]])
_BIAS_TERM_INDEX = 6  # this term contributes to all nine outputs with weight 1, so the bias is added to it
_CHUNK_TILE_COUNT = 4 * MATMUL_ROW_COUNT
_MIN_BATCH_SIZE = 16  # amortises the transform of the weights
_MAX_THREAD_COUNT = 2  # these kernels use one thread, and torch's convolution uses all

_WEIGHT_TRANSFORM_2D = torch.tensor(np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM), dtype=torch.float32, device="cpu")
_transform_input = make_tile_transform(_INPUT_TRANSFORM)
_accumulate_input_gradient = make_tile_transform(_INPUT_TRANSFORM.T, accumulate=True)
_transform_output = make_tile_transform(_OUTPUT_TRANSFORM)
_transform_output_gradient = make_tile_transform(_OUTPUT_TRANSFORM.T)
_multiply_block = make_matmul_kernel()
_accumulate_block_product = make_matmul_kernel(accumulate=True)


def supports_input(x: Tensor, weight: Tensor) -> bool:
    """Return whether `convolve` accepts `x` and `weight`, and is faster for them than torch's convolution."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    out_channels, in_channels, kernel_size, _ = weight.shape
    if kernel_size != 3 or x.shape[1] != in_channels or in_channels % LANE_COUNT or out_channels % LANE_COUNT:
        return False
    return len(x) >= _MIN_BATCH_SIZE and min(x.shape[2:]) >= 5 and torch.get_num_threads() <= _MAX_THREAD_COUNT


def convolve(x: Tensor, weight: Tensor, bias: Tensor, addend: Tensor | None, max_activation: float) -> Tensor:
    """Return the convolution of `x`, padded to keep its size, plus `bias` and `addend`, clipped to a range from 0.

    Args:
        x: float32 [batch, in_channels, height, width], on the CPU.
        weight: [out_channels, in_channels, 3, 3]. Both channel counts are multiples of `LANE_COUNT`.
        bias: [out_channels].
        addend: None, or a tensor with the shape of the result, or [batch, out_channels, 1, 1].
        max_activation: The upper bound of the result.
    """
    if addend is not None and addend.shape[2:] == (1, 1):
        bias = bias + addend.flatten(1)
        addend = None
    if addend is not None:
        addend = addend.float().expand(len(x), len(weight), *x.shape[2:])
    return _Convolution.apply(x, weight, bias.expand(len(x), len(weight)), addend, max_activation)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: BackwardCFunction, x: Tensor, weight: Tensor, bias: Tensor, addend: Tensor | None, max_activation: float
    ) -> Tensor:
        batch_size, in_channels, height, width = x.shape
        out_channels = len(weight)
        y = torch.empty(batch_size, height, width, out_channels).permute(0, 3, 1, 2)
        _compute_forward(
            _to_image_array(x),
            _transform_weights(weight.transpose(0, 1)),
            bias.detach().contiguous().numpy(),
            _to_image_array(y[:0] if addend is None else addend),
            _to_image_array(y),
            np.float32(max_activation),
            *_allocate_scratch(x, in_channels),
            *_allocate_scratch(x, out_channels),
        )
        ctx.save_for_backward(x, weight, y)
        ctx.max_activation = max_activation  # type: ignore[attr-defined]
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = list(ctx.saved_tensors)
        out_channels, in_channels, _, _ = weight.shape
        needs_grad_x, _, _, needs_grad_addend, _ = list(ctx.needs_input_grad)
        grad_x = torch.empty_like(x if needs_grad_x else x[:0], memory_format=torch.channels_last)
        grad_addend = torch.empty_like(y if needs_grad_addend else y[:0], memory_format=torch.channels_last)
        grad_terms = torch.zeros(25, out_channels, in_channels)
        grad_bias = torch.zeros(len(x), out_channels)
        _compute_backward(
            _to_image_array(x),
            _transform_weights(weight),
            _to_image_array(y),
            _to_image_array(gradient),
            np.float32(ctx.max_activation),  # type: ignore[attr-defined]
            _to_image_array(grad_x),
            grad_terms.numpy(),
            grad_bias.numpy(),
            _to_image_array(grad_addend),
            *_allocate_scratch(x, in_channels),
            *_allocate_scratch(x, out_channels),
            _allocate_scratch(x, in_channels)[0],
        )
        grad_weight = _WEIGHT_TRANSFORM_2D.T @ grad_terms.flatten(1)
        grad_weight = grad_weight.view(3, 3, out_channels, in_channels).permute(2, 3, 0, 1)
        return (
            grad_x if needs_grad_x else None,
            grad_weight,
            grad_bias,
            grad_addend if needs_grad_addend else None,
            None,
        )


def _to_image_array(x: Tensor) -> np.ndarray:
    """Return `x` as [batch, height, width * channels]. The array shares the memory of a channels-last tensor."""
    return x.detach().permute(0, 2, 3, 1).contiguous().flatten(2).numpy()


def _transform_weights(weight: Tensor) -> np.ndarray:
    """Transform `weight`, [a, b, 3, 3], to one matrix for each term, [25, a, b]."""
    terms = _WEIGHT_TRANSFORM_2D @ weight.detach().permute(2, 3, 0, 1).reshape(9, -1)
    return terms.view(25, *weight.shape[:2]).numpy()


def _allocate_scratch(x: Tensor, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return buffers for one zero-padded image of whole tiles, and for a chunk's terms. torch aligns their memory."""
    height, width = (-(-size // 3) * 3 + 2 for size in x.shape[2:])
    return torch.zeros(height, width * channels).numpy(), torch.empty(_CHUNK_TILE_COUNT, 25, channels).numpy()


@kernel
def _count_tiles(padded: np.ndarray, channels: int) -> tuple[int, int]:
    """Return the number of tiles in one row of the `padded` image, and in the whole image."""
    tiles_per_row = padded.shape[1] // channels // 3
    return tiles_per_row, tiles_per_row * (len(padded) // 3)


@kernel
def _get_tile_view(padded: np.ndarray, channels: int, row: int, column: int, lane: int) -> StridedView:
    return padded, 3 * (row * padded.shape[1] + column * channels) + lane, padded.shape[1], channels


@kernel
def _get_terms_view(terms: np.ndarray, tile: int, lane: int) -> StridedView:
    channels = terms.shape[2]
    return terms, tile * 25 * channels + lane, 5 * channels, channels


@kernel
def _read_tiles(x: np.ndarray, first_tile: int, tile_count: int, padded: np.ndarray, terms: np.ndarray) -> None:
    """Transform `tile_count` input tiles of `x` into `terms`. `padded` holds the current image between calls."""
    channels = terms.shape[2]
    tiles_per_row, tiles_per_image = _count_tiles(padded, channels)
    for tile in range(tile_count):
        image, index_in_image = divmod(first_tile + tile, tiles_per_image)
        if index_in_image == 0:
            for line in range(x.shape[1]):
                source, target = x[image, line], padded[line + 1, channels:]
                for k in range(len(source)):
                    target[k] = source[k]
        row, column = divmod(index_in_image, tiles_per_row)
        for lane in range(0, channels, LANE_COUNT):
            _transform_input(_get_tile_view(padded, channels, row, column, lane), _get_terms_view(terms, tile, lane))


@kernel
def _multiply_terms(terms: np.ndarray, weights: np.ndarray, tile_count: int, products: np.ndarray) -> None:
    _, in_channels, out_channels = weights.shape
    for term in range(25):
        for tile in range(0, tile_count, MATMUL_ROW_COUNT):
            left = terms, (tile * 25 + term) * in_channels, 25 * in_channels, 1
            for lane in range(0, out_channels, LANE_COUNT):
                right = weights, term * in_channels * out_channels + lane, out_channels, 0
                target = products, (tile * 25 + term) * out_channels + lane, 25 * out_channels, 0
                _multiply_block(left, right, target, in_channels)


@kernel
def _compute_forward(
    x: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    addend: np.ndarray,
    y: np.ndarray,
    max_activation: float,
    x_padded: np.ndarray,
    x_terms: np.ndarray,
    y_padded: np.ndarray,
    y_terms: np.ndarray,
) -> None:
    """Fill `y`. `addend` is empty if there is none, and the last four arguments are scratch buffers."""
    out_channels, zero = y_terms.shape[2], np.float32(0)
    tiles_per_row, tiles_per_image = _count_tiles(y_padded, out_channels)
    for first_tile in range(0, len(x) * tiles_per_image, _CHUNK_TILE_COUNT):
        tile_count = min(_CHUNK_TILE_COUNT, len(x) * tiles_per_image - first_tile)
        _read_tiles(x, first_tile, tile_count, x_padded, x_terms)
        _multiply_terms(x_terms, weights, tile_count, y_terms)
        for tile in range(tile_count):
            image, index_in_image = divmod(first_tile + tile, tiles_per_image)
            for k in range(out_channels):
                y_terms[tile, _BIAS_TERM_INDEX, k] += bias[image, k]
            row, column = divmod(index_in_image, tiles_per_row)
            for lane in range(0, out_channels, LANE_COUNT):
                _transform_output(
                    _get_terms_view(y_terms, tile, lane), _get_tile_view(y_padded, out_channels, row, column, lane)
                )
            if index_in_image == tiles_per_image - 1:
                for line in range(y.shape[1]):
                    source, target = y_padded[line], y[image, line]
                    if len(addend) > 0:
                        for k in range(len(target)):
                            source[k] += addend[image, line, k]
                    for k in range(len(target)):  # these comparisons propagate a NaN
                        value = source[k]
                        target[k] = zero if value < zero else max_activation if value > max_activation else value


@kernel
def _compute_backward(
    x: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    grad_y: np.ndarray,
    max_activation: float,
    grad_x: np.ndarray,
    grad_weights: np.ndarray,
    grad_bias: np.ndarray,
    grad_addend: np.ndarray,
    x_padded: np.ndarray,
    x_terms: np.ndarray,
    y_padded: np.ndarray,
    y_terms: np.ndarray,
    grad_x_padded: np.ndarray,
) -> None:
    """Apply the transpose of `_compute_forward` to `grad_y`. An empty `grad_x` or `grad_addend` is not computed."""
    _, out_channels, in_channels = weights.shape
    tiles_per_row, tiles_per_image = _count_tiles(y_padded, out_channels)
    for first_tile in range(0, len(x) * tiles_per_image, _CHUNK_TILE_COUNT):
        tile_count = min(_CHUNK_TILE_COUNT, len(x) * tiles_per_image - first_tile)
        for tile in range(tile_count):
            image, index_in_image = divmod(first_tile + tile, tiles_per_image)
            if index_in_image == 0:
                for line in range(y.shape[1]):
                    output, source, target = y[image, line], grad_y[image, line], y_padded[line]
                    for k in range(len(source)):
                        target[k] = source[k] * np.float32((output[k] > 0) & (output[k] < max_activation))
                    if len(grad_addend) > 0:
                        for k in range(len(source)):
                            grad_addend[image, line, k] = target[k]
            row, column = divmod(index_in_image, tiles_per_row)
            for lane in range(0, out_channels, LANE_COUNT):
                _transform_output_gradient(
                    _get_tile_view(y_padded, out_channels, row, column, lane), _get_terms_view(y_terms, tile, lane)
                )
            for k in range(out_channels):
                grad_bias[image, k] += y_terms[tile, _BIAS_TERM_INDEX, k]

        _read_tiles(x, first_tile, tile_count, x_padded, x_terms)
        for term in range(25):
            for out_channel in range(0, out_channels, MATMUL_ROW_COUNT):
                left = y_terms, term * out_channels + out_channel, 1, 25 * out_channels
                for lane in range(0, in_channels, LANE_COUNT):
                    right = x_terms, term * in_channels + lane, 25 * in_channels, 0
                    total = grad_weights, (term * out_channels + out_channel) * in_channels + lane, in_channels, 0
                    _accumulate_block_product(left, right, total, tile_count)
        if len(grad_x):
            _multiply_terms(y_terms, weights, tile_count, x_terms)
            _accumulate_tiles(x_terms, first_tile, tile_count, grad_x_padded, grad_x)


@kernel
def _accumulate_tiles(terms: np.ndarray, first_tile: int, tile_count: int, padded: np.ndarray, x: np.ndarray) -> None:
    """Apply the transpose of `_read_tiles`, from `terms` to `x`. What accumulates in the padding is never read."""
    channels = terms.shape[2]
    tiles_per_row, tiles_per_image = _count_tiles(padded, channels)
    for tile in range(tile_count):
        image, index_in_image = divmod(first_tile + tile, tiles_per_image)
        row, column = divmod(index_in_image, tiles_per_row)
        for lane in range(0, channels, LANE_COUNT):
            _accumulate_input_gradient(
                _get_terms_view(terms, tile, lane), _get_tile_view(padded, channels, row, column, lane)
            )
        if index_in_image == tiles_per_image - 1:
            for line in range(x.shape[1]):
                source, target = padded[line + 1, channels:], x[image, line]
                for k in range(len(target)):
                    target[k], source[k] = source[k], 0
