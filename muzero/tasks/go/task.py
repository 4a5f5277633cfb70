"""The `Task` for Go."""

from dataclasses import fields
from functools import cached_property

import numpy as np

from muzero.agents import SearchAgent
from muzero.envs import EnvironmentSpec, VectorEnv
from muzero.envs.go import BLACK, Go, GoSettings, as_go
from muzero.envs.go.features import MAX_INPUT_KOMI
from muzero.envs.go.randomized import RandomizedGo
from muzero.errors import UserError
from muzero.inference import FrozenNetwork
from muzero.networks import Network
from muzero.search import SearchSettings
from muzero.storage import expand_user_path
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.archive import GoArchive
from muzero.tasks.go.curriculum import BoardSizeCurriculum
from muzero.tasks.go.network import build_go_network
from muzero.tasks.task import TWO_PLAYER_KEYS, Task


class GoTask(Task):
    """Go, whose defaults are those of the config schema itself."""

    name = "go"
    title = "Go"
    player_count = 2
    default_preset = "go9"
    has_thread_workers = True
    derives_spec_from_config = True
    supports_widening = True  # each layer reads one vector of channels, to which more can be appended
    keys = TWO_PLAYER_KEYS | {
        *(f"env.{key.name}" for key in fields(GoSettings)),
        *(f"selfplay.{name}" for name in ("settled_value", "start_size", "grow_until", "symmetries")),
        *("selfplay.sizes", "selfplay.komi_spread", "selfplay.handicaps", "data.records", "data.share"),
        *("selfplay.full_up_to", "selfplay.workers"),
        *("network.ownership", "train.ownership_weight", "replay.symmetries"),
    }

    @cached_property
    def env_config(self) -> GoSettings:
        return GoSettings(**{key.name: getattr(self.settings.env, key.name) for key in fields(GoSettings)})

    @cached_property
    def curriculum(self) -> BoardSizeCurriculum:
        selfplay = self.settings.selfplay
        full_size = self.env_config.size
        start_size = full_size if self.settings.data.records else selfplay.start_size or full_size
        return BoardSizeCurriculum(self.env_config, selfplay, start_size)

    def create_env(self, count: int, size: int = 0, workers: int = 0) -> Go:
        selfplay = self.settings.selfplay
        env_config = self.curriculum.get_env_config(size or self.env_config.size)
        komi_spread = selfplay.komi_spread if env_config.features == "komi" else 0.0
        env: Go
        if komi_spread or selfplay.handicaps:
            env = RandomizedGo(env_config, count, komi_spread, selfplay.handicaps)
        else:
            env = Go(env_config, count)
        env.num_threads = workers
        return env

    def open_archive(self) -> GoArchive | None:
        path = self.settings.data.records
        return GoArchive(expand_user_path(path), self.env_config) if path else None

    def validate_settings(self) -> None:
        sizes = self.settings.selfplay.sizes
        custom = self.settings.custom
        komi = self.env_config.komi
        has_komi_input = self.env_config.features == "komi"
        if sizes and not 2 <= min(sizes) <= max(sizes) == self.env_config.size:
            raise UserError(
                f"selfplay.sizes must be from 2 to env.size={self.env_config.size} and include it, got {list(sizes)}."
            )
        if sizes and self.settings.data.records:
            raise UserError(
                f"selfplay.sizes must be empty with data.records, which are read at one board size, got {list(sizes)}."
            )
        if has_komi_input and (custom.representation or custom.dynamics):
            key = "custom.representation" if custom.representation else "custom.dynamics"
            raise UserError(
                f"{key} must be null with env.features=komi, got {custom.representation or custom.dynamics}: "
                "only the built-in networks carry the komi in their hidden states."
            )
        if has_komi_input and abs(komi) > MAX_INPUT_KOMI:
            raise UserError(
                f"env.komi must be from {-MAX_INPUT_KOMI} to {MAX_INPUT_KOMI} with env.features=komi, got {komi:g}."
            )
        min_size = min([self.curriculum.get_stage(0), *sizes])
        if abs(komi) >= min_size**2:
            raise UserError(
                f"env.komi must be less than {min_size**2} in magnitude on a {min_size}x{min_size} board, "
                f"got {komi:g}: one side can never win, so self-play gives no learning signal."
            )

    def check_env(self) -> str:
        return f"{self.env_config.size}x{self.env_config.size} Go"

    def build_network(self, spec: EnvironmentSpec) -> Network:
        return build_go_network(
            self.settings.network, spec.frame_spec.shape[-1], dynamics=self.settings.unroll_steps > 0
        )

    def get_snapshot_bytes(self) -> int:
        return Go.compute_bytes_per_game(self.env_config)

    def build_agent(
        self, network: FrozenNetwork, search: SearchSettings, explore: bool = False, groups: int = 1
    ) -> GoAgent:
        agent = GoAgent(network, self.env_config, search, explore, groups)
        agent.min_board_size = min(self.settings.selfplay.sizes, default=None)
        return agent

    def render_predictions(self, agent: SearchAgent, games: VectorEnv) -> bytes:
        """Return a PNG of the policy and ownership in the shortest game, the longest, and two between."""
        from muzero.report.go_figures import render_policy_and_ownership  # matplotlib is slow to import

        env = as_go(games)
        order = np.argsort(env.move_number)
        env_indices = order[np.unique(np.linspace(0, len(order) - 1, 4).astype(int))]
        observation, legal_mask = env.get_observations(env_indices)
        player_signs = np.where(env.to_play[env_indices] == BLACK, 1, -1)
        policies = agent.network.predict_policy(observation, legal_mask)
        ownership = player_signs[:, None] * agent.network.predict_ownership(observation, env.settings.num_points)
        boards = [env.get_board(env_index) for env_index in env_indices]
        return render_policy_and_ownership(boards, env.to_play[env_indices].tolist(), policies, ownership)

    def get_scoring_arguments(self, run: str) -> str:
        return f"match {run} gnugo"
