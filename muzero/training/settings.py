"""The `train` and `eval` sections of the config, and the learning rate schedule."""

import math
from dataclasses import dataclass

from muzero.errors import UserError
from muzero.formats import Json
from muzero.settings import Settings, make_choice_field, make_range_field

_WARMUP_STEPS = 20  # of the learning rate
_FINAL_LR_FRACTION = 0.05
_MAX_WARMUP_FRACTION = 0.2  # of a budget in minutes, for the replay buffer's warm-up


@dataclass(frozen=True)
class TrainSettings(Settings):
    steps: int | None = make_range_field(None, 1)
    """The budget in updates, which is reproducible. Setting one of `steps` and `minutes` clears the other."""
    minutes: float | None = make_range_field(5.0, 0.001)
    """The budget in training time, over all resumes. It includes the warm-up, but not start-up or evaluations."""
    env_steps: int | None = make_range_field(None, 1)
    """The maximum environment steps over all ranks, including the warm-up but not evaluation. Updates continue after
    it is reached."""
    stop_at: float | None = make_range_field(None, -1e15)
    """The target score: end the run at the first of its `eval.times` evaluations that reaches this mean return, or
    this fraction of the match points."""
    init: str | None = None
    """Initial weights: those of this agent, trained at any `env.size`. The network may have more blocks and, for
    `task=go`, more channels and more planes than `tactical`. It may differ in nothing else."""
    batch_size: int = make_range_field(128, 1)
    """Positions in each update."""
    replay_ratio: float = make_range_field(1.0, 0.001, 10**6)
    """Positions sampled for each environment step."""
    unroll: int = make_range_field(3, 1, 64)
    """The number of unroll steps of the dynamics in the loss. MuZero only."""
    optimizer: str = make_choice_field("muon", "adamw", "shampoo")
    """`muon` or `shampoo` for the hidden layers and AdamW for the rest, or `adamw` for all. Shampoo is cheaper for
    dense layers on a CPU."""
    learning_rate: float = make_range_field(5e-3, 1e-8, 10)
    """The peak learning rate. It is reached after 20 steps, and decays to 5% over the second half of the budget."""
    weight_decay: float = make_range_field(0.1, 0, 1)
    """Decoupled weight decay, as in AdamW."""
    average_decay: float = make_range_field(0.98, 0, 0.99999)
    """The EMA decay, for each update, of the target network, which plays and is saved."""
    root_weight: float = make_range_field(1.0, 0.001)
    """The weight of the losses at depth 0. The later depths have a total weight of 1. MuZero only."""
    value_weight: float = make_range_field(1.0, 0)
    """The weight of the value loss. The policy loss has weight 1."""
    ownership_weight: float = make_range_field(2.0, 0)
    """The weight of the ownership loss. The policy loss has weight 1."""
    consistency_weight: float = make_range_field(0.0, 0)
    """The weight of the consistency loss: predicted hidden states must
    [resemble the real ones](how-it-works.md#training)."""
    entropy_weight: float = make_range_field(0.0, 0)
    """The weight of the policy's entropy bonus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            values = "neither" if self.steps is None else f"steps={self.steps} and minutes={self.minutes}"
            raise UserError(f"steps or train.minutes must be set, and not both: got {values}.")

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent after `step` updates and `seconds` of training."""
        return min(1.0, step / self.steps if self.steps else seconds / self.max_seconds)

    @property
    def max_seconds(self) -> float:
        """The time budget, which is infinite where the budget is in steps."""
        return 60 * (self.minutes or math.inf)

    @property
    def max_warmup_seconds(self) -> float:
        """The self-play time after which learning starts even with fewer than `replay.warmup` positions."""
        return _MAX_WARMUP_FRACTION * self.max_seconds

    def is_target_score_reached(self, score: float | None) -> bool:
        """Return whether `stop_at` is set and an evaluation's `score` is at least that."""
        return self.stop_at is not None and score is not None and score >= self.stop_at

    def get_stored_progress(self, counters: Json) -> float:
        """Return the progress that the `counters` of a model or checkpoint record. It is 1 if they reach `stop_at`."""
        if self.is_target_score_reached(counters.get("reached")):
            return 1.0
        return self.get_progress(counters["step"], counters["seconds"])

    def get_learning_rate(self, step: int, seconds: float) -> float:
        """Return the scheduled learning rate: a linear warm-up, constant for half the budget, then a linear decay."""
        decay = min(1.0, _FINAL_LR_FRACTION + (1 - _FINAL_LR_FRACTION) * 2 * (1 - self.get_progress(step, seconds)))
        return self.learning_rate * min(1.0, (step + 1) / _WARMUP_STEPS) * decay


@dataclass(frozen=True)
class EvalSettings(Settings):
    times: int = make_range_field(10, 1, 10_000)
    """The number of evaluations, snapshots and sample games, spread evenly over the budget."""
    opponent: str = "random"
    """Two players: any agent that plays the game, at `search.simulations`. It cannot be `gtp:`, since a stored config
    must never run a command."""
    games: int = make_range_field(32, 0, 10**6)
    """Games or episodes in each evaluation, up to 1,000,000. 0 disables evaluation."""
    simulations: int = make_range_field(32, 1, 100_000)
    """The model's default number of simulations in every command that plays."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.opponent.startswith("gtp:"):  # configs are stored and shared, so they never hold a command
            raise UserError("opponent cannot be a gtp: command. Use `muzero match` on the run's snapshots.")
