"""Operations on sets of points, held as boolean masks whose last two axes are rows and columns."""

from collections.abc import Iterator

import numpy as np


def find_adjacent_points(mask: np.ndarray) -> np.ndarray:
    """Return the mask of points that have an orthogonal neighbour in `mask`."""
    padded = np.pad(mask, [(0, 0)] * (mask.ndim - 2) + [(1, 1)] * 2)
    return padded[..., :-2, 1:-1] | padded[..., 2:, 1:-1] | padded[..., 1:-1, :-2] | padded[..., 1:-1, 2:]


def flood_fill(seeds: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the mask of points in `region` that are connected within it to a point of `seeds`."""
    filled = seeds & region
    while True:
        expanded = filled | (find_adjacent_points(filled) & region)
        if not (expanded != filled).any():
            return filled
        filled = expanded


def find_connected_components(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask for each connected component of `mask`, bool [size, size]."""
    while mask.any():
        component = flood_fill(np.arange(mask.size).reshape(mask.shape) == mask.argmax(), mask)
        mask = mask & ~component
        yield component
