"""The settings of a gymnasium environment: every choice that changes what a score means."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from muzero.errors import UserError
from muzero.formats import FORMAT_VERSION, FormatFeatures, Json, get_format_features
from muzero.settings import Settings, make_range_field

if TYPE_CHECKING:
    from muzero.envs.gym.sync_vector_env import SyncVectorEnv

UNBOUNDED_THRESHOLD = 1e30  # a bound of at least this magnitude, such as the largest float32, counts as missing


@dataclass(frozen=True)
class GymKeys(Settings):
    """The config keys under `env` that apply to gymnasium environments."""

    id: str = "CartPole-v1"
    """The environment: `go`, or a [gymnasium id or a game](own-problem.md)."""
    kwargs: Json = field(default_factory=dict)
    """Keyword arguments for the environment's constructor, as in `env.kwargs.is_slippery=false`."""
    discount: float = make_range_field(0.997, 0.01, 1)
    """One player: the discount factor per step, up to 1."""
    frames: int = make_range_field(1, 1, 64)
    """Frame stack: the number of most recent frames that the network receives."""
    max_steps: int | None = make_range_field(None, 1)
    """The time limit of an episode, in steps. With null, the environment's own limit, or 10,000 if it has none.
    Dice rolls do not count."""
    clip_rewards: bool = False
    """Reward clipping: learn from the sign of each reward."""
    life_loss: bool = False
    """One player, terminal on life loss: a drop in `info["lives"]` ends the episode for learning, not the game."""
    levels: int = make_range_field(7, 2, 1001)
    """The number of action bins: the values that each element of a continuous action can take."""
    action_range: list[float] = field(default_factory=list)
    """`[LOW,HIGH]`: the bounds that a `Box` action lacks. Required for such an action, and refused for any other."""
    factored: bool = False
    """Factored policy: one distribution for each part of a `MultiDiscrete` space, even if it has 10,000 combinations
    or fewer."""
    frame_skip: int = make_range_field(4, 1, 64)
    """Atari: the number of emulator frames in a step."""
    sticky: float = make_range_field(0.0, 0, 0.99)
    """Atari, sticky actions: the probability that the previous action repeats (`repeat_action_probability`)."""
    noops: int = make_range_field(30, 0, 1000)
    """Atari: the maximum number of no-op actions at the start of a game."""
    max_frames: int = make_range_field(108_000, 1, 2**31 - 1)
    """Atari: the maximum number of emulator frames in a game."""
    screen: int = make_range_field(96, 8, 210)
    """Atari, screen size: the side of a frame in pixels."""
    grey: bool = False
    """Atari: whether frames are grayscale instead of RGB."""
    centre_rows: bool = False
    """Atari, only in stored runs: shift the median of each row of pixels to mid-grey."""
    action_planes: bool = False
    """Atari: add to each frame a plane that holds the action that led to it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        bounds = self.action_range
        if bounds and not (len(bounds) == 2 and -UNBOUNDED_THRESHOLD < bounds[0] < bounds[1] < UNBOUNDED_THRESHOLD):
            raise UserError(f"action_range must be [LOW,HIGH], two finite numbers with LOW below HIGH, not {bounds}.")

    @property
    def module(self) -> str:
        """The user's module in an id of the form MODULE:NAME, or "". Making the environment imports it."""
        return self.id.rpartition(":")[0]

    @property
    def name(self) -> str:
        """The id without its module prefix."""
        return self.id.rpartition(":")[2]


@dataclass(frozen=True)
class GymSettings(GymKeys):
    """The `EnvConfig` of a gymnasium environment: the config keys, and the values that the task derives."""

    players: int = 1
    """The number of players, 1 or 2."""
    flat: bool = False
    """Whether a Dict or Tuple observation is flattened into one vector, including any images in it."""
    rows: bool = True
    """Whether a table with one row per action, in a Dict or Tuple observation, is kept as a separate input."""
    format: int = FORMAT_VERSION
    """The run's format version. Format 1 keeps float32 observations, with one normalisation for a whole image."""

    @property
    def format_features(self) -> FormatFeatures:
        return get_format_features(self.format)

    @property
    def title(self) -> str:
        return self.id + "".join(f", {name}={value}" for name, value in self.kwargs.items())

    @property
    def comparison_key(self) -> tuple[object, ...]:
        arguments = (f"{name}={value}" for name, value in sorted(self.kwargs.items()))
        if self.players == 2:  # opponents share one environment, so their observations and actions must match too
            has_default_actions = (self.levels, self.factored) == (GymKeys.levels, False)
            discretisation = () if has_default_actions else (self.levels, self.factored)
            return self.id, self.max_steps, self.frames, *arguments, *discretisation, *self.action_range
        return self.id, self.max_steps, self.frame_skip, self.sticky, self.noops, self.max_frames, *arguments

    def is_compatible_with(self, trained_on: object) -> bool:
        get_interface = attrgetter("title", "frames", "levels", "factored", "action_range")
        return isinstance(trained_on, GymSettings) and get_interface(trained_on) == get_interface(self)

    def make_vector_env(self, num_envs: int, render_mode: str | None = None) -> "SyncVectorEnv":
        """Return `num_envs` environments in this process. `render_mode` is used only if they support it."""
        from muzero.envs.gym.sync_vector_env import Episode, SyncVectorEnv

        return SyncVectorEnv([Episode(self, render_mode) for _ in range(num_envs)])
