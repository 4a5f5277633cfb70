"""The config keys of `muzero alphago`. The defaults are for 9x9 on a CPU."""

from dataclasses import dataclass, field

from muzero.networks import NetworkSettings
from muzero.runtime.settings import RunSettings, TrainerSettings
from muzero.settings import Settings, make_range_field
from muzero.training.settings import TrainSettings

STAGES = "policy", "rollout", "reinforce", "value"


@dataclass(frozen=True)
class AlphaGoNetworkSettings(Settings):
    """The architecture of the policy and value networks."""

    channels: int = make_range_field(32, 8, 1024)
    """Channels of the residual tower."""
    blocks: int = make_range_field(6, 0, 64)
    """Residual blocks in the tower."""
    ownership: bool = True
    """Also predict the final owner of each point. Without this auxiliary target, few games train no useful value."""

    def __post_init__(self) -> None:
        self.network_settings  # noqa: B018 (building them validates the fields)

    @property
    def network_settings(self) -> NetworkSettings:
        return NetworkSettings(self.channels, self.blocks, ownership=self.ownership)


@dataclass(frozen=True)
class StageSettings(Settings):
    """The optimisation settings that every stage has."""

    steps: int = make_range_field(3000, 1)
    """The number of gradient updates."""
    batch_size: int = make_range_field(256, 1, 10**6)
    """Positions in one update, in total over the ranks."""
    learning_rate: float = make_range_field(4e-3, 1e-8, 10)
    """The peak learning rate."""
    weight_decay: float = make_range_field(0.05, 0, 1)
    """The optimiser's weight decay."""

    def make_train_settings(self) -> TrainSettings:
        """Return the learner's settings for this stage, except for the batch size, which depends on the ranks."""
        return TrainSettings(self.steps, None, learning_rate=self.learning_rate, weight_decay=self.weight_decay)


@dataclass(frozen=True)
class PolicyStageSettings(StageSettings):
    """The supervised policy network, which predicts the moves in game records."""

    init: str | None = None
    """Another AlphaGo run, whose policy initialises this one. Set a new `seed`, or it samples the same batches."""


@dataclass(frozen=True)
class RolloutStageSettings(StageSettings):
    """The linear rollout policy, which predicts the moves in game records."""

    steps: int = make_range_field(1000, 1)
    """The number of gradient updates."""
    batch_size: int = make_range_field(1024, 1, 10**6)
    """Positions in one update, in total over the ranks."""
    learning_rate: float = make_range_field(0.03, 1e-8, 10)
    """The peak learning rate."""
    weight_decay: float = make_range_field(0.01, 0, 1)
    """The optimiser's weight decay."""


@dataclass(frozen=True)
class ReinforceStageSettings(StageSettings):
    """The policy network that REINFORCE trains against a pool of its earlier versions."""

    steps: int = make_range_field(400, 1)
    """The number of gradient updates."""
    learning_rate: float = make_range_field(1e-3, 1e-8, 10)
    """The peak learning rate."""
    kernel_rate: float = make_range_field(0.1, 0, 1)
    """The learning rate of the convolutions, as a fraction of `learning_rate`."""
    weight_decay: float = make_range_field(0.0, 0, 1)
    """The optimiser's weight decay."""
    games: int = make_range_field(32, 2, 10**6)
    """Games in one iteration, in total over the ranks."""
    updates: int = make_range_field(4, 1, 10**4)
    """Gradient updates in one iteration."""
    pool_rounds: int = make_range_field(20, 1)
    """Iterations between two additions to the opponent pool."""


@dataclass(frozen=True)
class ValueStageSettings(StageSettings):
    """The value network, which predicts the outcomes of self-play games."""

    steps: int = make_range_field(800, 1)
    """The number of gradient updates."""
    learning_rate: float = make_range_field(3e-3, 1e-8, 10)
    """The peak learning rate."""
    games: int = make_range_field(40_000, 100, 10**9)
    """The number of self-play games, each of which gives one training position."""


@dataclass(frozen=True)
class AlphaGoSearchSettings(Settings):
    """The search of a finished run's agent."""

    simulations: int = make_range_field(800, 1, 100_000)
    """Simulations for each move."""
    rollout_weight: float = make_range_field(0.5, 0, 1)
    """The paper's λ: a leaf's value is (1 - λ) · value network + λ · rollout outcome."""
    temperature: float = make_range_field(0.67, 0.01, 100)
    """The softmax temperature of the priors."""
    c1: float = make_range_field(2.5, 0)
    """The PUCT exploration constant. With values from 0 to 1, 2.5 corresponds to the paper's 5."""


@dataclass(frozen=True)
class AlphaGoSettings(Settings):
    """The config of an AlphaGo run."""

    seed: int = make_range_field(0, 0, 2**63 - 1)
    """The seed of the initial weights and of all sampling."""
    size: int = make_range_field(9, 2, 19)
    """The board size. Records of other sizes are skipped and reported, like unreadable ones."""
    komi: float = make_range_field(7.5, -1000, 1000)
    """The komi of self-play."""
    held_out: float = make_range_field(0.05, 0.001, 0.5)
    """The validation fraction: the fraction of the games that is never trained on."""
    network: AlphaGoNetworkSettings = field(default_factory=AlphaGoNetworkSettings)
    policy: PolicyStageSettings = field(default_factory=PolicyStageSettings)
    rollout: RolloutStageSettings = field(default_factory=RolloutStageSettings)
    reinforce: ReinforceStageSettings = field(default_factory=ReinforceStageSettings)
    value: ValueStageSettings = field(default_factory=ValueStageSettings)
    search: AlphaGoSearchSettings = field(default_factory=AlphaGoSearchSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    run: RunSettings = field(default_factory=RunSettings)
