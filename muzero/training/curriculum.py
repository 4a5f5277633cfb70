"""Curricula, which select the version of a task's environment that self-play uses in each iteration."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from muzero.envs import EnvConfig
from muzero.sources import SelfPlaySettings


class StageSelection(NamedTuple):
    """The stages that are active during one iteration."""

    current: int  # the stage of this iteration
    retained: Collection[int] = ()  # other stages whose environments and replay buffers later iterations will use


class Curriculum(Protocol):
    """A schedule of stages.

    A stage is an integer that identifies one version of the environment, and has its own actor and replay buffer.
    """

    def get_stage(self, progress: float) -> int:
        """Return the most advanced stage that is due once the fraction `progress` of the budget is spent."""

    def select_stages(self, progress: float, iteration_index: int, active_stages: Collection[int]) -> StageSelection:
        """Return the stage for an iteration, and which of the `active_stages` to retain."""

    def get_env_config(self, stage: int) -> EnvConfig: ...

    def get_selfplay_settings(self, stage: int) -> SelfPlaySettings: ...

    def get_checkpoint_prefix(self, stage: int) -> str:
        """Return the prefix that distinguishes this stage's arrays from those of the other retained stages."""

    def get_metrics(self, stage: int) -> dict[str, float]:
        """Return the metrics that describe `stage` in an iteration's row."""


@dataclass(frozen=True)
class ConstantCurriculum:
    """One environment throughout, as stage 0."""

    env_config: EnvConfig
    selfplay_settings: SelfPlaySettings

    def get_stage(self, progress: float) -> int:
        return 0

    def select_stages(self, progress: float, iteration_index: int, active_stages: Collection[int]) -> StageSelection:
        return StageSelection(0)

    def get_env_config(self, stage: int) -> EnvConfig:
        return self.env_config

    def get_selfplay_settings(self, stage: int) -> SelfPlaySettings:
        return self.selfplay_settings

    def get_checkpoint_prefix(self, stage: int) -> str:
        return ""

    def get_metrics(self, stage: int) -> dict[str, float]:
        return {}
