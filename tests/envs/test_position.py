"""`Position`, and the operations on masks of points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from muzero.envs.go import BLACK, WHITE
from muzero.envs.go.position import IllegalMoveError, Position
from muzero.envs.go.regions import find_connected_components
from muzero.errors import UserError


@pytest.mark.parametrize(
    ("moves", "reason"),
    [
        ("C3 C3", "the point is taken"),
        ("A2 E5 B1 A1", "it is suicide"),
        ("B1 A2 C2 B2 D1 E5 A1 C1 B1", "it repeats an earlier position"),
    ],
)
def test_an_illegal_move_error_has_the_move_number_and_reason(moves, reason):
    with pytest.raises(IllegalMoveError) as error_info:
        Position(5).play(*moves.split())
    assert (error_info.value.move_number, error_info.value.reason) == (len(moves.split()), reason)


def test_undo_restores_captured_stones_and_the_turn():
    before = Position(5).play("A2", "A1").with_turn(WHITE).play("E5")
    after = before.play("B1")
    assert (after.board[4, 0], after.undo().board[4, 0], before.undo().to_play) == (0, WHITE, WHITE)
    assert after.undo().moves == before.moves


def test_setup_stones_need_liberties():
    with pytest.raises(UserError, match="no liberty"):
        Position(2, setup=((BLACK, 0), (WHITE, 1), (WHITE, 2)))


@pytest.mark.parametrize(
    ("played", "variation", "expected_length"),
    [([], [0, 1, 0, 2], 2), ([], [9, 9, 4], 2), ([9], [9, 4], 1), ([4], [0, 9, 9, 1], 3), ([9, 9], [0, 9, 1], 3)],
)
def test_a_variation_is_truncated_at_an_illegal_move_or_two_passes(played, variation, expected_length):
    assert Position(3).play(*played).truncate_variation(variation) == variation[:expected_length]


@given(st.lists(st.booleans(), min_size=25, max_size=25))
def test_connected_components_match_scipy(points):
    points = np.reshape(points, (5, 5))
    labels = sum(
        (label * component for label, component in enumerate(find_connected_components(points), 1)),
        np.zeros((5, 5), int),
    )
    np.testing.assert_equal(labels, ndimage.label(points)[0])
