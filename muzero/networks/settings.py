"""The `network` section of a config."""

from dataclasses import dataclass

from muzero.errors import UserError
from muzero.settings import Settings, make_choice_field, make_range_field


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The architecture and sizes of a network's modules."""

    channels: int = make_range_field(32, 8, 1024)
    """Channels of the convolutional layers; a multiple of 8."""
    blocks: int = make_range_field(4, 0, 64)
    """Residual blocks in the representation function."""
    dynamics_blocks: int = make_range_field(2, 0, 64)
    """Residual blocks in the dynamics function; MuZero only."""
    ownership: bool = True
    """For a task that scores territory: predict each point's final owner, and use the predicted area in the value."""
    latent: str = make_choice_field("vector", "grid")
    """Form of the hidden state: `vector`, or `grid`, which keeps an image's spatial layout and convolves it."""
    width: int = make_range_field(128, 8, 8192)
    """Hidden size: the features of a vector hidden state, and of the heads; a multiple of 8."""
    gated: bool = False
    """Make the layers of a vector hidden state [gated and normalised](how-it-works.md#networks-for-the-other-tasks).
    The dynamics then have at least one block."""
    sprites: bool = False
    """For ALE games, instead of convolutions: project `network.channels` features of each non-background patch onto
    `network.grid`² DCT terms. The hidden state is a vector, and the dynamics have at least one block."""
    cosines: int | None = make_range_field(None, 1, 64)
    """Only in runs from before format 3: the DCT frequencies along each side of an image that dense layers read."""
    rows: bool = True
    """Encode a [table](own-problem.md#observations) that has a row for each action row by row, with `network.channels`
    features for each."""
    grid: int = make_range_field(10, 1, 64)
    """Maximum spatial size of the hidden state: images are halved until no side exceeds it."""
    stem_blocks: int = make_range_field(0, 0, 16)
    """Residual blocks after each halving of an image."""
    bins: int | None = make_range_field(601, 3, 10_001)
    """Bins of the categorical value and reward. Null gives 51, or a loss, a draw and a win for OpenSpiel."""
    support: float | None = make_range_field(300.0, 0.1, 1e6)
    """The bins span ±support on the scale h(x) = ±(√(abs(x) + 1) - 1) + 0.001x, where x is in the rewards'
    [unit](own-problem.md#units). Null gives 7, or the range from a loss to a win for OpenSpiel."""
    knee: float | None = make_range_field(None, 0.001, 1e6)
    """Linear range of the bins: beyond it they are spaced geometrically, so that small values are precise too."""
    blur: float = make_range_field(0.0, 0, 10)
    """Standard deviation, in bins, of Gaussian (HL-Gauss) targets; 0 for two-hot targets on the nearest two bins."""
    codes: int = make_range_field(0, 0, 1024)
    """Codebook size: the number of Stochastic MuZero's chance outcomes; 0 for a deterministic model."""
    value_prefix: bool = False
    """For one player, as in EfficientZero: an LSTM predicts reward sums, and is reset every `train.unroll` steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("channels", "width"):
            if getattr(self, name) % 8:
                raise UserError(f"{name} must be a multiple of 8, not {getattr(self, name)}.")
