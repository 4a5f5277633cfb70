"""Counter-based RNG: a sample is a pure function of a key and a counter.

Keys are derived along the path seed -> rank -> game -> move. No stream has state to save, and a game's samples do not
depend on which other games are in its batch.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from muzero.jit import kernel

# The stream identifiers: the first counter that is folded into a run's seed.
SELFPLAY, REPLAY, EVALUATION, REANALYSE, SCORING, PROBING, LEARNING, GATE, RECORDS = range(9)


@kernel
def fold_in(key: np.uint64, counter: int) -> np.uint64:
    """Return a new key: output `counter` of the SplitMix64 stream that starts at `key`."""
    x = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def sample_uniform(key: np.uint64, counter: int) -> float:
    """Return sample `counter` of the stream `key`, uniform on the open interval (0, 1)."""
    return (float(fold_in(key, counter) >> np.uint64(12)) + 0.5) / 2.0**52


@kernel
def sample_gamma(key: np.uint64, shape: float) -> float:
    """Sample Gamma(`shape`, 1), by Marsaglia and Tsang's method for `shape` + 1, multiplied by U^(1 / `shape`)."""
    d = shape + 2 / 3
    counter = 1
    while True:
        radius = math.sqrt(-2 * math.log(sample_uniform(key, counter)))
        normal = radius * math.cos(2 * math.pi * sample_uniform(key, counter + 1))
        v = (1 + normal / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(sample_uniform(key, counter + 2)) < normal**2 / 2 + d * (1 - v + math.log(v)):
            return d * v * sample_uniform(key, 0) ** (1 / shape)
        counter += 3


@kernel
def _fold_in_batch(keys: np.ndarray, counters: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = fold_in(keys[i], counters[i])


@kernel
def _sum_weights(weights: np.ndarray) -> int:
    total = 0
    for index in range(len(weights)):
        total += weights[index]
    return total


@kernel
def _sample_categorical_batch(keys: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        row = weights[i]
        remaining_weight = int(sample_uniform(keys[i], 0) * _sum_weights(row))
        column = 0
        while column + 32 < len(row):  # skip whole blocks of 32 columns first
            block_weight = _sum_weights(row[column : column + 32])
            if remaining_weight < block_weight:
                break
            remaining_weight -= block_weight
            column += 32
        while column < len(row) - 1 and remaining_weight >= row[column]:
            remaining_weight -= row[column]
            column += 1
        out[i] = column


def derive_keys(key: ArrayLike, *path: ArrayLike) -> np.ndarray:
    """Fold each counter of `path` into `key` in turn, and return the keys, uint64 [n]. The arguments broadcast."""
    keys = np.array(key, np.uint64, ndmin=1)
    for step in path:
        parent_keys, counters = (np.array(operand, np.uint64) for operand in np.broadcast_arrays(keys, step))
        keys = np.empty_like(parent_keys)
        _fold_in_batch(parent_keys, counters, keys)
    return keys


def sample_uniform_batch(key: ArrayLike, *path: ArrayLike) -> np.ndarray:
    """Return one uniform sample from [0, 1) for each key of `derive_keys(key, *path)`."""
    return (derive_keys(key, *path) >> np.uint64(11)) / 2.0**53


def sample_categorical(keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sample a column index for each row of `weights`, with probability proportional to its entries.

    `weights` is an integer or boolean array [rows, columns], and `keys` is uint64 [rows].
    """
    out = np.empty(len(keys), np.int64)
    _sample_categorical_batch(keys, weights, out)
    return out
