"""The schema of a config: its sections, and the checks that involve several of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import get_type_hints

from muzero.envs.go import GoSettings
from muzero.envs.gym import GymKeys
from muzero.errors import UserError
from muzero.formats import FORMAT_VERSION, FormatFeatures, Json, get_format_features
from muzero.networks import NetworkSettings
from muzero.networks.custom import CustomSettings
from muzero.replay import ReplaySettings
from muzero.runtime.settings import CheckpointSettings, RunSettings, TrainerSettings, WandbSettings
from muzero.search import SearchSettings
from muzero.settings import Settings, make_choice_field, make_range_field
from muzero.sources import DataSettings, ReanalyseSettings, SelfPlaySettings
from muzero.training.settings import EvalSettings, TrainSettings


@dataclass(frozen=True)
class EnvSettings(GoSettings, GymKeys):
    """The section `env`: the environment keys of all tasks. Each task reads only its own."""

    id: str = "go"
    """The environment: `go`, or a [gymnasium id or a game](own-problem.md)."""


@dataclass(frozen=True)
class SelfPlayConfig(SelfPlaySettings):
    """The section `selfplay`: the actor's settings, and those of Go's curriculum."""

    start_size: int | None = make_range_field(None, 2, 19)
    """The first board size of the curriculum, which grows by 2 at even intervals. Each size starts with an empty
    replay buffer."""
    grow_until: float = make_range_field(0.25, 0.001, 0.9)
    """The curriculum fraction: the fraction of the budget after which the board has its full size."""
    sizes: list[int] = field(default_factory=list)
    """Board sizes that the iterations cycle through, as in `[9,19,9,13]`, each with its own games and replay buffer.
    The largest must be `env.size`, and the curriculum skips sizes that are not listed."""
    full_up_to: int | None = make_range_field(None, 2, 19)
    """With `selfplay.sizes`: the largest board size that plays all of `selfplay.games`. Each doubling of the area
    beyond it halves the games, and doubles their moves per iteration."""
    komi_spread: float = make_range_field(2.0, 0.5, 60)
    """With `env.features=komi`: the standard deviation of the komi between games on 9x9, scaled in proportion to the
    board size. It is five times as large in a tenth of the games."""
    handicaps: float = make_range_field(0.0, 0, 1)
    """The fraction of games in which Black starts with handicap stones: 2 or more, up to a third of the board size.
    If the komi varies, it compensates for them in 60% of those games."""


@dataclass(frozen=True)
class Config(Settings):
    """The complete config of a run. Its fields, and those of its sections, are the config keys."""

    format: int = make_range_field(FORMAT_VERSION, 1, FORMAT_VERSION)
    """The storage format of the release that started the run. It cannot be set."""
    task: str = make_choice_field("go", "atari", "control", "games")
    """`go`, `atari`, `control` or `games`, detected from `env.id`. Set it to `games` only if 500 random steps of a
    two-player game never pass the turn."""
    algorithm: str = make_choice_field("muzero", "alphazero")
    """`muzero` plans with a learned model, and `alphazero` with the environment's rules."""
    seed: int = make_range_field(0, 0, 2**63 - 1)
    """The seed of the initial weights and of every random draw."""
    env: EnvSettings = field(default_factory=EnvSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    custom: CustomSettings = field(default_factory=CustomSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    selfplay: SelfPlayConfig = field(default_factory=SelfPlayConfig)
    data: DataSettings = field(default_factory=DataSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    reanalyse: ReanalyseSettings = field(default_factory=ReanalyseSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    run: RunSettings = field(default_factory=RunSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    @property
    def format_features(self) -> FormatFeatures:
        """The behaviour that depends on the format with which the run started."""
        return get_format_features(self.format)

    @property
    def unroll_steps(self) -> int:
        """The number of dynamics steps that the loss unrolls, which is 0 for AlphaZero."""
        return self.train.unroll if self.algorithm == "muzero" else 0

    @property
    def is_offline_muzero(self) -> bool:
        """Whether the dynamics learn from `data.episodes` alone, with no self-play to correct their errors."""
        return bool(self.unroll_steps and self.data.episodes and self.data.share == 1)

    @property
    def user_modules(self) -> list[str]:
        """The user's modules that `env.id` and `custom.*` name, which training imports."""
        return list(dict.fromkeys(filter(None, [self.env.module, *self.custom.get_module_names()])))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_learning_signal()
        if self.unroll_steps and (self.search.reuse or self.selfplay.symmetries):
            raise UserError(
                "search.reuse and selfplay.symmetries need real positions, and so algorithm=alphazero, "
                f"got algorithm={self.algorithm}."
            )
        if self.search.reuse and self.search.policy == "gumbel":
            raise UserError(
                "search.reuse needs search.policy=puct, got gumbel: sequential halving starts from no visits."
            )
        if self.network.codes and (self.network.value_prefix or self.custom.dynamics):
            raise UserError("network.codes cannot be combined with custom.dynamics or network.value_prefix.")
        if self.selfplay.resign is not None and self.selfplay.settled_value:
            raise UserError("selfplay.resign and selfplay.settled_value both end games early. Set one to null.")

    def _validate_learning_signal(self) -> None:
        """Raise `UserError` for settings under which training cannot improve the agent."""
        search = self.search
        if search.simulations < 2 and search.policy != "gumbel":
            raise UserError(
                f"search.simulations must be at least 2 with search.policy={search.policy}, got {search.simulations}: "
                "with one simulation the policy target carries no search information."
            )
        if search.policy == "gumbel" and search.c_scale == search.min_scale == 0:
            raise UserError(
                "search.c_scale or search.min_scale must be above 0 with search.policy=gumbel, got 0 for both: "
                "the policy target would equal the prior."
            )
        if self.train.value_weight == 0:
            raise UserError("train.value_weight must be above 0, got 0: search needs a trained value head.")
        if self.replay.search_value_from is not None and not self.reanalyse.ratio:
            raise UserError(
                "replay.search_value_from needs reanalyse.ratio above 0, got 0: "
                "the value targets would be stale search values."
            )

    def get_rank_config(self, world_size: int) -> "Config":
        """Return the config of one of `world_size` ranks.

        The ages of positions are totals over the ranks, and with `trainer.split` so are the sizes. Those totals are
        divided between the ranks, rounding up.
        """
        size_divisor = world_size if self.trainer.split else 1
        game_count = _divide_rounding_up(self.selfplay.games, size_divisor)
        min_capacity = min(self.replay.capacity, max(1000, 4 * self.env.frames * game_count))
        replay = replace(
            self.replay,
            capacity=max(_divide_rounding_up(self.replay.capacity, size_divisor), min_capacity),
            warmup=_divide_rounding_up(self.replay.warmup, size_divisor),
            horizon_age=self.replay.horizon_age and _divide_rounding_up(self.replay.horizon_age, world_size),
            search_value_age=_divide_rounding_up(self.replay.search_value_age, world_size),
            # AlphaZero's Reanalyse never updates the search values.
            search_value_from=self.replay.search_value_from if self.unroll_steps else None,
        )
        train = replace(self.train, batch_size=_divide_rounding_up(self.train.batch_size, size_divisor))
        return replace(self, replay=replay, train=train, selfplay=replace(self.selfplay, games=game_count))


def _divide_rounding_up(total: int, divisor: int) -> int:
    return -(-total // divisor)


def iterate_key_types(schema: type, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each dotted key of the settings class `schema`, after `prefix`, with its type."""
    for name, field_type in get_type_hints(schema).items():
        if isinstance(field_type, type) and issubclass(field_type, Settings):
            yield from iterate_key_types(field_type, f"{prefix}{name}.")
        else:
            yield prefix + name, field_type


KEY_TYPES = dict(iterate_key_types(Config))
RETIRED_KEYS = "network.cosines", "env.centre_rows"  # keys that only stored runs and models have
# The keys that hold keyword arguments for a user's constructor, whose names are not in the schema.
KWARGS_KEYS = tuple(key for key, key_type in KEY_TYPES.items() if key_type == Json)


def get_schema_key(key: str) -> str:
    """Return the key of the schema that contains the dotted `key`, such as `env.kwargs` for `env.kwargs.size`."""
    return ".".join(key.split(".")[:2])
