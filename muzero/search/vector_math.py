"""Arithmetic over float32 vectors with one entry for each action, written so that it compiles to SIMD instructions.

numba calls the C library's exp on one scalar at a time, and does not vectorise a maximum of floats.
"""

import numpy as np

from muzero.jit import kernel, reordering_kernel

_float32 = np.float32
_TAYLOR_COEFFICIENTS = tuple(_float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@kernel
def _compute_exp(x: np.float32) -> np.float32:
    """Return exp(x) to float32 precision for x in [-87, 0]: 2^exponent, from its bits, times a Taylor series."""
    exponent = np.rint(x * _float32(1.442695))
    # ln 2 is split into two parts, so that the first product is exact.
    remainder = x - exponent * _float32(0.693359375) + exponent * _float32(2.1219444e-4)
    series = _float32(0)
    for coefficient in _TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@kernel
def _to_ordered_int(x: np.float32) -> np.int32:
    """Map a float to an integer with the same sort order. On bit patterns, this function is its own inverse."""
    bits = _float32(x).view(np.int32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@reordering_kernel
def compute_sum(values: np.ndarray) -> np.float32:
    """Return the sum of `values`, added in any order."""
    result = _float32(0)
    for action in range(len(values)):
        result += values[action]
    return result


@kernel
def find_masked_argmax(scores: np.ndarray, mask: np.ndarray) -> int:
    """Return the first index of the maximum of `scores` where `mask` is positive, or -1 if it is positive nowhere."""
    min_int = max_key = np.int32(-(2**31))
    for action in range(len(scores)):
        sort_key = _to_ordered_int(scores[action])
        max_key = max(max_key, sort_key if mask[action] > 0 else min_int)
    first_index = sentinel = np.int32(len(scores))
    for action in range(len(scores)):
        is_maximum = (_to_ordered_int(scores[action]) == max_key) & (mask[action] > 0)
        first_index = min(first_index, np.int32(action) if is_maximum else sentinel)
    return -1 if first_index == sentinel else int(first_index)


@kernel
def apply_softmax(values: np.ndarray) -> None:
    """Replace the logits in `values` by their softmax. Only -inf becomes 0: a legal action keeps a positive prior."""
    max_key = np.int32(-(2**31))
    for action in range(len(values)):
        max_key = max(max_key, _to_ordered_int(values[action]))
    max_logit = np.int32(_to_ordered_int(np.int32(max_key).view(np.float32))).view(np.float32)
    for action in range(len(values)):
        # The lower bound avoids denormal priors, which are slow on some processors.
        weight = _compute_exp(max(_float32(-70), values[action] - max_logit))
        values[action] = weight if values[action] > _float32(-np.inf) else _float32(0)
    scale = _float32(1) / max(compute_sum(values), _float32(1))
    for action in range(len(values)):
        values[action] *= scale
