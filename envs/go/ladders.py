"""Ladder reading, as a depth-first search over a stack of game states."""

import numpy as np

from muzero.envs.go import rules
from muzero.envs.go.playouts import find_liberties
from muzero.jit import StructuredRecord, kernel

MAX_DEPTH = 124  # of the stack. The history needs capacity for MAX_DEPTH + 2 more entries

_MOVE_BUDGET = 300  # moves that are played in one search
_MAX_CANDIDATES = 8  # moves that are tried at each depth


def allocate_scratch() -> tuple[np.ndarray, np.ndarray]:
    """Allocate the `stack` and `candidates` arguments of `is_captured_in_ladder`."""
    return np.empty(MAX_DEPTH, rules.STATE), np.empty((MAX_DEPTH, _MAX_CANDIDATES + 2), np.int64)


@kernel
def _list_candidate_moves(state: StructuredRecord, chain: int, candidates: np.ndarray) -> None:
    """Write the number of candidate actions to `candidates[0]`, and the actions after it.

    The attacker fills a liberty of `chain`. The defender extends it, or captures an adjacent chain.
    """
    first_liberty, second_liberty = find_liberties(state, chain)
    candidates[0] = 1 + (second_liberty >= 0)
    candidates[1], candidates[2] = first_liberty, second_liberty
    if state.colour[chain] != state.to_play:
        return
    stone = chain
    for _ in range(state.chain_size[chain]):
        for opponent_chain in rules.get_adjacent_chains(state, stone, rules.get_opponent(state.to_play)):
            if opponent_chain and state.liberties[opponent_chain] == 1 and candidates[0] < _MAX_CANDIDATES:
                action = find_liberties(state, opponent_chain)[0]
                is_duplicate = False
                for index in range(candidates[0]):
                    is_duplicate |= candidates[1 + index] == action
                candidates[candidates[0] + 1] = action
                candidates[0] += not is_duplicate
        stone = int(state.next_stone[stone])


@kernel
def is_captured_in_ladder(stack: np.ndarray, history: np.ndarray, candidates: np.ndarray, stone: int) -> bool:
    """Return whether the chain at the point `stone` of `stack[0]` dies in a ladder.

    Args:
        stack: STATE [depth]. All but the first are scratch.
        history: The history of `stack[0]`. The deeper states share its unused entries.
        candidates: Scratch for the moves that are left to try at each depth, from `allocate_scratch`.
    """
    depth = 0
    move_budget = _MOVE_BUDGET
    is_new_node = True
    is_captured = False
    while depth >= 0:
        state = stack[depth]
        chain = np.int64(state.head[stone])
        is_defending = state.colour[stone] == state.to_play
        liberty_count = state.liberties[chain]
        if is_new_node:
            is_captured = liberty_count == 1 and not is_defending
            ladder_liberty_count = 1 if is_defending else 2
            is_decided = liberty_count != ladder_liberty_count or move_budget <= 0 or depth + 1 == len(stack)
            if not is_decided:
                _list_candidate_moves(state, chain, candidates[depth])
        else:
            is_decided = is_captured != is_defending  # the move just tried wins for the player at this depth
        is_new_node = False
        while not is_decided and not is_new_node and candidates[depth, 0]:
            action = candidates[depth, candidates[depth, 0]]
            candidates[depth, 0] -= 1
            if state.legal[action]:
                stack[depth + 1] = state
                rules.play_action(stack[depth + 1], history, action)
                is_new_node = True
                move_budget -= 1
        is_captured = is_captured if is_decided else is_defending
        depth += 1 if is_new_node else -1
    return is_captured
