"""Random playouts, which finish a game to estimate its result and the ownership of its points."""

import numpy as np

from muzero import rng
from muzero.envs.go import rules
from muzero.envs.go.rules import BORDER, EMPTY, FIRST_POINT
from muzero.jit import StructuredRecord, kernel

MAX_MOVES_PER_POINT = 3  # a playout has at most this many moves for each point of the board
CORNER_COUNT = 4
_JUST_CAPTURED = 2  # the low two bits of a point's stone history: occupied one move ago, and empty now


@kernel
def is_eye(state: StructuredRecord, action: int) -> bool:
    """Return whether the point of `action` is an eye of the player to move.

    An eye is enclosed by that player's chains, none in atari. The opponent holds at most one of its diagonals, or none
    if it is on the edge.
    """
    colour = state.to_play
    opponent_diagonal_count = 0
    edge_penalty = 0
    neighbours = rules.get_neighbours(state, FIRST_POINT + action)
    for point in neighbours:
        if state.colour[point] == BORDER:
            edge_penalty = 1
        elif state.colour[point] != colour or state.liberties[state.head[point]] == 1:
            return False
    for side in neighbours[1:3]:
        if side:
            opponent_diagonal_count += state.colour[side - state.size] == rules.get_opponent(colour)
            opponent_diagonal_count += state.colour[side + state.size] == rules.get_opponent(colour)
    return opponent_diagonal_count + edge_penalty < 2


@kernel
def find_liberties(state: StructuredRecord, chain: int) -> tuple[int, int]:
    """Return the actions of the first two liberties of the chain whose head is `chain`, with -1 for a missing one."""
    first_liberty = -1
    stone = chain
    for _ in range(state.chain_size[chain]):
        for point in rules.get_neighbours(state, stone):
            if state.colour[point] == EMPTY and point - FIRST_POINT != first_liberty:
                if first_liberty >= 0:
                    return first_liberty, point - FIRST_POINT
                first_liberty = point - FIRST_POINT
        stone = int(state.next_stone[stone])
    return first_liberty, -1


@kernel
def _is_killing_shape(state: StructuredRecord, chain: int) -> bool:
    """Return whether `chain` is a nakade: all its neighbours are in atari, and capturing it leaves them one eye."""
    colour = state.colour[chain]
    stone = chain
    degree_sum, max_degree = 0, 0
    for _ in range(state.chain_size[chain]):
        degree = 0
        for point in rules.get_neighbours(state, stone):
            degree += state.colour[point] == colour
            if state.colour[point] == rules.get_opponent(colour) and state.liberties[state.head[point]] > 1:
                return False
        degree_sum += degree
        max_degree = max(max_degree, degree)
        stone = int(state.next_stone[stone])
    # Such a shape has a stone that is adjacent to all the others, or to all but the far corner of a square.
    has_square = degree_sum // 2 >= state.chain_size[chain]
    return max_degree + has_square >= state.chain_size[chain] - 1


@kernel
def _is_bad_self_atari(state: StructuredRecord, history: np.ndarray, action: int, scratch_state: np.ndarray) -> bool:
    """Return whether `action` puts several stones in atari for no gain, as filling a liberty of a seki does."""
    point = FIRST_POINT + action
    empty_neighbour_count = 0
    joins_chain = False
    for neighbour in rules.get_neighbours(state, point):
        empty_neighbour_count += state.colour[neighbour] == EMPTY
        joins_chain |= state.colour[neighbour] == state.to_play
    if empty_neighbour_count > 1 or not joins_chain:
        return False
    scratch_state[0] = state
    next_state = scratch_state[0]
    rules.play_action(next_state, history, action)
    chain = np.int64(next_state.head[point])
    return (
        next_state.liberties[chain] == 1
        and next_state.stones > state.stones
        and not _is_killing_shape(next_state, chain)
    )


@kernel
def _find_vital_point(state: StructuredRecord, last_point: int) -> int:
    """Return the action at the centre of the stones that the move at `last_point` captured, or -1 if there is none."""
    stone_history = state.black_history if state.to_play == rules.BLACK else state.white_history
    has_captured = False
    for point in rules.get_neighbours(state, last_point):
        has_captured |= stone_history[point] & 3 == _JUST_CAPTURED
    if not has_captured:
        return -1
    best_action = -1
    max_empty_count = 1
    for action in range(state.size**2):
        if stone_history[FIRST_POINT + action] & 3 == _JUST_CAPTURED:
            empty_count = 0
            for point in rules.get_neighbours(state, FIRST_POINT + action):
                empty_count += state.colour[point] == EMPTY
            if empty_count > max_empty_count:
                best_action, max_empty_count = action, empty_count
    return best_action


@kernel
def _find_reply(state: StructuredRecord, history: np.ndarray, scratch_state: np.ndarray) -> int:
    """Return an action that captures the last stone, escapes its atari, or spoils the eye space that it made, or -1."""
    last_point = FIRST_POINT + history[state.moves].action
    if state.passes or last_point < FIRST_POINT:
        return -1
    # Written inline in the `for` statement, this would be compiled as a list, which a kernel cannot allocate.
    chains = np.int64(state.head[last_point]), *rules.get_adjacent_chains(state, last_point, np.int64(state.to_play))
    for chain in chains:
        if chain and state.liberties[chain] == 1:
            action = find_liberties(state, chain)[0]
            if state.legal[action] and not _is_bad_self_atari(state, history, action, scratch_state):
                return action
    action = _find_vital_point(state, last_point)
    return action if action >= 0 and state.legal[action] else -1


@kernel
def run_playout(
    state: StructuredRecord, history: np.ndarray, rng_key: np.uint64, candidates: np.ndarray, scratch_state: np.ndarray
) -> None:
    """Play `state` to its end, sampling uniformly among the legal moves that fill no eye.

    Args:
        candidates: Scratch, int64 [points].
        scratch_state: STATE [0] for a light playout, or STATE [1] for a heavy one. In a heavy playout the players
            reply to the last move, and do not fill the liberties of a seki.
    """
    num_points = state.size**2
    draw_count = 0
    is_heavy = len(scratch_state) > 0
    max_moves = state.moves + MAX_MOVES_PER_POINT * num_points
    state.passes = 0
    while state.passes < 2 and state.moves < max_moves:
        action = _find_reply(state, history, scratch_state) if is_heavy else -1
        candidate_count = 0
        for point in range(num_points):
            candidates[candidate_count] = point
            candidate_count += state.legal[point]
        while candidate_count and action < 0:
            draw_count += 1
            index = int(rng.sample_uniform(rng_key, draw_count) * candidate_count)
            if not is_eye(state, candidates[index]) and not (
                is_heavy and _is_bad_self_atari(state, history, candidates[index], scratch_state)
            ):
                action = candidates[index]
            candidate_count -= 1
            candidates[index] = candidates[candidate_count]
        rules.play_action(state, history, num_points if action < 0 else action)


@kernel
def _find_bent_four(state: StructuredRecord, corner: int, along: int, across: int) -> int:
    """Return the action that extends three stones at the point `corner` to a killing bent four, or -1.

    `along` and `across` are the offsets from `corner` to the next point on each edge. The bent four has three points
    along the first edge and one on the second.
    """
    chain, colour = np.int64(state.head[corner]), np.int64(state.colour[corner])
    if colour == EMPTY or state.chain_size[chain] != 3 or state.liberties[chain] != 2:
        return -1
    stone_count = 0
    extension = -1
    for point in corner + across, corner, corner + along, corner + 2 * along:
        stone_count += state.colour[point] == colour
        if state.colour[point] == EMPTY:
            extension = point - FIRST_POINT
    if stone_count != 3 or extension < 0:
        return -1
    first, second = find_liberties(state, chain)
    for point in corner + across, corner + along, corner + 2 * along, FIRST_POINT + first, FIRST_POINT + second:
        for neighbour in rules.get_neighbours(state, point):
            adjacent_chain = np.int64(state.head[neighbour])
            if state.colour[neighbour] == rules.get_opponent(colour):
                liberties = find_liberties(state, adjacent_chain)
                if liberties not in ((first, second), (second, first)) or state.liberties[adjacent_chain] != 2:
                    return -1
            elif state.colour[neighbour] == colour and adjacent_chain != chain:
                return -1
    return extension


@kernel
def _capture_bent_four(state: StructuredRecord, history: np.ndarray) -> bool:
    """Capture a group whose only eye can be filled to a bent four in the corner, and return whether there was one.

    A playout leaves it as a seki. It is dead, since only the attacker can start the ko, after removing all ko threats.
    """
    size = np.int64(state.size)
    if size <= 3:
        return False
    for orientation in range(8):
        row, column = orientation & 1, orientation >> 1 & 1
        corner = FIRST_POINT + (size - 1) * (row * size + column)
        vertical, horizontal = size - 2 * size * row, 1 - 2 * column  # offsets that lead away from the corner
        along = vertical if orientation < 4 else horizontal
        across = horizontal if orientation < 4 else vertical
        extension = _find_bent_four(state, corner, along, across)
        if extension >= 0:
            attacker = np.int64(state.colour[corner])
            first, second = find_liberties(state, np.int64(state.head[corner]))
            for action in extension, first + second - extension:
                rules.set_player_to_move(state, history, attacker)
                if not state.legal[action]:
                    return False
                rules.play_action(state, history, action)
            rules.set_player_to_move(state, history, attacker)
            return True
    return False


@kernel
def write_final_ownership(
    initial_state: np.ndarray,
    history: np.ndarray,
    rng_keys: np.ndarray,
    candidates: np.ndarray,
    scratch_states: np.ndarray,
    ownership: np.ndarray,
) -> None:
    """Run a heavy playout for each of `rng_keys`, with Black and White moving first in turn.

    Args:
        initial_state: STATE [1], from which every playout starts.
        history: The history of that state. The playouts share its unused entries.
        candidates: Scratch, int64 [points].
        scratch_states: Scratch, STATE [2].
        ownership: Output, int8 [keys, points]: the area at the end of each playout, with 1 for Black.
    """
    for index in range(len(rng_keys)):
        scratch_states[0] = initial_state[0]
        state = scratch_states[0]
        rules.set_player_to_move(state, history, rules.BLACK + index % 2)
        run_playout(state, history, rng_keys[index], candidates, scratch_states[1:])
        for _ in range(CORNER_COUNT):
            if not _capture_bent_four(state, history):
                break
            run_playout(state, history, rng_keys[index], candidates, scratch_states[1:])
        rules.compute_area_score(state, ownership[index])
