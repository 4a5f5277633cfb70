"""The interface that each task implements."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import ClassVar

from muzero.agents import BaseAgent, SearchAgent
from muzero.envs import EnvConfig, EnvironmentSpec, VectorEnv
from muzero.formats import Json
from muzero.inference import FrozenNetwork
from muzero.networks import Network
from muzero.schema import Config
from muzero.search import SearchSettings
from muzero.sources.offline import OfflineDataset
from muzero.training.curriculum import ConstantCurriculum, Curriculum
from muzero.training.evaluation import MatchEvaluator, PreviousSnapshot, TrainingEvaluator

TWO_PLAYER_KEYS = frozenset(
    {
        *(f"selfplay.{name}" for name in ("opening", "resign", "played_out", "gate", "gate_games", "gate_steps")),
        *("search.reuse", "eval.opponent"),
    }
)


class Task(ABC):
    """A family of environments, bound to one config. It builds the components that depend on the family."""

    name: ClassVar[str]  # the value of the config key `task`
    title: ClassVar[str]  # completes the message "this key is only for ..."
    player_count: ClassVar[int]
    keys: ClassVar[frozenset[str]]  # its config keys, beyond those that every task has
    defaults: ClassVar[Json] = {}  # by dotted key, where they differ from the schema's
    default_preset: ClassVar[str]  # suggested in error messages
    has_slow_steps: ClassVar[bool] = False  # whether an environment step is slower than a message to another process
    has_thread_workers: ClassVar[bool] = False  # whether its workers are threads, which have almost no overhead
    derives_spec_from_config: ClassVar[bool] = False  # otherwise a stored model's spec is read from its header
    supports_widening: ClassVar[bool] = False  # whether `train.init` may have fewer channels than the new network

    def __init__(self, settings: Config) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def env_config(self) -> EnvConfig:
        """The config of the environment at the curriculum's final stage."""

    @cached_property
    def spec(self) -> EnvironmentSpec:
        """The environment's spec. Reading it creates the environment, and imports any module that `env.id` names."""
        with closing(self.env_config.make_vector_env(1)) as env:
            return env.spec

    @cached_property
    def curriculum(self) -> Curriculum:
        """The schedule of self-play's environments."""
        return ConstantCurriculum(self.env_config, self.settings.selfplay)

    @abstractmethod
    def create_env(self, count: int, size: int = 0, workers: int = 0) -> VectorEnv:
        """Create the vector environment of self-play.

        Args:
            count: The number of environments.
            size: The curriculum's stage, or 0 for the final one.
            workers: The number of processes or threads that step them, or 0 to step them in the calling thread.
        """

    def open_archive(self) -> OfflineDataset | None:
        """Open the offline dataset that the config names, or return None if it names none."""
        return None

    @abstractmethod
    def validate_settings(self) -> None:
        """Raise `UserError` for settings that cannot work with this task, without creating an environment."""

    @abstractmethod
    def check_env(self) -> str:
        """Raise `UserError` for an environment that cannot work, and otherwise return its description for the log."""

    def check_new_run(self) -> None:  # noqa: B027
        """Raise `UserError` for a problem that the method cannot learn. A run that has a checkpoint is not checked."""

    def require_state_cloning(self) -> None:  # noqa: B027
        """Raise `UserError` if the environment's state cannot be cloned, which rules-based search needs."""

    @abstractmethod
    def build_network(self, spec: EnvironmentSpec) -> Network:
        """Build the task's network for `spec`, with random weights and without custom parts."""

    @abstractmethod
    def get_snapshot_bytes(self) -> int:
        """Return the size of the environment state that rules-based search stores for each node."""

    def build_agent(
        self, network: FrozenNetwork, search: SearchSettings, explore: bool = False, groups: int = 1
    ) -> SearchAgent:
        """Build an agent that searches on `groups` threads. `explore` enables the exploration of self-play."""
        return SearchAgent(network, self.env_config, search, explore, groups)

    def render_predictions(self, agent: SearchAgent, games: VectorEnv) -> bytes | None:
        """Return a PNG of the network's predictions for some of `games`, or None if the task cannot draw them."""
        return None

    def build_evaluator(
        self, load_opponent: Callable[[], BaseAgent], load_previous_snapshot: Callable[[], PreviousSnapshot | None]
    ) -> TrainingEvaluator:
        """Build the evaluator of a run in training.

        Args:
            load_opponent: Returns the agent of `eval.opponent`.
            load_previous_snapshot: Returns the run's latest rated snapshot, or None before there is one.
        """
        return MatchEvaluator(load_opponent(), self.settings.eval.opponent, load_previous_snapshot)

    @abstractmethod
    def get_scoring_arguments(self, run: str) -> str:
        """Return the arguments of the `muzero` command that scores `run`, a shell-quoted agent with its options."""

    def get_scoring_command(self, run: str) -> str:
        """Return the shell command that scores the agent `run`."""
        if run.isalpha():  # a bare word may name a built-in agent
            run = f"./{run}"
        agent_arguments = shlex.join([run, *(f"--import={module}" for module in self.settings.user_modules)])
        return f"muzero {self.get_scoring_arguments(agent_arguments)}"
