"""A planning model for Go that evaluates leaves by random playouts.

A move is "sensible", as in the AlphaGo paper, if it is legal and does not fill one of the player's own eyes.
"""

import numpy as np

from muzero import rng
from muzero.envs.go import BLACK, Go, GoSettings, as_go, batched, ladders, rules
from muzero.envs.go.playouts import MAX_MOVES_PER_POINT, is_eye, run_playout
from muzero.jit import StructuredRecord, kernel
from muzero.search import InferenceOutput, SearchRoots

LADDER_HISTORY_MARGIN = ladders.MAX_DEPTH + 4  # the history entries that a ladder search needs beyond the last move


@kernel
def compute_outcome(state: StructuredRecord, colour: int, komi: float, ownership: np.ndarray) -> float:
    """Return 1, 0 or -1 for `colour`, by area scoring of the current board. `ownership`, [points], is overwritten."""
    return np.sign(rules.compute_area_score(state, ownership) - komi) * (1 if colour == BLACK else -1)


@kernel
def write_sensible_mask(states: np.ndarray, env_indices: np.ndarray, out: np.ndarray) -> None:
    """Mark the sensible moves and the pass of each game in `env_indices`, in `out`, bool [games, actions]."""
    for row, env_index in enumerate(env_indices):
        for action in range(out.shape[1] - 1):
            out[row, action] = states[env_index].legal[action] and not is_eye(states[env_index], action)
        out[row, -1] = True


@kernel
def play_random_playouts(
    states: np.ndarray,
    histories: np.ndarray,
    rng_keys: np.ndarray,
    komi: float,
    move_buffer: np.ndarray,
    ownership_buffer: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Play the first `len(outcomes)` games to the end in place, sampling uniformly from the sensible moves.

    Args:
        states: The `states` of a `Go` environment.
        histories: Its `histories`, with capacity for the playouts.
        rng_keys: One key for each game.
        komi: The komi for scoring.
        move_buffer: Scratch space, int64 [actions].
        ownership_buffer: Scratch space, int8 [points].
        outcomes: Receives each game's outcome for the player who was to move at the start.
    """
    for env_index in range(len(outcomes)):
        state = states[env_index]
        colour = state.to_play
        run_playout(state, histories[env_index], rng_keys[env_index], move_buffer, states[:0])
        outcomes[env_index] = compute_outcome(state, colour, komi, ownership_buffer)


@kernel
def _write_random_logits(states: np.ndarray, rng_keys: np.ndarray, logits: np.ndarray) -> None:
    """UCB1 uses no prior, so these logits only mask the moves that are not sensible and shuffle the others."""
    pass_action = logits.shape[1] - 1
    for env_index in range(len(logits)):
        state = states[env_index]
        for action in range(pass_action + 1):
            is_allowed = action == pass_action or (state.legal[action] and not is_eye(state, action))
            logits[env_index, action] = rng.sample_uniform(~rng_keys[env_index], action) if is_allowed else -np.inf


@kernel
def _replay_paths(
    roots: tuple[np.ndarray, np.ndarray],
    leaves: tuple[np.ndarray, np.ndarray],
    edges: np.ndarray,
    slots: np.ndarray,
    move_limit_and_komi: tuple[int, float],
    path: np.ndarray,
    ownership_buffer: np.ndarray,
    rewards_and_discounts: np.ndarray,
) -> None:
    """Rebuild the position of each node in `slots`, by replaying the actions from its root.

    Args:
        roots: The states and histories of the root environment.
        leaves: The states and histories that receive the positions, one for each of `slots`.
        edges: For every slot, its parent's slot and the action from there. A root has -1 and its environment index.
        slots: The nodes to rebuild.
        move_limit_and_komi: The move count at which a game ends, and the komi for scoring.
        path: Scratch space for the actions from a node up to its root.
        ownership_buffer: Scratch space, int8 [points].
        rewards_and_discounts: Receives those of the edge into each node, [2, len(slots)].
    """
    move_limit, komi = move_limit_and_komi
    for row, slot in enumerate(slots):
        depth = 0
        while edges[slot, 0] >= 0:
            path[depth] = edges[slot, 1]
            slot = edges[slot, 0]
            depth += 1
        batched.copy_game(leaves[0], leaves[1], row, roots[0], roots[1], edges[slot, 1])
        state, history = leaves[0][row], leaves[1][row]
        for step in range(depth):
            rules.play_action(state, history, path[depth - 1 - step])
        is_terminal = state.passes >= 2 or state.moves >= move_limit or depth == len(path)
        reward = -compute_outcome(state, state.to_play, komi, ownership_buffer) if is_terminal else 0
        rewards_and_discounts[0, row] = reward
        rewards_and_discounts[1, row] = 0 if is_terminal else -1


class PlayoutModel:
    """A `PlanningModel` that evaluates each leaf by one random playout.

    It stores edges and no states, since a playout costs far more than replaying the few moves from the root.
    """

    def __init__(self, env_config: GoSettings) -> None:
        self.env_config = env_config
        self.root_keys = np.zeros(0, np.uint64)  # one RNG key for each environment, which is set before a search
        self._ownership_buffer = np.zeros(env_config.num_points, np.int8)
        self._move_buffer = np.zeros(env_config.num_actions, np.int64)

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        self.leaf_env = Go(self.env_config, max_leaves)
        self._edges = np.zeros((slot_count, 2), np.int64)
        self._node_keys = np.zeros(slot_count, np.uint64)
        self._path_buffer = np.zeros(self.env_config.max_moves, np.int64)

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        assert roots.env is not None and roots.env_indices is not None
        self._root_env = as_go(roots.env)
        max_leaf_history = self._root_env.histories.shape[1] + len(self._path_buffer)
        max_playout_length = MAX_MOVES_PER_POINT * self.env_config.num_points
        self.leaf_env.reserve_history(max_leaf_history + max_playout_length + LADDER_HISTORY_MARGIN)
        self._node_keys[slots] = self.root_keys[roots.env_indices]
        return self._evaluate_nodes(np.full(len(slots), -1), roots.env_indices, slots)

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        self._node_keys[slots] = (
            self._node_keys[parent_slots] * np.uint64(0x9E3779B97F4A7C15) + actions.astype(np.uint64) + np.uint64(1)
        )
        return self._evaluate_nodes(parent_slots, actions, slots)

    def _evaluate_nodes(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        self._edges[slots, 0] = parent_slots
        self._edges[slots, 1] = actions
        root_env, leaf_env = self._root_env, self.leaf_env
        move_limit = self.env_config.max_moves if root_env.has_move_limit else 2**31
        rewards_and_discounts = np.empty((2, len(slots)), np.float32)
        _replay_paths(
            (root_env.states, root_env.histories),
            (leaf_env.states, leaf_env.histories),
            self._edges,
            slots,
            (move_limit, float(self.env_config.komi)),
            self._path_buffer,
            self._ownership_buffer,
            rewards_and_discounts,
        )
        return InferenceOutput(*self.evaluate_leaves(self._node_keys[slots]), *rewards_and_discounts)

    def evaluate_leaves(self, rng_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return logits, [leaves, actions], and values, [leaves], for the first `len(rng_keys)` games of `leaf_env`.

        Those games may be modified.
        """
        logits = np.empty((len(rng_keys), self.env_config.num_actions), np.float32)
        values = np.empty(len(rng_keys), np.float32)
        states, histories = self.leaf_env.states, self.leaf_env.histories
        _write_random_logits(states, rng_keys, logits)
        komi = float(self.env_config.komi)
        play_random_playouts(states, histories, rng_keys, komi, self._move_buffer, self._ownership_buffer, values)
        return logits, values
