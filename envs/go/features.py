"""The network's input planes, which are binary and from the perspective of the player to move.

Each value of `env.features` has these planes, by index:

tactical: 0-3 the player's stones whose chain has 1, 2, 3 or more liberties; 4-7 the opponent's;
    8 the player's stones; 9 the opponent's; 10 empty but illegal; 11 the last move; 12 the one before;
    13 the last move was a pass; 14 Black is to move; 15 ones.
reading: the tactical planes; 16 stones that die in a ladder; 17 moves that capture the opponent's stones in a ladder;
    18 the player's pass-alive stones, which can never be captured, with their eyes; 19 the opponent's;
    20-21 a stone of the player here would have under 2 liberties, or 2; 22-23 the same for the opponent.
komi: the reading planes; 24-30 the bits of twice the komi, at every point; 31 the player to move gives the komi.
history: 0-7 the player's stones now and before each of the last 7 moves; 8-15 the opponent's;
    16 Black is to move; 17 the last move was a pass.
"""

import numpy as np

from muzero.envs.go.rules import BLACK, FIRST_POINT, WHITE
from muzero.jit import StructuredRecord, kernel

PLANE_COUNTS = {"tactical": 16, "history": 18, "reading": 24, "komi": 32}
MAX_INPUT_KOMI = 63.5  # the largest komi that the 7 bit planes can encode

# The planes of a point are written 8 at a time, as 64-bit words. _ONE_IN_BYTE[k] has a 1 in its k-th byte.
_ONE_IN_BYTE = np.eye(8, dtype=np.uint8).view(np.uint64).ravel()


def _build_tactical_words() -> np.ndarray:
    """Return a lookup table of a point's two tactical words.

    Its indices are [player to move, whether the last move was a pass, 2 * point type + legal]. The point type is the
    high 4 bits of the point code.
    """
    planes = np.zeros((3, 2, 9, 2, 16), np.uint8)
    for player in (BLACK, WHITE):
        for side, colour in enumerate((player, BLACK + WHITE - player)):
            for liberties in range(1, 5):
                planes[player, :, 4 * (colour - 1) + liberties, :, [4 * side + liberties - 1, 8 + side]] = 1
    planes[:, :, 0, 0, 10] = 1  # empty but illegal
    planes[:, 1, ..., 13] = 1  # the last move was a pass
    planes[BLACK, ..., 14] = 1
    planes[..., 15] = 1
    return planes.reshape(3, 2, 18, 16).view(np.uint64)


_TACTICAL_WORDS = _build_tactical_words()


@kernel
def write_tactical_planes(state: StructuredRecord, history: np.ndarray, words: np.ndarray) -> None:
    """Write planes 0-15 to the first two columns of `words`, uint64 [points, planes / 8]."""
    size, point_codes, legal = state.size, state.point_code[FIRST_POINT:], state.legal
    table = _TACTICAL_WORDS[state.to_play, min(state.passes, 1)]
    for action in range(len(words)):
        table_index = np.uint64(point_codes[action] >> 4 << 1 | legal[action])
        words[action, 0], words[action, 1] = table[table_index, 0], table[table_index, 1]
    for age in range(min(2, state.moves)):
        action = history[state.moves - age].action
        if action < size * size:
            words[action, 1] |= _ONE_IN_BYTE[3 + age]


@kernel
def write_komi_planes(state: StructuredRecord, komi: float, words: np.ndarray) -> None:
    """Write planes 24-31 to the last column of `words`, uint64 [points, 4]."""
    half_points = int(2 * min(abs(komi), MAX_INPUT_KOMI) + 0.5)
    gives_komi = (komi > 0) == (state.to_play == BLACK)
    bits = half_points + 128 * gives_komi
    word = np.uint64(0)
    for bit_index in range(8):
        word |= _ONE_IN_BYTE[bit_index] * np.uint64(bits >> bit_index & 1)
    for action in range(len(words)):
        words[action, 3] = word


@kernel
def write_history_planes(state: StructuredRecord, planes: np.ndarray) -> None:
    """Write the history planes to `planes`, uint8 [points, 18]."""
    is_black = state.to_play == BLACK
    player_history = state.black_history if is_black else state.white_history
    opponent_history = state.white_history if is_black else state.black_history
    for action in range(state.size**2):
        point = FIRST_POINT + action
        for age in range(8):
            planes[action, age] = player_history[point] >> age & 1
            planes[action, 8 + age] = opponent_history[point] >> age & 1
        planes[action, 16] = is_black
        planes[action, 17] = state.passes > 0
