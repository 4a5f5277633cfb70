"""The settings of the replay buffer, its sampling and the value targets."""

from dataclasses import dataclass

from muzero.errors import UserError
from muzero.settings import Settings, make_range_field


@dataclass(frozen=True)
class ReplaySettings(Settings):
    """The `replay.*` config keys."""

    capacity: int = make_range_field(200_000, 1000)
    """The capacity of the replay buffer, in positions."""
    warmup: int = make_range_field(2000, 1)
    """The number of positions collected before learning starts; 20,000 for `control`. Warm-ups take at most a fifth
    of `train.minutes`."""
    window: float = make_range_field(0.5, 0.001, 1)
    """The replay window: sample from this newest fraction of all positions played, up to the capacity."""
    priority_alpha: float = make_range_field(0.0, 0, 1)
    """Prioritised replay: sample each position in proportion to its last value error, raised to this power."""
    priority_beta: float = make_range_field(1.0, 0, 1)
    """The initial exponent of the importance weights, which is annealed to 1 over the training budget. Weights are
    clipped from below at a tenth of the batch's largest."""
    symmetries: bool = True
    """Tasks with dihedral symmetry (`go`): augment each sample with a random rotation and reflection."""
    shift: int = make_range_field(0, 0, 64)
    """Random shift augmentation: translate each sampled image by up to this many pixels. If the encoder subtracts a
    background, as for ALE games, the background stays fixed."""
    td_steps: int = make_range_field(1000, 1, 10**6)
    """The maximum number of steps that the value target looks ahead before it bootstraps."""
    td_lambda: float = make_range_field(0.9, 0, 1)
    """The λ of the TD(λ) value target; 1 is the Monte Carlo return, or the game's result."""
    doubt_below: float = make_range_field(0.0, 0, 1)
    """The trace cut threshold: once Reanalyse gives a played action less than this fraction of the best action's
    probability, the return is cut there in proportion, and the search value replaces it; MuZero only."""
    horizon_age: int | None = make_range_field(None, 1)
    """EfficientZero's off-policy correction: a position's value target looks one step less ahead each time that this
    many newer positions have been played."""
    search_value_from: float | None = make_range_field(None, 0, 1)
    """EfficientZero V2: from this fraction of the training budget on, the value target of an old position is its
    reanalysed search value; MuZero only."""
    search_value_age: int = make_range_field(5000, 0)
    """The age, in newer positions played, from which `replay.search_value_from` counts a position as old."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup > self.capacity:
            raise UserError(f"warmup ({self.warmup}) cannot exceed replay.capacity ({self.capacity}).")
