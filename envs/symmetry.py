"""The 8 rotations and reflections of a square board."""

from functools import cache

import numpy as np


@cache
def get_symmetry_table(size: int) -> np.ndarray:
    """Return the action permutations of a board of side `size`, as int64 [8, size * size + 1].

    Under symmetry s, action a corresponds to the original action `table[s, a]`. Row 0 is the identity, and the pass
    maps to itself. The table is cached, so callers must not modify it.
    """
    grid = np.arange(size * size).reshape(size, size)
    boards = [np.rot90(reflection, quarter_turns) for reflection in (grid, grid.T) for quarter_turns in range(4)]
    return np.array([[*board.ravel(), size * size] for board in boards], np.int64)


def apply_symmetries(observation: np.ndarray, rng_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transform each board of `observation`, [batch, size, size, planes], by the symmetry that its key selects.

    Return the transformed boards, and each one's row of `get_symmetry_table`.
    """
    batch_size, size, _, plane_count = observation.shape
    permutations = get_symmetry_table(size)[rng_keys % np.uint64(8)]
    point_indices = permutations[:, :-1] + size * size * np.arange(batch_size)[:, None]
    return observation.reshape(-1, plane_count).take(point_indices, axis=0).reshape(observation.shape), permutations
