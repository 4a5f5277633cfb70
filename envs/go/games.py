"""The vector environment for Go, its settings, and the state snapshots that rules-based search steps."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from muzero import rng
from muzero.envs import EnvironmentSpec, InputSpec, StepResult, VectorEnv
from muzero.envs.go import batched, features, reading, rules
from muzero.envs.go.coordinates import format_board, format_vertex
from muzero.envs.go.sgf import GameRecord
from muzero.formats import Arrays
from muzero.settings import Settings, make_choice_field, make_range_field

MAX_KOMI = 1000

_MIN_POINTS_PER_THREAD = 2000  # for fewer, dispatching to a thread costs more than it saves
_get_thread_pool = cache(ThreadPoolExecutor)


@dataclass(frozen=True)
class GoSettings(Settings):
    """The `EnvConfig` of Go."""

    size: int = make_range_field(9, 2, rules.MAX_SIZE)
    """Board size, from 2 to 19."""
    komi: float = make_range_field(7.5, -MAX_KOMI, MAX_KOMI)
    """Komi, added to White's score. It must be less than the number of points, on the starting board too."""
    features: str = make_choice_field(*features.PLANE_COUNTS)
    """Input planes: `tactical`; `reading` [adds ladders and safe groups](how-it-works.md#go), as in `go9`; `komi` adds
    [the komi](how-it-works.md#networks-for-go) to those; or `history`, the papers' last 8 positions."""
    score_weight: float = make_range_field(0.0, 0, 0.5)
    """Weight w of the score margin in reward = (1 - w) · result + w · tanh(margin / (2 · size)). It trains the agent
    to capture dead stones."""

    @property
    def num_points(self) -> int:
        """The number of points, which is also the pass action."""
        return self.size**2

    @property
    def num_actions(self) -> int:
        return self.num_points + 1

    @property
    def max_moves(self) -> int:
        """The move limit, at which a game ends."""
        return 2 * self.num_points

    @property
    def observation_shape(self) -> tuple[int, int, int]:
        return self.size, self.size, features.PLANE_COUNTS[self.features]

    @property
    def spec(self) -> EnvironmentSpec:
        board_input = InputSpec("board", self.observation_shape, "bits")
        return EnvironmentSpec(
            (board_input,),
            self.num_actions,
            2,
            max_abs_return=1.0,
            num_ownership_points=self.num_points,
            mask="the rules",
            stacked=False,
            terminal_reward_only=True,
            symmetric=True,
        )

    @property
    def title(self) -> str:
        return f"{self.size}x{self.size} Go, komi {self.komi:g}"

    @property
    def comparison_key(self) -> tuple[object, ...]:
        return self.size, self.komi

    def supports_komi(self, komi: float) -> bool:
        """Return whether a network trained with these settings is valid at `komi`.

        Without the komi as an input, the tolerance is half a point, which covers Japanese rules with 6.5.
        """
        if self.features == "komi":
            return abs(komi) <= features.MAX_INPUT_KOMI
        return abs(komi - self.komi) <= 0.5

    def is_compatible_with(self, trained_on: object) -> bool:
        return isinstance(trained_on, GoSettings)

    def make_vector_env(self, num_envs: int) -> "Go":
        return Go(self, num_envs)


class Go:
    """A `VectorEnv` of `num_envs` games. Methods act on the games in `env_indices`, or by default on all.

    A game ends after two consecutive passes or, with `has_move_limit`, after `settings.max_moves` moves. It is scored
    by area, with every stone counted as alive. Finished games stay unchanged until `reset`. `ko` is one of
    `rules.KO_RULES`.
    """

    num_threads = 1  # the maximum for computing observations

    def __init__(
        self, settings: GoSettings, num_envs: int = 1, has_move_limit: bool = True, ko: str = "positional"
    ) -> None:
        self.settings = settings
        self.has_move_limit = has_move_limit
        self._all_indices = np.arange(num_envs)
        self.states = np.zeros(num_envs, rules.STATE)
        self.states["ko"] = rules.KO_RULES.index(ko)
        self.histories = np.zeros((num_envs, settings.max_moves + 1), rules.HISTORY)
        self.to_play = self.states["to_play"]  # int32 [num_envs], a view of `states`
        self.move_number = self.states["moves"]  # also a view: the number of moves played
        self.reset()

    def __len__(self) -> int:
        return len(self._all_indices)

    @property
    def spec(self) -> EnvironmentSpec:
        return self.settings.spec

    @staticmethod
    def compute_bytes_per_game(settings: GoSettings) -> int:
        """Return the memory that one game's state and history take."""
        return rules.STATE.itemsize + (settings.max_moves + 1) * rules.HISTORY.itemsize

    def reset(
        self, env_indices: np.ndarray | None = None, rng_keys: np.ndarray | None = None, setup: np.ndarray | None = None
    ) -> None:
        """Restart games from an empty board or from `setup`, which has a colour for each point.

        The initial state is deterministic, so `rng_keys` is not used.
        """
        self.setup = np.zeros(self.settings.num_points, np.uint8)  # the initial board of the latest reset
        if setup is not None:
            self.setup[:] = np.ravel(setup)
        env_indices = self._resolve_indices(env_indices)
        batched.reset_games(self.states, self.histories, env_indices, self.settings.size, self.setup)

    def set_player_to_move(self, env_index: int, colour: int) -> None:
        """Make `colour` the player to move in one game, without recording a move."""
        if colour not in (rules.BLACK, rules.WHITE):
            raise ValueError(f"colour must be BLACK ({rules.BLACK}) or WHITE ({rules.WHITE}), got {colour}")
        batched.set_player_to_move(self.states, self.histories, self._all_indices[env_index], colour)

    def play_actions(self, actions: np.ndarray, env_indices: np.ndarray | None = None) -> None:
        """Play one action in each game. If any is illegal, raise `ValueError` and play none."""
        env_indices = self._resolve_indices(env_indices)
        actions = np.asarray(actions, np.int64).reshape(len(env_indices))
        illegal_row, max_move_count = batched.find_illegal_action(self.states, env_indices, actions)
        if illegal_row >= 0:
            raise ValueError(f"action {actions[illegal_row]} is illegal in game {env_indices[illegal_row]}")
        self.reserve_history(max_move_count + 2)
        batched.play_actions(self.states, self.histories, env_indices, actions)

    def replay_moves(self, env_index: int, moves: ArrayLike) -> int:
        """Play (colour, action) pairs in one game, until one is illegal, and return how many were played."""
        pairs = np.array(moves, np.int64).reshape(-1, 2)
        colours = pairs[:, 0]
        is_valid = (colours == rules.BLACK) | (colours == rules.WHITE)
        if not is_valid.all():
            raise ValueError(
                f"each colour in moves must be BLACK ({rules.BLACK}) or WHITE ({rules.WHITE}), "
                f"got {colours[~is_valid][0]}"
            )
        self.reserve_history(self.move_number[env_index] + len(pairs) + 2)
        return int(batched.replay_moves(self.states, self.histories, self._all_indices[env_index], pairs))

    def step(self, actions: np.ndarray, env_indices: np.ndarray | None = None) -> StepResult:
        """Play one action in each game, and return the observations, rewards and discounts that follow."""
        self.play_actions(actions, env_indices)
        reward, discount = self._compute_rewards_and_discounts(env_indices)
        return StepResult(*self.get_observations(env_indices), reward, discount, np.zeros(len(reward), bool))

    def get_observations(self, env_indices: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the observations, uint8 [games, size, size, planes], and the legal mask, bool [games, actions]."""
        settings = self.settings
        indices = self._resolve_indices(env_indices)
        row_count = len(indices)
        observation = np.empty((row_count, *settings.observation_shape), np.uint8)
        legal_mask = np.empty((row_count, settings.num_actions), bool)
        planes = observation.reshape(row_count, settings.num_points, observation.shape[-1])
        use_tactical_planes = settings.features != "history"
        komi = float(settings.komi)

        def write_rows(rows: slice) -> None:
            batched.write_observations(
                self.states, self.histories, indices[rows], use_tactical_planes, komi, planes[rows], legal_mask[rows]
            )
            if settings.features in ("reading", "komi"):
                reading.write_reading_planes(self.states, self.histories, indices[rows], planes[rows])

        chunk_count = min(self.num_threads, row_count * settings.num_points // _MIN_POINTS_PER_THREAD)
        if chunk_count > 1:
            chunk_size = -(-row_count // chunk_count)
            chunks = [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]
            list(_get_thread_pool(self.num_threads).map(write_rows, chunks))
        else:
            write_rows(slice(None))
        return observation, legal_mask

    def play_random_opening(self, env_indices: np.ndarray, rng_keys: np.ndarray, move_counts: np.ndarray | int) -> None:
        """Play `move_counts` uniformly random stones in each game, and no more than the board has points."""
        for move_index in range(min(int(np.max(move_counts, initial=0)), self.settings.num_points)):
            legal_mask = self.states["legal"][env_indices, : self.settings.num_points].view(bool)
            is_active = (move_index < move_counts) & legal_mask.any(axis=1)
            actions = rng.sample_categorical(rng.derive_keys(rng_keys[is_active], move_index), legal_mask[is_active])
            self.play_actions(actions, env_indices[is_active])

    def get_done_mask(self, env_indices: np.ndarray | None = None) -> np.ndarray:
        return self._compute_rewards_and_discounts(env_indices)[1] == 0

    def _compute_rewards_and_discounts(self, env_indices: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        env_indices = self._resolve_indices(env_indices)
        rewards, discounts = np.empty(len(env_indices), np.float32), np.empty(len(env_indices), np.float32)
        batched.write_rewards_and_discounts(
            self.states,
            env_indices,
            settings.max_moves if self.has_move_limit else 2**31,
            float(settings.komi),
            float(settings.score_weight),
            np.empty(settings.num_points, np.int8),
            rewards,
            discounts,
        )
        return rewards, discounts

    def get_ownership(self, env_indices: np.ndarray | None = None) -> np.ndarray:
        """Return int8 [games, points], with 1 for Black's area, -1 for White's and 0 for neutral points."""
        env_indices = self._resolve_indices(env_indices)
        ownership = np.empty((len(env_indices), self.settings.num_points), np.int8)
        batched.write_ownership(self.states, env_indices, ownership)
        return ownership

    def get_scores(self, env_indices: np.ndarray | None = None) -> np.ndarray:
        """Return Black's lead after komi in each game."""
        return self.get_ownership(env_indices).sum(axis=1) - self.get_komi(env_indices)

    def get_komi(self, env_indices: np.ndarray | None = None) -> np.ndarray:
        """Return each game's komi: that of `settings`, plus the game's own offset."""
        return self.settings.komi + self.states["extra_komi"][self._resolve_indices(env_indices)]

    def get_board(self, env_index: int) -> np.ndarray:
        """Return a copy of one game's board, as uint8 [size, size] of colours with the top row first."""
        size = self.settings.size
        colours = self.states["colour"][env_index, rules.FIRST_POINT : rules.FIRST_POINT + size**2]
        return colours.reshape(size, size).copy()

    def get_move_history(self, env_index: int) -> list[tuple[int, int]]:
        """Return the (colour, action) of each move so far."""
        return self.histories[env_index, 1 : self.move_number[env_index] + 1][["colour", "action"]].tolist()

    def create_snapshots(self, slot_count: int) -> "GoSnapshots":
        return GoSnapshots(self.settings, slot_count)

    def render_text(self, env_index: int) -> str:
        return format_board(self.get_board(env_index))

    def format_action(self, env_index: int, action: int) -> str:
        return format_vertex(action, self.settings.size)

    def get_info(self, env_index: int) -> dict[str, float]:
        return {}

    def get_record(self, env_index: int) -> GameRecord:
        """Return one game's moves so far, with its komi and its current score."""
        env_indices = np.array([env_index])
        komi = float(self.get_komi(env_indices)[0])
        moves = tuple(self.get_move_history(env_index))
        return GameRecord(self.settings.size, komi, moves, self.get_scores(env_indices)[0])

    def get_transcript(self, env_index: int) -> str:
        return self.get_record(env_index).format_sgf("self-play", "self-play")

    def state_dict(self) -> Arrays:
        """Return each game's actions, padded with -1. Checkpoints thus do not depend on the layout of STATE."""
        moves = np.full((len(self), self.settings.max_moves), -1, np.int16)
        for env_index in range(len(self)):
            moves[env_index, : self.move_number[env_index]] = [action for _, action in self.get_move_history(env_index)]
        return {"moves": moves}

    def load_state_dict(self, state: Arrays) -> np.ndarray:
        """Replay the saved games. Every game is restored exactly, so the returned array of indices is empty."""
        self.reset()
        for actions in state["moves"].T:
            self.play_actions(actions[actions >= 0], self._all_indices[actions >= 0])
        return self._all_indices[:0]

    def close(self) -> None:
        """Do nothing, since this environment holds only memory."""

    def copy_games(self, env_indices: np.ndarray, source: "Go", source_indices: np.ndarray) -> None:
        """Overwrite the games `env_indices` with the games `source_indices` of `source`, including their histories."""
        if source.settings.size != self.settings.size:
            raise ValueError(f"source must have board size {self.settings.size}, got {source.settings.size}")
        if len(env_indices) != len(source_indices):
            raise ValueError(
                f"source_indices must have the length of env_indices, {len(env_indices)}, got {len(source_indices)}"
            )
        self.reserve_history(source.histories.shape[1])
        batched.copy_games(
            self.states,
            self.histories,
            self._resolve_indices(env_indices),
            source.states,
            source.histories,
            source._resolve_indices(source_indices),
        )

    def view_with_settings(self, settings: GoSettings) -> "Go":
        """Return a view of these games that is observed and rewarded by `settings`, which must have the same size.

        The view is valid until the next move.
        """
        view = copy.copy(self)
        view.settings = settings
        return view

    def _resolve_indices(self, env_indices: np.ndarray | None) -> np.ndarray:
        # Indexing checks the bounds, which the kernels do not.
        return self._all_indices if env_indices is None else self._all_indices[env_indices]

    def reserve_history(self, entry_count: int) -> None:
        """Grow `histories`, if necessary, so that every game has capacity for `entry_count` entries."""
        capacity = self.histories.shape[1]
        if entry_count > capacity:
            histories = np.zeros((len(self), max(entry_count, 2 * capacity)), rules.HISTORY)
            histories[:, :capacity] = self.histories
            self.histories = histories


def as_go(env: VectorEnv) -> Go:
    """Narrow the type of `env` to `Go`, for code that supports no other environment."""
    assert isinstance(env, Go)
    return env


class GoSnapshots:
    """The `Snapshots` of Go, in which each slot is one game of a private environment."""

    def __init__(self, settings: GoSettings, slot_count: int) -> None:
        self._env = Go(settings, slot_count)

    def clone_states(self, slots: np.ndarray, env: VectorEnv, env_indices: np.ndarray) -> None:
        self._env.has_move_limit = as_go(env).has_move_limit
        self._env.copy_games(slots, as_go(env), env_indices)

    def step_states(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> StepResult:
        self._env.copy_games(slots, self._env, parent_slots)
        return self._env.step(actions, slots)
