"""AlphaGo's input planes, from the perspective of the player to move.

Counts are one-hot over 8 planes, the last of which includes all larger counts.

    0-2    own stone, opponent's stone, empty point
    3      ones
    4-11   the number of moves since the stone was played
    12-19  the liberties of the stone's chain, from 1
    20-27  the stones that a legal move captures, from 0
    28-35  the own stones that it leaves in atari, from 1
    36-43  its chain's liberties afterwards, from 1
    44     it captures in a ladder
    45     it escapes from a ladder
    46     it is sensible: legal, and does not fill an own eye
    47     zeros
    48     Black is to move
"""

import numpy as np

from muzero.baselines.playouts import LADDER_HISTORY_MARGIN
from muzero.envs.go import BLACK, EMPTY, Go, ladders, rules
from muzero.envs.go.playouts import is_eye
from muzero.envs.go.rules import FIRST_POINT
from muzero.jit import StructuredRecord, kernel

PLANE_COUNT = 49
SENSIBLE_PLANE = 46


@kernel
def _write_move_planes(
    state: StructuredRecord,
    history: np.ndarray,
    stack: np.ndarray,
    candidates: np.ndarray,
    action: int,
    planes: np.ndarray,
) -> None:
    """Write planes 20 to 46 of the legal `action`. `stack` and `candidates` are the ladder search's scratch arrays."""
    point = FIRST_POINT + action
    opponent = rules.get_opponent(state.to_play)
    liberty_count = 0
    capture_count = 0
    chain_size = 1
    is_quiet = True  # it joins no chain, and neither captures a chain nor puts one in atari
    extends_from_atari = False
    for neighbour in rules.get_neighbours(state, point):
        liberty_count += state.colour[neighbour] == EMPTY
        neighbour_liberties = state.liberties[state.head[neighbour]]
        is_own = state.colour[neighbour] == state.to_play
        is_quiet &= not is_own and not (state.colour[neighbour] == opponent and neighbour_liberties <= 2)
        extends_from_atari |= is_own and neighbour_liberties == 1
    if not is_quiet:  # it is simplest to play the move on a copy and read the counts from there
        stack[0] = state
        next_state = stack[0]
        rules.play_action(next_state, history, action)
        liberty_count = next_state.liberties[next_state.head[point]]
        chain_size = next_state.chain_size[next_state.head[point]]
        capture_count = state.stones + 1 - next_state.stones
        planes[45] = extends_from_atari and not ladders.is_captured_in_ladder(stack, history, candidates, point)
        for chain in rules.get_adjacent_chains(next_state, point, opponent):
            if (
                chain
                and next_state.liberties[chain] == 1
                and ladders.is_captured_in_ladder(stack, history, candidates, chain)
            ):
                planes[44] = 1
    planes[20 + min(capture_count, 7)] = 1
    planes[35 + min(liberty_count, 8)] = 1
    planes[27 + min(chain_size, 8)] |= liberty_count == 1
    planes[SENSIBLE_PLANE] = not is_eye(state, action)


@kernel
def _write_planes(
    states: np.ndarray,
    histories: np.ndarray,
    env_indices: np.ndarray,
    stack: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the planes of the games `env_indices` to `out`, which is zeros of shape [games, points, PLANE_COUNT]."""
    point_count = out.shape[1]
    for row, env_index in enumerate(env_indices):
        state, history = states[env_index], histories[env_index]
        for action in range(point_count):
            planes = out[row, action]
            colour = state.colour[FIRST_POINT + action]
            planes[3] = 1
            planes[48] = state.to_play == BLACK
            planes[2 if colour == EMPTY else colour != state.to_play] = 1
            if colour != EMPTY:
                planes[11] = 1  # the greatest age, which the loop below corrects for recent stones
                planes[11 + min(state.liberties[state.head[FIRST_POINT + action]], 8)] = 1
            elif state.legal[action]:
                _write_move_planes(state, history, stack, candidates, action, planes)
        for age in range(min(7, state.moves)):
            action = history[state.moves - age].action
            if action < point_count and out[row, action, 11]:
                out[row, action, 11] = 0
                out[row, action, 4 + age] = 1


def compute_planes(env: Go, env_indices: np.ndarray) -> np.ndarray:
    """Return the input planes of the games `env_indices`, as uint8 [games, size, size, PLANE_COUNT]."""
    size = env.settings.size
    planes = np.zeros((len(env_indices), size * size, PLANE_COUNT), np.uint8)
    env.reserve_history(int(env.move_number[env_indices].max()) + LADDER_HISTORY_MARGIN)
    _write_planes(env.states, env.histories, np.asarray(env_indices, np.int64), *ladders.allocate_scratch(), planes)
    return planes.reshape(len(env_indices), size, size, PLANE_COUNT)
