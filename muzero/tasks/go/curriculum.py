"""Go's curriculum: the board grows during a run, and several sizes may alternate. A stage is a board size."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from muzero.envs.go import GoSettings
from muzero.schema import SelfPlayConfig
from muzero.training.curriculum import StageSelection


@dataclass(frozen=True)
class BoardSizeCurriculum:
    """The `Curriculum` of Go. The weights carry over to each larger board, whose replay buffer and games are new."""

    env_config: GoSettings  # at the full size
    settings: SelfPlayConfig
    start_size: int

    def get_stage(self, progress: float) -> int:
        """Return the largest board size at `progress`, the completed fraction of the run.

        The size grows by 2 at equal intervals, skips those that `selfplay.sizes` omits, and is full at
        `selfplay.grow_until`.
        """
        sizes = [*range(self.start_size, self.env_config.size, 2), self.env_config.size]
        sizes = [size for size in sizes if size in (sizes[0], *(self.settings.sizes or sizes))]
        return sizes[int(min(1, progress / self.settings.grow_until) * (len(sizes) - 1))]

    def select_stages(self, progress: float, iteration_index: int, active_stages: Collection[int]) -> StageSelection:
        """Cycle through `selfplay.sizes`, one for each iteration, capped at the size that the board has reached."""
        max_size = max(self.get_stage(progress), *active_stages)
        cycle = [min(size, max_size) for size in self.settings.sizes] or [max_size]
        # A new largest size is played at once, since a checkpoint records growth only through its active stages.
        current_size = cycle[iteration_index % len(cycle)] if max_size in active_stages else max_size
        return StageSelection(current_size, [size for size in active_stages if size in cycle])

    def get_env_config(self, stage: int) -> GoSettings:
        return replace(self.env_config, size=stage)

    def get_selfplay_settings(self, stage: int) -> SelfPlayConfig:
        """Return the self-play settings for board size `stage`.

        Each doubling of the area beyond `selfplay.full_up_to` halves the games, and doubles their moves per iteration.
        """
        settings = self.settings
        if not (settings.sizes and settings.full_up_to):
            return settings
        doubling_count = max(1, stage**2 // settings.full_up_to**2).bit_length() - 1
        factor = math.gcd(settings.games, 2**doubling_count)
        return replace(settings, games=settings.games // factor, moves=settings.moves * factor)

    def get_checkpoint_prefix(self, stage: int) -> str:
        return f"{stage}x{stage}-" if self.settings.sizes else ""

    def get_metrics(self, stage: int) -> dict[str, float]:
        return {"selfplay/board_size": stage}
