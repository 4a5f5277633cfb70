"""The search agent for Go, which plays on any board size and captures dead stones before it passes."""

from dataclasses import replace

import numpy as np

from muzero.agents import AgentOutput, BaseAgent, SearchAgent
from muzero.envs import EnvConfig, VectorEnv
from muzero.envs.go import EMPTY, Go, GoSettings, as_go
from muzero.envs.go.features import MAX_INPUT_KOMI
from muzero.envs.go.regions import find_adjacent_points
from muzero.search import SearchResult, SearchRoots

_ALIVE_OWNERSHIP_THRESHOLD = -0.5  # at or below this ownership, an opponent's stone is alive and is not attacked
_MAX_CAPTURE_COST = 0.03  # the largest loss of value that is accepted to capture dead stones instead of passing


def get_training_env_config(agent: BaseAgent) -> GoSettings:
    """Return the settings that `agent` was trained with, or the defaults if it was not trained on Go."""
    return agent.training_env_config if isinstance(agent.training_env_config, GoSettings) else GoSettings()


class GoAgent(SearchAgent):
    """A `SearchAgent` that can play at a board size and komi other than those of its training."""

    training_env_config: GoSettings
    min_board_size: int | None = None  # the smallest of `selfplay.sizes`, if it was trained on several to the end

    def get_mismatch_warning(self, env_config: EnvConfig) -> str | None:
        assert isinstance(env_config, GoSettings)
        training_config = self.training_env_config
        max_size = training_config.size
        min_size = self.min_board_size or max_size
        if training_config.supports_komi(env_config.komi) and min_size <= env_config.size <= max_size:
            return None
        sizes = f"{max_size}x{max_size}"
        if self.min_board_size:
            sizes = f"{min_size}x{min_size} to {sizes}"
        has_komi_input = training_config.features == "komi"
        komi = f"a komi of up to {MAX_INPUT_KOMI}" if has_komi_input else f"komi {training_config.komi:g}"
        return f"was trained on {sizes} Go, {komi}, and will misjudge {env_config.title}"

    def view_env(self, env: Go) -> Go:
        """Return a view of `env` with the input planes and rewards that the network was trained on."""
        return env.view_with_settings(replace(self.training_env_config, size=env.settings.size, komi=env.settings.komi))

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        env = self.view_env(as_go(env))
        output = super().act(env, env_indices, rng_keys)
        if output.search_result and not self.explore:
            self.capture_before_passing(env, env_indices, output.search_result)
        return output

    def capture_before_passing(self, env: Go, env_indices: np.ndarray, result: SearchResult) -> None:
        """Replace passes in `result.action`, in place, with moves that attack dead stones.

        Capturing dead stones does not raise the value of a won game, so search alone may leave them. Where the action
        is a pass, this searches again among the liberties of the opponent's stones that the network does not predict
        to be alive, and plays the best of those if it loses less than `_MAX_CAPTURE_COST`. `result` has one row for
        each of `env_indices`.
        """
        num_points = env.settings.num_points
        pass_rows = np.flatnonzero(result.action == num_points)
        if not len(pass_rows):
            return
        pass_indices = env_indices[pass_rows]
        roots = SearchRoots(*env.get_observations(pass_indices), env, pass_indices)
        opponent_stones = np.array(
            [~np.isin(env.get_board(index), (EMPTY, env.to_play[index])) for index in pass_indices]
        )
        ownership = self.network.predict_ownership(roots.observation, num_points).reshape(opponent_stones.shape)
        dead_stones = opponent_stones & (ownership > _ALIVE_OWNERSHIP_THRESHOLD)
        adjacent_points = find_adjacent_points(dead_stones).reshape(len(pass_rows), -1)
        attack_mask = roots.legal_action_mask & np.pad(adjacent_points, ((0, 0), (0, 1)))
        can_attack = attack_mask.any(axis=1)
        if can_attack.any():
            self.allocate_for_env(env, self.max_batch_size or len(env))
            attack_rows = pass_rows[can_attack]
            attack_result = self.run_search(roots._replace(legal_action_mask=attack_mask).select_rows(can_attack), None)
            is_accepted = attack_result.value > result.value[attack_rows] - _MAX_CAPTURE_COST
            result.action[attack_rows[is_accepted]] = attack_result.action[is_accepted]
