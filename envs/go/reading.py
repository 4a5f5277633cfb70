"""The input planes that need tactical search: ladders, pass-alive groups, and the liberties after each move."""

import numpy as np

from muzero.envs.go import ladders, rules
from muzero.envs.go.playouts import find_liberties
from muzero.envs.go.rules import BORDER, EMPTY, FIRST_POINT
from muzero.jit import StructuredRecord, kernel

# Plane indices, which `features` describes.
LADDER_CAPTURED, LADDER_ATTACK = 16, 17
PLAYER_PASS_ALIVE, OPPONENT_PASS_ALIVE = 18, 19
PLAYER_ATARI, PLAYER_TWO_LIBERTIES = 20, 21
OPPONENT_ATARI, OPPONENT_TWO_LIBERTIES = 22, 23


def write_reading_planes(
    states: np.ndarray, histories: np.ndarray, env_indices: np.ndarray, planes: np.ndarray
) -> None:
    """Write planes 16-23 of the games `env_indices` to `planes`, uint8 [len(env_indices), points, planes]."""
    scratch_history = np.empty(histories.shape[1] + ladders.MAX_DEPTH + 2, rules.HISTORY)
    scratch = np.empty((8, rules.MAX_POINTS), np.int64)
    _write_planes(states, histories, env_indices, planes, scratch_history, *ladders.allocate_scratch(), scratch)


@kernel
def _write_planes(
    states: np.ndarray,
    histories: np.ndarray,
    env_indices: np.ndarray,
    batch_planes: np.ndarray,
    scratch_history: np.ndarray,
    stack: np.ndarray,
    candidates: np.ndarray,
    scratch: np.ndarray,
) -> None:
    for row, env_index in enumerate(env_indices):
        state, planes = states[env_index], batch_planes[row]
        player = np.int64(state.to_play)
        for action in range(len(planes)):
            point = FIRST_POINT + action
            player_liberties = opponent_liberties = 3
            if state.colour[point] == EMPTY:
                player_liberties = _count_liberties_after_move(state, point, player, scratch[0])
                opponent_liberties = _count_liberties_after_move(state, point, rules.get_opponent(player), scratch[0])
            point_planes = planes[action]
            point_planes[LADDER_CAPTURED] = point_planes[LADDER_ATTACK] = 0
            point_planes[PLAYER_ATARI] = player_liberties < 2
            point_planes[PLAYER_TWO_LIBERTIES] = player_liberties == 2
            point_planes[OPPONENT_ATARI] = opponent_liberties < 2
            point_planes[OPPONENT_TWO_LIBERTIES] = opponent_liberties == 2
        for entry_index in range(state.moves + 1):
            scratch_history[entry_index] = histories[env_index, entry_index]
        _mark_ladders(state, scratch_history, stack, candidates, planes)
        _mark_pass_alive(state, player, scratch, planes[:, PLAYER_PASS_ALIVE])
        _mark_pass_alive(state, rules.get_opponent(player), scratch, planes[:, OPPONENT_PASS_ALIVE])


@kernel
def _count_liberties_after_move(state: StructuredRecord, point: int, colour: int, liberties: np.ndarray) -> int:
    """Return the liberty count of a stone of `colour` played at `point`. A count of 3 or more is not exact.

    Of the stones that it captures, only those adjacent to it count. `liberties` is scratch, int64 [at least 4].
    """
    count = 0
    for neighbour in rules.get_neighbours(state, point):
        is_captured = (
            state.colour[neighbour] == rules.get_opponent(colour) and state.liberties[state.head[neighbour]] == 1
        )
        if is_captured or state.colour[neighbour] == EMPTY:
            liberties[count] = neighbour
            count += 1
    for chain in rules.get_adjacent_chains(state, point, colour):
        if not chain:
            continue
        if state.liberties[chain] > 3:
            return 3
        stone = chain
        for _ in range(state.chain_size[chain]):
            for neighbour in rules.get_neighbours(state, stone):
                is_excluded = (
                    neighbour == point
                    or (count > 0 and liberties[0] == neighbour)
                    or (count > 1 and liberties[1] == neighbour)
                )
                if count < 3 and state.colour[neighbour] == EMPTY and not is_excluded:
                    liberties[count] = neighbour
                    count += 1
            stone = np.int64(state.next_stone[stone])
    return count


@kernel
def _mark_ladders(
    state: StructuredRecord, history: np.ndarray, stack: np.ndarray, candidates: np.ndarray, planes: np.ndarray
) -> None:
    """Set both ladder planes of `planes`, uint8 [points, planes].

    Whoever is to move, the defender moves first for a chain in atari, and the attacker for one with two liberties.
    """
    for chain in range(FIRST_POINT, FIRST_POINT + len(planes)):
        if state.head[chain] != chain or state.liberties[chain] > 2:
            continue
        attacker_moves_first = state.liberties[chain] == 2
        is_player_chain = state.colour[chain] == state.to_play
        is_captured = False
        for action in find_liberties(state, chain):
            if action < 0:
                break
            stack[0] = state
            if attacker_moves_first == is_player_chain:
                rules.play_action(stack[0], history, len(planes))  # a pass
            if attacker_moves_first:
                if not stack[0].legal[action]:
                    continue
                rules.play_action(stack[0], history, action)
            if ladders.is_captured_in_ladder(stack, history, candidates, chain):
                is_captured = True
                planes[action, LADDER_ATTACK] |= attacker_moves_first and not is_player_chain
        if is_captured:
            stone = chain
            for _ in range(state.chain_size[chain]):
                planes[stone - FIRST_POINT, LADDER_CAPTURED] = 1
                stone = int(state.next_stone[stone])


@kernel
def _mark_pass_alive(state: StructuredRecord, colour: int, scratch: np.ndarray, plane: np.ndarray) -> None:
    """Fill `plane`, uint8 [points], with the stones that live even if `colour` always passes, and their eyes.

    This is Benson's algorithm. A region is a connected set of points without that colour, and its ID is its first
    empty point. It is vital to, or an eye of, each chain that is adjacent to all its empty points. A chain with fewer
    than two vital regions is eliminated, and so are the regions adjacent to it.
    """
    region_ids = scratch[0]
    queue = scratch[1]
    vital_chains = scratch[2:6]  # [4, region ID]: the chains to which the region is vital, padded with 0
    eye_counts = scratch[6]  # by chain
    is_eliminated = scratch[7]  # by stone or region ID
    end_point = FIRST_POINT + len(plane)
    for point in range(end_point):
        region_ids[point] = is_eliminated[point] = 0
    for point in range(FIRST_POINT, end_point):
        if state.colour[point] == EMPTY and not region_ids[point]:
            _fill_region(state, colour, point, region_ids, queue, vital_chains)
    has_changed = True
    while has_changed:
        has_changed = False
        for point in range(end_point):
            eye_counts[point] = 0
        for point in range(FIRST_POINT, end_point):
            if region_ids[point] == point and not is_eliminated[point]:
                for index in range(4):
                    eye_counts[vital_chains[index, point]] += 1
        for point in range(FIRST_POINT, end_point):
            if state.colour[point] == colour and eye_counts[state.head[point]] < 2 and not is_eliminated[point]:
                is_eliminated[point] = 1
                for neighbour in rules.get_neighbours(state, point):
                    is_in_region = state.colour[neighbour] != colour and state.colour[neighbour] != BORDER
                    if is_in_region and not is_eliminated[region_ids[neighbour]]:
                        is_eliminated[region_ids[neighbour]] = 1
                        has_changed = True
    for point in range(FIRST_POINT, end_point):
        if state.colour[point] == colour:
            plane[point - FIRST_POINT] = not is_eliminated[point]
        else:
            region = region_ids[point]
            chains = vital_chains[:, region]
            is_eye = region > 0 and (chains[0] | chains[1] | chains[2] | chains[3]) > 0
            plane[point - FIRST_POINT] = is_eye and not is_eliminated[region]


@kernel
def _fill_region(
    state: StructuredRecord,
    colour: int,
    start_point: int,
    region_ids: np.ndarray,
    queue: np.ndarray,
    vital_chains: np.ndarray,
) -> None:
    """Label the region of the empty `start_point` by breadth-first search, and list the chains that it is vital to."""
    for index, chain in enumerate(rules.get_adjacent_chains(state, start_point, colour)):
        vital_chains[index, start_point] = chain
    region_ids[start_point] = start_point
    queue[0] = start_point
    queue_length = 1
    for queue_index in range(len(queue)):
        if queue_index == queue_length:
            break
        point = queue[queue_index]
        if state.colour[point] == EMPTY:
            for index in range(4):
                is_adjacent = rules.is_adjacent_to_chain(state, point, vital_chains[index, start_point])
                vital_chains[index, start_point] *= is_adjacent  # clears it without a branch
        for neighbour in rules.get_neighbours(state, point):
            if state.colour[neighbour] != colour and state.colour[neighbour] != BORDER and not region_ids[neighbour]:
                region_ids[neighbour] = start_point
                queue[queue_length] = neighbour
                queue_length += 1
