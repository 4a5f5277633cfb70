"""The Go environment for self-play with a random komi and handicap in each game."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from muzero import rng
from muzero.envs.go import handicap
from muzero.envs.go.features import MAX_INPUT_KOMI
from muzero.envs.go.games import Go, GoSettings
from muzero.envs.go.rules import BLACK, WHITE
from muzero.envs.go.sgf import GameRecord
from muzero.formats import Arrays

_RNG_STREAM = 1000  # folded into a game's key, and distinct from the streams that self-play uses
_DRAWS_PER_GAME = 5
_WIDE_KOMI_FRACTION = 0.1  # of the games, which draw their komi from a wider distribution
_WIDE_KOMI_SCALE = 5  # the factor on the standard deviation in those games
_POINTS_PER_HANDICAP_STONE = 14.0  # about twice the fair komi
_COMPENSATED_FRACTION = 0.6  # of the handicap games, in which the komi compensates for the stones


class RandomizedGo(Go):
    """Go in which each game's key determines its komi and handicap.

    Args:
        komi_spread: The standard deviation of the komi on 9x9. It is proportional to the board's side.
        handicap_fraction: The fraction of games that have a handicap.
    """

    def __init__(self, settings: GoSettings, num_envs: int, komi_spread: float, handicap_fraction: float) -> None:
        self._komi_spread = komi_spread
        self._handicap_fraction = handicap_fraction
        self._rng_keys = np.zeros(num_envs, np.uint64)
        self._handicap_counts = np.zeros(num_envs, np.int64)
        super().__init__(settings, num_envs)

    def reset(
        self, env_indices: np.ndarray | None = None, rng_keys: np.ndarray | None = None, setup: np.ndarray | None = None
    ) -> None:
        """Restart games. Without `rng_keys`, each keeps its komi and handicap. `setup` is not used."""
        env_indices = self._resolve_indices(env_indices)
        if rng_keys is not None:
            self._rng_keys[env_indices] = rng_keys
        super().reset(env_indices)
        draw_indices = np.tile(np.arange(_DRAWS_PER_GAME), len(env_indices))
        draws = rng.sample_uniform_batch(self._rng_keys[env_indices].repeat(_DRAWS_PER_GAME), _RNG_STREAM, draw_indices)
        for env_index, game_draws in zip(
            env_indices.tolist(), draws.reshape(-1, _DRAWS_PER_GAME).tolist(), strict=True
        ):
            self._randomize_game(env_index, game_draws)

    def _randomize_game(self, env_index: int, draws: list[float]) -> None:
        """Set the handicap and komi of a game that has just been reset, from uniform `draws` in [0, 1)."""
        komi_draw, wide_draw, handicap_draw, stone_count_draw, compensation_draw = draws
        settings = self.settings
        size = settings.size
        scale = _WIDE_KOMI_SCALE if wide_draw < _WIDE_KOMI_FRACTION else 1
        komi_offset = NormalDist().inv_cdf(max(komi_draw, 1e-9)) * self._komi_spread * size / 9 * scale

        max_stone_count = min(handicap.get_max_fixed_handicap(size), size // 3)
        stone_count = 0
        if handicap_draw < self._handicap_fraction and max_stone_count > 1:
            stone_count = 2 + int(stone_count_draw * (max_stone_count - 1))
            board = np.zeros(settings.num_points, np.uint8)
            board[handicap.get_fixed_points(size, stone_count)] = BLACK
            super().reset(np.array([env_index]), setup=board)
            self.set_player_to_move(env_index, WHITE)
            if compensation_draw < _COMPENSATED_FRACTION:
                komi_offset += _POINTS_PER_HANDICAP_STONE * (stone_count - 1)
        self._handicap_counts[env_index] = stone_count

        max_komi = min(MAX_INPUT_KOMI, settings.num_points - 0.5)
        komi = min(max_komi, max(-max_komi, settings.komi + round(2 * komi_offset) / 2))
        self.states["extra_komi"][env_index] = komi - settings.komi if self._komi_spread > 0 else 0.0

    def get_record(self, env_index: int) -> GameRecord:
        stone_count = int(self._handicap_counts[env_index])
        points = handicap.get_fixed_points(self.settings.size, stone_count) if stone_count else []
        return replace(super().get_record(env_index), setup=tuple((BLACK, point) for point in points))

    def state_dict(self) -> Arrays:
        return super().state_dict() | {"keys": self._rng_keys}

    def load_state_dict(self, state: Arrays) -> np.ndarray:
        self._rng_keys[:] = state["keys"]
        return super().load_state_dict(state)
