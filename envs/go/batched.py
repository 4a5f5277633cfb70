"""Kernels that apply the rules to a batch of games. None of them checks its indices.

`states` is STATE [games] and `histories` is HISTORY [games, entries]. `env_indices` selects games from both, and row i
of every other per-game array belongs to game `env_indices[i]`.
"""

import numpy as np

from muzero.envs.go import features, rules
from muzero.jit import kernel


@kernel
def reset_games(
    states: np.ndarray, histories: np.ndarray, env_indices: np.ndarray, size: int, setup: np.ndarray
) -> None:
    """Start each selected game from `setup`, uint8 [points], which holds the colour of each point."""
    for env_index in env_indices:
        rules.reset_game(states[env_index], histories[env_index], size, setup)


@kernel
def set_player_to_move(states: np.ndarray, histories: np.ndarray, env_index: int, colour: int) -> None:
    """Make `colour` the player to move in one game."""
    rules.set_player_to_move(states[env_index], histories[env_index], colour)


@kernel
def find_illegal_action(states: np.ndarray, env_indices: np.ndarray, actions: np.ndarray) -> tuple[int, int]:
    """Return the row of the first illegal action and 0, or else -1 and the largest move count of the selected games."""
    max_move_count = 0
    for row, env_index in enumerate(env_indices):
        if not (0 <= actions[row] <= states[env_index].size ** 2 and states[env_index].legal[actions[row]]):
            return row, 0
        max_move_count = max(max_move_count, states[env_index].moves)
    return -1, max_move_count


@kernel
def play_actions(states: np.ndarray, histories: np.ndarray, env_indices: np.ndarray, actions: np.ndarray) -> None:
    """Play one legal action in each selected game."""
    for row, env_index in enumerate(env_indices):
        rules.play_action(states[env_index], histories[env_index], actions[row])


@kernel
def replay_moves(states: np.ndarray, histories: np.ndarray, env_index: int, moves: np.ndarray) -> int:
    """Play `moves`, [n, 2] colours and actions, until one is illegal, and return how many were played."""
    state, history = states[env_index], histories[env_index]
    for index in range(len(moves)):
        colour, action = moves[index, 0], moves[index, 1]
        if colour != state.to_play:
            rules.set_player_to_move(state, history, colour)
        if not (0 <= action <= state.size**2 and state.legal[action]):
            return index
        rules.play_action(state, history, action)
    return len(moves)


@kernel
def write_observations(
    states: np.ndarray,
    histories: np.ndarray,
    env_indices: np.ndarray,
    use_tactical_planes: bool,
    komi: float,
    planes: np.ndarray,
    legal_mask: np.ndarray,
) -> None:
    """Write the legal actions, and every input plane but those of `reading.write_reading_planes`.

    Args:
        use_tactical_planes: Whether to write the tactical planes instead of the history planes.
        komi: The batch's komi, to which each game adds its `extra_komi`.
        planes: Output, uint8 [rows, points, planes]. The komi planes are written if it is wide enough to have them.
        legal_mask: Output, bool [rows, actions].
    """
    for row, env_index in enumerate(env_indices):
        state = states[env_index]
        if use_tactical_planes:
            words = planes[row].view(np.uint64)
            features.write_tactical_planes(state, histories[env_index], words)
            if words.shape[1] > 3:
                features.write_komi_planes(state, komi + state.extra_komi, words)
        else:
            features.write_history_planes(state, planes[row])
        source, destination = state.legal, legal_mask[row].view(np.uint8)
        for action in range(len(destination)):
            destination[action] = source[action]


@kernel
def write_ownership(states: np.ndarray, env_indices: np.ndarray, ownership: np.ndarray) -> None:
    """Fill `ownership`, int8 [rows, points], with 1 for Black's area, -1 for White's and 0 for neutral points."""
    for row, env_index in enumerate(env_indices):
        rules.compute_area_score(states[env_index], ownership[row])


@kernel
def compute_terminal_reward(margin: float, size: int, score_weight: float) -> float:
    """Return the reward, from -1 to 1, of a player who ends `margin` points ahead on a board of side `size`."""
    return (1 - score_weight) * np.sign(margin) + score_weight * np.tanh(margin / (2 * size))


@kernel
def write_rewards_and_discounts(
    states: np.ndarray,
    env_indices: np.ndarray,
    max_moves: int,
    komi: float,
    score_weight: float,
    scratch: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
) -> None:
    """Write the reward of each game's last move, and its discount: 0 if the game is over, and otherwise -1.

    `scratch` is int8 [points]. `rewards` and `discounts` are float32 [rows].
    """
    for row, env_index in enumerate(env_indices):
        state = states[env_index]
        rewards[row], discounts[row] = 0, -1
        if state.passes >= 2 or state.moves >= max_moves:
            discounts[row] = 0
            black_lead = rules.compute_area_score(state, scratch) - komi - state.extra_komi
            margin = black_lead if state.to_play == rules.WHITE else -black_lead
            rewards[row] = compute_terminal_reward(margin, state.size, score_weight)


@kernel
def copy_games(
    states: np.ndarray,
    histories: np.ndarray,
    env_indices: np.ndarray,
    source_states: np.ndarray,
    source_histories: np.ndarray,
    source_indices: np.ndarray,
) -> None:
    """Overwrite the games `env_indices` with the games `source_indices` of the source batch."""
    for row, env_index in enumerate(env_indices):
        copy_game(states, histories, env_index, source_states, source_histories, source_indices[row])


@kernel
def copy_game(
    states: np.ndarray,
    histories: np.ndarray,
    env_index: int,
    source_states: np.ndarray,
    source_histories: np.ndarray,
    source_index: int,
) -> None:
    """Overwrite game `env_index` with game `source_index` of the source batch, including its history."""
    states[env_index] = source_states[source_index]
    for entry_index in range(states[env_index].moves + 1):
        histories[env_index, entry_index] = source_histories[source_index, entry_index]
