"""AlphaGo's rollout policy: a softmax that is linear in local pattern features.

A move's logit is the sum of one weight from each of five tables, which are indexed by:

1. its 3x3 neighbourhood, with liberty counts;
2. a hash of the 12-point diamond around the last move, and of the move's location in that diamond;
3. its distance from the last move;
4. its distance from the move before that;
5. whether it escapes from an atari or captures the last move's chain.
"""

from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.baselines.playouts import compute_outcome
from muzero.envs.go import Go, rules
from muzero.envs.go.playouts import MAX_MOVES_PER_POINT, find_liberties, is_eye
from muzero.envs.go.rules import FIRST_POINT
from muzero.jit import StructuredRecord, kernel

# The tables are consecutive slices of one weight vector.
_PATTERN_TABLE_SIZE = 2**20
_RESPONSE_TABLE_SIZE = 2**19
_DISTANCE_TABLE_SIZE = 64
_LAST_MOVE_OFFSET = _PATTERN_TABLE_SIZE + _RESPONSE_TABLE_SIZE
_SECOND_LAST_MOVE_OFFSET = _LAST_MOVE_OFFSET + _DISTANCE_TABLE_SIZE
_ATARI_OFFSET = _SECOND_LAST_MOVE_OFFSET + _DISTANCE_TABLE_SIZE
WEIGHT_COUNT = _ATARI_OFFSET + 4
TABLE_COUNT = 5

# Patterns are read from a padded copy of the board. A cell's code is 0 if it is empty, 1 if it is off the board, 2-4
# for an own chain with 1, 2 or more liberties, and 5-7 for an opponent's chain.
_CELL_COUNT = 512
_OFF_BOARD = 1
# Indexed by the player to move, and by the upper four bits of the point's `point_code`.
_CELL_CODES = np.array([[0] * 9, [0, 2, 3, 4, 4, 5, 6, 7, 7], [0, 5, 6, 7, 7, 2, 3, 4, 4]], np.uint8)
_CELL_COLOURS = np.array([0, 1, 2, 2, 2, 3, 3, 3], np.uint8)  # a cell's code without the liberty count
_PASS_COORDINATE = -100  # the row and the column of a pass


class _PositionContext(NamedTuple):
    """The features that all moves in a position share."""

    last_move: tuple[int, int]  # row and column
    second_last_move: tuple[int, int]
    diamond_pattern: np.uint64  # around the last move
    atari_escapes: tuple[int, int]  # the liberties of own chains that the last move put in atari, as actions or -1
    capture_action: int  # the action that captures the last move's chain, or -1


@kernel
def _get_move_coordinates(state: StructuredRecord, history: np.ndarray, age: int) -> tuple[int, int]:
    """Return the row and column of the move that was played `age` moves before the last one."""
    action = int(history[max(0, state.moves - age)].action)
    return divmod(action, int(state.size)) if 0 <= action < state.size**2 else (_PASS_COORDINATE, _PASS_COORDINATE)


@kernel
def _compute_context(state: StructuredRecord, history: np.ndarray, cells: np.ndarray) -> _PositionContext:
    """Return the position's context, and write its cell codes to `cells`, whose margin of two is `_OFF_BOARD`."""
    size = np.int64(state.size)
    cell_codes = _CELL_CODES[state.to_play]
    stride = size + 2
    for row in range(size):
        point_codes = state.point_code[FIRST_POINT + row * size :]
        row_cells = cells[(row + 2) * stride + 2 :]
        for column in range(size):
            row_cells[column] = cell_codes[np.uint64(point_codes[column] >> 4)]
    last_move = _get_move_coordinates(state, history, 0)
    diamond_pattern = 0
    first_escape, second_escape = -1, -1
    capture_action = -1
    if last_move[0] != _PASS_COORDINATE:
        centre_cell = (last_move[0] + 2) * stride + last_move[1] + 2
        point = FIRST_POINT + last_move[0] * size + last_move[1]
        diamond_pattern = int(cells[centre_cell])
        for row_offset in range(-2, 3):
            for column_offset in range(abs(row_offset) - 2, 3 - abs(row_offset)):
                cell_colour = _CELL_COLOURS[cells[centre_cell + row_offset * stride + column_offset]]
                diamond_pattern = 4 * diamond_pattern + cell_colour
        for chain in rules.get_adjacent_chains(state, point, np.int64(state.to_play)):
            if chain and state.liberties[chain] == 1:
                first_escape, second_escape = find_liberties(state, chain)[0], first_escape
        if state.liberties[state.head[point]] == 1:
            capture_action = find_liberties(state, np.int64(state.head[point]))[0]
    second_last_move = _get_move_coordinates(state, history, 1)
    return _PositionContext(
        last_move, second_last_move, np.uint64(diamond_pattern), (first_escape, second_escape), capture_action
    )


@kernel
def _compute_weight_indices(
    context: _PositionContext, cells: np.ndarray, size: int, row: int, column: int
) -> tuple[int, int, int, int, int]:
    """Return the index into the weight vector of each of the five features of the move at `row` and `column`."""
    action = row * size + column
    # Unsigned indices let numba omit its checks for negative ones.
    row_stride, column_stride = np.uint64(size + 2), np.uint64(1)
    cell = np.uint64(row + 2) * row_stride + np.uint64(column + 2)
    up, down = cell - row_stride, cell + row_stride
    left, right = cell - column_stride, cell + column_stride
    pattern = np.int64(cells[up]) | cells[left] << 3 | cells[right] << 6 | cells[down] << 9
    pattern |= _CELL_COLOURS[cells[up - column_stride]] << 12 | _CELL_COLOURS[cells[up + column_stride]] << 14
    pattern |= _CELL_COLOURS[cells[down - column_stride]] << 16 | _CELL_COLOURS[cells[down + column_stride]] << 18
    row_offset, column_offset = row - context.last_move[0], column - context.last_move[1]
    response_index = 0  # outside the diamond
    if abs(row_offset) + abs(column_offset) <= 2:
        response_hash = rng.fold_in(context.diamond_pattern, 5 * row_offset + column_offset + 12)
        response_index = 1 + int(np.int64(response_hash % np.uint64(_RESPONSE_TABLE_SIZE - 1)))
    second_row_offset, second_column_offset = row - context.second_last_move[0], column - context.second_last_move[1]
    is_escape = action == context.atari_escapes[0] or action == context.atari_escapes[1]
    return (
        int(pattern),
        _PATTERN_TABLE_SIZE + response_index,
        _LAST_MOVE_OFFSET + 8 * min(abs(row_offset), 7) + min(abs(column_offset), 7),
        _SECOND_LAST_MOVE_OFFSET + 8 * min(abs(second_row_offset), 7) + min(abs(second_column_offset), 7),
        _ATARI_OFFSET + is_escape + 2 * (action == context.capture_action),
    )


@kernel
def _write_weight_indices(states: np.ndarray, histories: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    """Write the weight indices of the sensible moves to `out`, [games, points, TABLE_COUNT]."""
    for env_index in range(len(out)):
        state = states[env_index]
        context = _compute_context(state, histories[env_index], cells)
        size = np.int64(state.size)
        for action in range(size * size):
            if state.legal[action] and not is_eye(state, action):
                weight_indices = _compute_weight_indices(context, cells, size, action // size, action % size)
                for table_index, weight_index in enumerate(weight_indices):
                    out[env_index, action, table_index] = weight_index


@kernel
def _play_rollouts(
    states: np.ndarray,
    histories: np.ndarray,
    rng_keys: np.ndarray,
    komi: float,
    exp_weights: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    outcomes: np.ndarray,
) -> None:
    """The kernel of `play_rollouts`."""
    cells, candidates, candidate_weights, ownership = scratch
    point_count = len(ownership)
    pass_action = point_count
    for env_index in range(len(outcomes)):
        state, history = states[env_index], histories[env_index]
        colour = state.to_play
        size = np.int64(state.size)
        move_limit = state.moves + MAX_MOVES_PER_POINT * point_count
        sample_count = 0
        state.passes = 0
        while state.passes < 2 and state.moves < move_limit:
            context = _compute_context(state, history, cells)
            candidate_count = 0
            total_weight = 0.0
            for row in range(size):
                for column in range(size):
                    if state.legal[np.uint64(row * size + column)]:
                        weight = 1.0
                        for weight_index in _compute_weight_indices(context, cells, size, row, column):
                            weight *= exp_weights[np.uint64(weight_index)]
                        candidates[candidate_count] = row * size + column
                        candidate_weights[candidate_count] = weight
                        candidate_count += 1
                        total_weight += weight
            # Sample without replacement until a move does not fill an eye.
            action = pass_action
            while candidate_count and action == pass_action:
                sample_count += 1
                threshold = rng.sample_uniform(rng_keys[env_index], sample_count) * total_weight
                index = 0
                while index < candidate_count - 1 and threshold >= candidate_weights[index]:
                    threshold -= candidate_weights[index]
                    index += 1
                action = pass_action if is_eye(state, candidates[index]) else candidates[index]
                candidate_count -= 1
                total_weight -= candidate_weights[index]
                candidates[index] = candidates[candidate_count]
                candidate_weights[index] = candidate_weights[candidate_count]
            rules.play_action(state, history, action)
        outcomes[env_index] = compute_outcome(state, colour, komi, ownership)


def compute_features(env: Go, game_count: int) -> np.ndarray:
    """Return the weight indices of every move in the first `game_count` games, int32 [games, points, TABLE_COUNT].

    They are -1 for a move that is illegal or fills an own eye.
    """
    weight_indices = np.full((game_count, env.settings.num_points, TABLE_COUNT), -1, np.int32)
    _write_weight_indices(env.states, env.histories, np.full(_CELL_COUNT, _OFF_BOARD, np.uint8), weight_indices)
    return weight_indices


def play_rollouts(env: Go, rng_keys: np.ndarray, exp_weights: np.ndarray) -> np.ndarray:
    """Play the first `len(rng_keys)` games of `env` to the end with the rollout policy, in place.

    Args:
        env: The games.
        rng_keys: One key for each game to play.
        exp_weights: The exponential of the policy's weights, [WEIGHT_COUNT].

    Returns:
        Each game's outcome for the player who was to move at the start, float32 [games].
    """
    point_count = env.settings.num_points
    outcomes = np.empty(len(rng_keys), np.float32)
    env.reserve_history(int(env.move_number[: len(rng_keys)].max()) + MAX_MOVES_PER_POINT * point_count + 2)
    scratch = (
        np.full(_CELL_COUNT, _OFF_BOARD, np.uint8),
        np.empty(point_count, np.int64),
        np.empty(point_count),
        np.empty(point_count, np.int8),
    )
    _play_rollouts(env.states, env.histories, rng_keys, float(env.settings.komi), exp_weights, scratch, outcomes)
    return outcomes
