"""The settings of self-play, and the identifiers of its RNG streams."""

from dataclasses import dataclass

from muzero.settings import Settings, make_choice_field, make_range_field

# Each is folded into an episode's RNG key to give one use of randomness an independent stream.
SEARCH_STREAM = 0
OPENING_STREAM = 1
OPENING_LENGTH_STREAM = 2
NO_RESIGN_STREAM = 3
EPSILON_STREAM = 4
REPEAT_START_STREAM = 5
REPEAT_ACTION_STREAM = 6
REPEAT_LENGTH_STREAM = 7


@dataclass(frozen=True)
class SelfPlaySettings(Settings):
    games: int = make_range_field(128, 1)
    """The number of parallel environments."""
    moves: int = make_range_field(16, 1, 10**6)
    """Steps of each environment in an iteration."""
    precision: str = make_choice_field("auto", "fp32", "bf16", "int8", "onnx")
    """The inference precision of the acting network: `bf16` or `fp32`. Where the task's network supports them, also
    `int8`, or `onnx`, which is fp32 in ONNX Runtime."""
    groups: int = make_range_field(1, 1, 64)
    """Search threads that divide a rank's environments between them; for GPUs."""
    workers: int | None = make_range_field(None, 0, 256)
    """MuZero: workers that step a rank's environments, as processes or, for `task=go`, threads. By default
    none, but one on each spare core when an emulator or `task=go` trains on a GPU."""
    excursions: float = make_range_field(0.0, 0, 1)
    """Epsilon of ez-greedy exploration: the fraction of steps that repeat a random action. Above 0, every step does so
    in the warm-up and before the first reward."""
    longest_excursion: int = make_range_field(64, 1, 10_000)
    """The maximum action repeat of that exploration, in steps."""
    opening: int = make_range_field(0, 0, 100)
    """Two players: the maximum number of random opening moves in a game. They are not trained on."""
    settled_value: float | None = make_range_field(None, 0.5, 1)
    """Adjudication threshold, for games with ownership: end one once the search value has exceeded this for 4 moves,
    after a third as many moves as there are points. The network's value and ownership replace the outcome."""
    restart_after: int | None = make_range_field(None, 1)
    """Single players: truncate a self-play episode after this many steps. Scored episodes keep their length."""
    played_out: float = make_range_field(0.25, 0.01, 1)
    """The fraction of games that are exempt from adjudication, resignation and `restart_after`."""
    symmetries: bool = False
    """AlphaZero, on a game with symmetries: evaluate each leaf under a random one."""
    resign: float | None = make_range_field(None, 0, 0.5)
    """Two players: resign instead of adjudicating, below the threshold that has this false-positive rate on the last
    200 played-out games. The threshold is at most -0.5."""
    gate: float | None = make_range_field(None, 0, 0.99)
    """Two players: the gating threshold. Self-play takes new weights only if they score more than this against its
    current ones."""
    gate_games: int = make_range_field(400, 2, 10**6)
    """Games in a gating match."""
    gate_steps: int = make_range_field(1000, 1)
    """Updates between two gating matches."""
