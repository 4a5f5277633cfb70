"""The state of one rank's training: its components and its progress counters."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from muzero.agents import SearchAgent
from muzero.envs import VectorEnv
from muzero.formats import Arrays, Json
from muzero.networks import Network
from muzero.replay import ReplayBuffer
from muzero.sources import Actor, IterationStats, OfflineDataSource, Reanalyser, SelfPlaySource
from muzero.training.curriculum import Curriculum, StageSelection
from muzero.training.distributed import Communicator
from muzero.training.evaluation import TrainingEvaluator
from muzero.training.gate import NetworkGate
from muzero.training.learner import Learner
from muzero.training.loss import UnrolledLoss
from muzero.training.settings import EvalSettings


@dataclass
class TrainingTotals:
    """Counters over all ranks and all segments of the run. The field names are stored, and are logged as metrics."""

    games: int = 0  # self-play episodes that have ended
    env_steps: int = 0
    reanalysed: int = 0  # positions
    simulations: int = 0
    network_evaluations: int = 0
    simulator_calls: int = 0


class StageComponents(NamedTuple):
    """The components that a run has once for each active stage of its curriculum."""

    selfplay: SelfPlaySource
    replay_buffer: ReplayBuffer
    reanalyser: Reanalyser


@dataclass
class TrainingState:
    """What `SelfPlayLoop` operates on, and what `muzero.runtime.checkpointer.Checkpointer` saves and restores."""

    communicator: Communicator
    seed: int
    learner: Learner[Network]
    loss: UnrolledLoss
    gate: NetworkGate | None
    curriculum: Curriculum
    build_stage: Callable[[int], StageComponents]
    stage: int  # of the current iteration
    active_stages: dict[int, StageComponents]
    eval_settings: EvalSettings
    evaluator: TrainingEvaluator
    eval_agent: SearchAgent
    render_image: Callable[[SearchAgent, VectorEnv], bytes | None]  # a PNG of the self-play environments, or None
    offline_source: OfflineDataSource | None = None
    totals: TrainingTotals = field(default_factory=TrainingTotals)
    iteration_stats: IterationStats = field(default_factory=lambda: IterationStats(0))
    update_log: Arrays = field(default_factory=dict)  # the learner's, for the iteration in progress
    pending_metrics: Json | None = None  # a row of metrics that is logged once its evaluation has run
    local_env_steps: int = 0  # taken by this rank
    reached_score: float | None = None  # the score with which the current weights reached `train.stop_at`

    @property
    def actor(self) -> Actor:
        """The current stage's actor."""
        return self.active_stages[self.stage].selfplay.actor

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """The current stage's replay buffer."""
        return self.active_stages[self.stage].replay_buffer

    @property
    def networks(self) -> list[Network]:
        """The trained network, followed by its copies: the EMA and, with gating, the best network."""
        networks = [self.learner.network, self.learner.ema_network]
        if self.gate:
            networks.append(self.gate.best)
        return networks

    def get_training_counters(self) -> Json:
        """Return the run's step, time and totals, as models, checkpoints and rows of metrics record them."""
        counters = {"step": self.learner.step, "seconds": self.learner.seconds, **asdict(self.totals)}
        if self.reached_score is not None:
            counters["reached"] = self.reached_score
        return counters

    def activate_stages(self, selection: StageSelection) -> None:
        """Build the selected stages that are missing, and release all others."""
        stages = sorted({selection.current, *selection.retained})
        if self.active_stages.keys() - stages:
            self.learner.clear_graph_cache()
        self.active_stages = {stage: self.active_stages.get(stage) or self.build_stage(stage) for stage in stages}
        self.stage = selection.current

    def get_prefixed_stages(self) -> list[tuple[str, StageComponents]]:
        """Return each active stage's components, with the prefix of their arrays in a checkpoint."""
        return [
            (self.curriculum.get_checkpoint_prefix(stage), components)
            for stage, components in self.active_stages.items()
        ]

    def replace_replay_buffer(self, old_buffer: ReplayBuffer, new_buffer: ReplayBuffer) -> None:
        """Substitute `new_buffer` for `old_buffer` in its stage, on the same device."""
        new_buffer.set_device(*old_buffer.placement)
        for stage, components in self.active_stages.items():
            if components.replay_buffer is old_buffer:
                self.active_stages[stage] = components._replace(replay_buffer=new_buffer)

    def get_local_count(self, total: int) -> int:
        """Return this rank's part of `total`. The lowest ranks take the remainder."""
        count, remainder = divmod(total, self.communicator.world_size)
        return count + 1 if self.communicator.rank < remainder else count

    def get_remaining_env_steps(self) -> int:
        """Return how many steps remain of this rank's part of `train.env_steps`."""
        return max(0, self.get_local_count(self.learner.settings.env_steps or 2**62) - self.local_env_steps)
