"""Placement of handicap stones."""

import numpy as np

from muzero.errors import UserError


def get_max_fixed_handicap(size: int) -> int:
    """Return the largest handicap for which GTP defines a placement on a board of side `size`, or 0."""
    if size < 7:
        return 0
    return 9 if size % 2 and size > 7 else 4


def get_fixed_points(size: int, stone_count: int) -> list[int]:
    """Return the actions of GTP's fixed placement of `stone_count` handicap stones."""
    if not 2 <= stone_count <= get_max_fixed_handicap(size):
        raise UserError(f"a {size}x{size} board has no fixed handicap of {stone_count}.")
    near = 3 if size >= 13 else 2
    middle = size // 2
    far = size - 1 - near
    corners = [(far, near), (near, far), (near, near), (far, far)]
    sides = [(middle, near), (middle, far), (far, middle), (near, middle)]
    centre = [(middle, middle)] if stone_count > 4 and stone_count % 2 else []
    return [row * size + column for row, column in (corners + sides)[: stone_count - len(centre)] + centre]


def choose_free_points(size: int, stone_count: int) -> list[int]:
    """Return the actions of a free placement of `stone_count` handicap stones.

    The fixed points come first. Each further stone goes on the point farthest from the edge and the other stones.
    """
    if not 2 <= stone_count < size**2:
        raise UserError(f"a {size}x{size} board takes a handicap from 2 to {size**2 - 1}.")
    max_fixed_count = get_max_fixed_handicap(size)
    stones = get_fixed_points(size, min(stone_count, max_fixed_count)) if max_fixed_count else []
    points = np.indices((size, size)).reshape(2, -1).T
    edge_distances = 1 + np.minimum(points, size - 1 - points).min(1)
    while len(stones) < stone_count:
        stone_distances = np.linalg.norm(points[:, None] - points[stones], axis=2).min(1, initial=size)
        stones.append(int(np.minimum(edge_distances, stone_distances).argmax()))
    return stones
