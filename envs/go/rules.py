"""Kernels for the rules of one game.

A game is a STATE record and a row of HISTORY records. An action is `row * size + column`, or `size * size` for a pass.
Internally, the *point* of an action is FIRST_POINT + action: the arrays are padded with BORDER at both ends, and point
0 stands for every neighbour beyond the left and right edges.

The stones of a chain form a circular linked list through `next_stone`. A chain is identified by its `head` point, which
holds its size and exact liberty count. The *point code* summarises a point in one byte, so that the legal moves and the
observation each take one linear pass over the board.

Several kernels multiply by a boolean in place of a branch, since they are on the hot path.
"""

import numpy as np

from muzero.jit import StructuredRecord, kernel

EMPTY, BLACK, WHITE, BORDER = range(4)
MAX_SIZE = 19
FIRST_POINT = 32
MAX_POINTS = 448
MAX_ACTIONS = MAX_SIZE**2 + 1
KO_RULES = "positional", "situational", "simple"
_POSITIONAL, _SITUATIONAL = range(2)

STATE = np.dtype(
    [
        ("hash", "u8"),  # the Zobrist hash of the board
        ("extra_komi", "f8"),  # added to the batch's komi. `reset_game` leaves it unchanged
        ("size", "i4"),
        ("to_play", "i4"),
        ("moves", "i4"),  # the number of moves played
        ("passes", "i4"),  # the number of consecutive passes
        ("stones", "i4"),  # the number of stones on the board
        ("latest_entry", "i4", MAX_ACTIONS + 1),  # by stone count: the last history entry with that count, or -1
        ("head", "u2", MAX_POINTS),
        ("next_stone", "u2", MAX_POINTS),
        ("chain_size", "i2", MAX_POINTS),
        ("liberties", "i2", MAX_POINTS),
        ("colour", "u1", MAX_POINTS),
        ("black_history", "u1", MAX_POINTS),  # bit k: a black stone was here k moves ago
        ("white_history", "u1", MAX_POINTS),
        ("point_code", "u1", MAX_POINTS),  # the point code, whose bits are described below
        ("captured_colours", "u1", MAX_POINTS),  # a bit mask of the colours that have been captured here
        ("has_left", "u1", MAX_POINTS),  # 255, or 0 on the edge
        ("has_right", "u1", MAX_POINTS),
        ("legal", "u1", MAX_POINTS),  # indexed by action, not by point
        ("ko", "u1"),  # an index into KO_RULES. `reset_game` leaves it unchanged
    ],
    align=True,
)

# Entry k describes move k and the position after it; entry 0 is the initial position.
# Only positions with the same stone count can be equal, so `previous_entry` links those.
HISTORY = np.dtype([("hash", "u8"), ("previous_entry", "i4"), ("action", "i2"), ("colour", "i2")], align=True)

# Zobrist keys, indexed by 2 * point + colour - 1. The low bits of a key are its own index, so the XOR
# of two hashes that differ by a single stone identifies that stone.
_INDEX_MASK = np.uint64(1023)
_ZOBRIST_KEYS = np.random.default_rng(0).integers(2**64, size=1024, dtype=np.uint64) & ~_INDEX_MASK
_ZOBRIST_KEYS |= np.arange(1024, dtype=np.uint64)

# A point code uses the colours as bit masks. Bits 0-1: the colours that would have a liberty if played next to this
# point. Bits 2-3: the colours that would capture it if played next to it. Bits 4-7: 0 if it is empty, and otherwise
# 4 * (colour - 1) + min(liberties, 4).
_EMPTY_POINT_CODE = BLACK | WHITE
_NEEDS_KO_CHECK = 2  # a temporary value in `legal`, for a capture that may repeat a position


@kernel
def _compute_point_code(colour: int, liberty_count: int) -> int:
    neighbour_bits = colour if liberty_count > 1 else get_opponent(colour) << 2
    return neighbour_bits | (4 * (colour - 1) + min(liberty_count, 4)) << 4


@kernel
def get_opponent(colour: int) -> int:
    """Return WHITE for BLACK, and BLACK for WHITE."""
    return BLACK + WHITE - colour


@kernel
def get_neighbours(state: StructuredRecord, point: int) -> tuple[int, int, int, int]:
    """Return the points above, left of, right of and below `point`. Those off the board have the colour BORDER."""
    left, right = (point - 1) * (state.has_left[point] & 1), (point + 1) * (state.has_right[point] & 1)
    return point - state.size, left, right, point + state.size


@kernel
def _get_zobrist_key(point: int, colour: int) -> np.uint64:
    return _ZOBRIST_KEYS[2 * point + colour - 1]


@kernel
def get_adjacent_chains(state: StructuredRecord, point: int, colour: int) -> tuple[int, int, int, int]:
    """Return the head of each distinct chain of `colour` that is adjacent to `point`. The other elements are 0."""
    up, left, right, down = get_neighbours(state, point)
    up_head = np.int64(state.head[up]) * (state.colour[up] == colour)
    left_head = np.int64(state.head[left]) * (state.colour[left] == colour)
    right_head = np.int64(state.head[right]) * (state.colour[right] == colour)
    down_head = np.int64(state.head[down]) * (state.colour[down] == colour)
    return (
        up_head,
        left_head * (left_head != up_head),
        right_head * ((right_head != up_head) & (right_head != left_head)),
        down_head * ((down_head != up_head) & (down_head != left_head) & (down_head != right_head)),
    )


@kernel
def is_adjacent_to_chain(state: StructuredRecord, point: int, chain: int) -> bool:
    """Return whether a neighbour of `point` belongs to the chain whose head is `chain`."""
    up, left, right, down = get_neighbours(state, point)
    head = state.head
    return (head[up] == chain) | (head[left] == chain) | (head[right] == chain) | (head[down] == chain)


@kernel
def _update_point_codes(state: StructuredRecord, chain: int) -> None:
    """Update the point codes of a chain's stones after its liberty count has changed."""
    point_code = _compute_point_code(state.colour[chain], state.liberties[chain])
    if state.point_code[chain] != point_code:
        stone = chain
        for _ in range(state.chain_size[chain]):
            state.point_code[stone] = point_code
            stone = state.next_stone[stone]


@kernel
def _merge_chains(state: StructuredRecord, chain: int, other_chain: int) -> None:
    """Merge two chains, iterating over only the smaller one."""
    if state.chain_size[chain] < state.chain_size[other_chain]:
        chain, other_chain = other_chain, chain
    stone = other_chain
    for _ in range(state.chain_size[other_chain]):
        for point in get_neighbours(state, stone):
            if state.colour[point] == EMPTY and not is_adjacent_to_chain(state, point, chain):
                state.liberties[chain] += 1
        state.head[stone] = chain  # from here on, its liberties count as the chain's
        state.point_code[stone] = state.point_code[chain]
        stone = state.next_stone[stone]
    state.chain_size[chain] += state.chain_size[other_chain]
    state.next_stone[chain], state.next_stone[other_chain] = state.next_stone[other_chain], state.next_stone[chain]


@kernel
def _capture_chain(state: StructuredRecord, chain: int) -> None:
    colour = state.colour[chain]
    stone = chain
    for _ in range(state.chain_size[chain]):
        state.colour[stone] = EMPTY
        state.point_code[stone] = _EMPTY_POINT_CODE
        state.captured_colours[stone] |= colour
        state.head[stone] = 0
        state.hash ^= _get_zobrist_key(stone, colour)
        state.stones -= 1
        for opponent_chain in get_adjacent_chains(state, stone, get_opponent(colour)):
            if opponent_chain:
                state.liberties[opponent_chain] += 1
                _update_point_codes(state, opponent_chain)
        stone = state.next_stone[stone]


@kernel
def _place_stone(state: StructuredRecord, point: int, colour: int) -> None:
    player_chains = get_adjacent_chains(state, point, colour)
    state.colour[point] = colour
    state.head[point] = state.next_stone[point] = point
    state.chain_size[point] = 1
    state.liberties[point] = 0
    state.hash ^= _get_zobrist_key(point, colour)
    state.stones += 1
    for neighbour in get_neighbours(state, point):
        state.liberties[point] += state.colour[neighbour] == EMPTY
    for player_chain in player_chains:
        if player_chain:
            state.liberties[player_chain] -= 1
            _merge_chains(state, player_chain, np.int64(state.head[point]))
    for opponent_chain in get_adjacent_chains(state, point, get_opponent(colour)):
        if opponent_chain:
            state.liberties[opponent_chain] -= 1
            if state.liberties[opponent_chain] == 0:
                _capture_chain(state, opponent_chain)
            else:
                _update_point_codes(state, opponent_chain)
    _update_point_codes(state, np.int64(state.head[point]))


@kernel
def _is_forbidden_by_ko(state: StructuredRecord, history: np.ndarray, entry_index: int) -> bool:
    """Return whether the player to move may not repeat the position at `entry_index`, which is not the latest."""
    if state.ko == _SITUATIONAL:
        return history[entry_index + 1].colour != state.to_play
    return state.ko == _POSITIONAL or entry_index == state.moves - 1


@kernel
def _is_capture_forbidden_by_ko(state: StructuredRecord, history: np.ndarray, point: int) -> bool:
    """Return whether the capturing move at `point` repeats a position that the ko rule forbids."""
    opponent = get_opponent(state.to_play)
    next_hash = state.hash ^ _get_zobrist_key(point, state.to_play)
    stone_count = state.stones + 1
    for chain in get_adjacent_chains(state, point, opponent):
        if chain and state.liberties[chain] == 1:
            stone_count -= state.chain_size[chain]
            stone = chain
            for _ in range(state.chain_size[chain]):
                next_hash ^= _get_zobrist_key(stone, opponent)
                stone = state.next_stone[stone]
    index = state.latest_entry[stone_count]
    while index >= 0 and not (history[index].hash == next_hash and _is_forbidden_by_ko(state, history, index)):
        index = history[index].previous_entry
    return index >= 0


@kernel
def set_player_to_move(state: StructuredRecord, history: np.ndarray, colour: int) -> None:
    """Make `colour` the player to move, and compute that player's legal moves."""
    state.to_play = colour
    size = np.int64(state.size)
    # With slices indexed from zero, numba omits its checks for negative indices, and the loop below compiles to
    # vector instructions. It continues into the padding, so that no scalar remainder is left.
    point_codes = state.point_code
    legal = state.legal
    captured_colours = state.captured_colours[FIRST_POINT:]
    up = point_codes[FIRST_POINT - size :]
    left = point_codes[FIRST_POINT - 1 :]
    centre = point_codes[FIRST_POINT:]
    right = point_codes[FIRST_POINT + 1 :]
    down = point_codes[FIRST_POINT + size :]
    has_left, has_right = state.has_left[FIRST_POINT:], state.has_right[FIRST_POINT:]
    playable_bits = np.uint8(colour | colour << 2)
    capture_bit = np.uint8(colour << 2)
    colour_bit = np.uint8(colour)
    any_needs_ko_check = np.uint8(0)
    for action in range((size * size + 31) // 32 * 32):
        neighbour_bits = np.uint8(
            up[action] | left[action] & has_left[action] | right[action] & has_right[action] | down[action]
        )
        is_playable = (centre[action] == _EMPTY_POINT_CODE) & (neighbour_bits & playable_bits != 0)
        # To repeat a position, a stone must go where one of its colour has been captured before.
        needs_ko_check = (
            is_playable & (neighbour_bits & capture_bit != 0) & (captured_colours[action] & colour_bit != 0)
        )
        legal[action] = is_playable + needs_ko_check
        any_needs_ko_check = np.uint8(any_needs_ko_check | needs_ko_check)
    if any_needs_ko_check:
        for action in range(size * size):
            if legal[action] == _NEEDS_KO_CHECK:
                legal[action] = not _is_capture_forbidden_by_ko(state, history, FIRST_POINT + action)
    state.legal[size * size] = True

    # A move that captures nothing also repeats a position, if that position is the current one plus one stone.
    entry_index = state.latest_entry[state.stones + 1]
    while entry_index >= 0:
        hash_difference = history[entry_index].hash ^ state.hash
        key_index = np.int64(hash_difference & _INDEX_MASK)
        if (
            _ZOBRIST_KEYS[key_index] == hash_difference
            and key_index % 2 == colour - 1
            and _is_forbidden_by_ko(state, history, entry_index)
        ):
            state.legal[key_index // 2 - FIRST_POINT] = False
        entry_index = history[entry_index].previous_entry


@kernel
def _append_history(state: StructuredRecord, history: np.ndarray, action: int, colour: int) -> None:
    entry = history[state.moves]
    entry.hash, entry.action, entry.colour = state.hash, action, colour
    entry.previous_entry = state.latest_entry[state.stones]
    state.latest_entry[state.stones] = state.moves
    for point in range(MAX_POINTS):  # a fixed length, which compiles to a few vector instructions
        state.black_history[point] = state.black_history[point] << 1 | (state.colour[point] == BLACK)
        state.white_history[point] = state.white_history[point] << 1 | (state.colour[point] == WHITE)


@kernel
def reset_game(state: StructuredRecord, history: np.ndarray, size: int, setup: np.ndarray) -> None:
    """Start a game with Black to move. `setup`, uint8 [size * size], holds the colour of each point."""
    state.size = size
    state.hash = state.moves = state.passes = state.stones = 0
    for point in range(MAX_POINTS):
        state.colour[point] = BORDER
        state.head[point] = state.point_code[point] = state.captured_colours[point] = 0
        state.black_history[point] = state.white_history[point] = 0
    for stone_count in range(len(state.latest_entry)):
        state.latest_entry[stone_count] = -1
    for action in range(size * size):
        point, column = FIRST_POINT + action, action % size
        state.colour[point], state.point_code[point] = EMPTY, _EMPTY_POINT_CODE
        state.has_left[point] = 255 if column > 0 else 0
        state.has_right[point] = 255 if column < size - 1 else 0
    for action in range(size * size):
        if setup[action] != EMPTY:
            _place_stone(state, FIRST_POINT + action, np.int64(setup[action]))
    _append_history(state, history, -1, EMPTY)
    set_player_to_move(state, history, np.int64(BLACK))


@kernel
def play_action(state: StructuredRecord, history: np.ndarray, action: int) -> None:
    """Play `action`, which must be legal. `history` must have capacity for one more entry."""
    colour = np.int64(state.to_play)
    if action == state.size**2:
        state.passes += 1
    else:
        state.passes = 0
        _place_stone(state, FIRST_POINT + action, colour)
    state.moves += 1
    _append_history(state, history, action, colour)
    set_player_to_move(state, history, get_opponent(colour))


@kernel
def compute_area_score(state: StructuredRecord, ownership: np.ndarray) -> int:
    """Return Black's area minus White's, with every stone counted as alive and without komi.

    `ownership`, int8 [points], is filled with 1 for Black, -1 for White and 0 for neutral points. Each colour is
    propagated as a bit through the empty points that it reaches. A point that gets both bits, or none, is neutral.
    """
    for action in range(len(ownership)):
        ownership[action] = state.colour[FIRST_POINT + action]
    has_changed = True
    while has_changed:
        has_changed = False
        for action in range(len(ownership)):
            if state.colour[FIRST_POINT + action] == EMPTY:
                previous_bits = ownership[action]
                for point in get_neighbours(state, FIRST_POINT + action):
                    if state.colour[point] != BORDER:
                        ownership[action] |= ownership[point - FIRST_POINT]
                has_changed |= ownership[action] != previous_bits
    black_lead = 0
    for action in range(len(ownership)):
        ownership[action] = int(ownership[action] == BLACK) - int(ownership[action] == WHITE)
        black_lead += ownership[action]
    return black_lead
