"""The tasks whose networks are derived from the environment's spaces: control, Atari and two-player games."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import cached_property
from typing import ClassVar

from muzero.agents import BaseAgent
from muzero.envs import EnvironmentSpec, VectorEnv
from muzero.envs.gym import GymKeys, GymSettings
from muzero.envs.gym.env_checker import check_action_range, check_env
from muzero.envs.gym.failures import raise_as_user_error
from muzero.envs.gym.information_checks import check_perfect_information
from muzero.envs.gym.make import OPENSPIEL_PREFIX, describe_protocol
from muzero.envs.gym.reward_checks import check_rewards
from muzero.envs.gym.subprocess_vector_env import SubprocessVectorEnv
from muzero.errors import UserError
from muzero.formats import Json
from muzero.networks import Network
from muzero.networks.behaviour import BehaviourPolicy
from muzero.networks.consistency import InfoNCELoss
from muzero.networks.encoders import ObservationEncoder
from muzero.networks.factory import build_general_network
from muzero.networks.legacy import DctEncoder, SimSiamLoss
from muzero.networks.screens import ScreenEncoder, SparsePatchEncoder
from muzero.tasks.datasets import MinariArchive
from muzero.tasks.task import TWO_PLAYER_KEYS, Task
from muzero.training.evaluation import PreviousSnapshot, ReturnEvaluator, TrainingEvaluator

_ENV_STATE_BYTES = 20_000  # of a saved emulator, or a pickled environment
_NETWORK_FIELDS = "latent", "width", "grid", "stem_blocks", "bins", "support", "knee", "cosines", "rows", "value_prefix"
_GYM_KEYS = frozenset(
    {
        *(f"network.{name}" for name in _NETWORK_FIELDS),
        *("env.kwargs", "env.frames", "env.max_steps", "env.clip_rewards", "replay.shift", "network.blur"),
        *("selfplay.excursions", "selfplay.longest_excursion", "selfplay.workers", "train.consistency_weight"),
        *("env.levels", "env.action_range", "env.factored", "search.samples", "network.codes", "network.gated"),
    }
)
# Returns have no known range, so search normalises Q by the range in its tree, and PUCT samples every move.
_SINGLE_PLAYER_DEFAULTS: Json = {
    "search.min_scale": 0,
    "search.min_range": 0.01,
    "search.tree_range": True,
    "search.value_bound": 0,
    "search.temperature_moves": None,
    "replay.window": 1,
}


class GymTask(Task):
    """The base of the tasks whose environments have gymnasium's interface."""

    @cached_property
    def env_config(self) -> GymSettings:
        settings = self.settings
        env_values = {field.name: getattr(settings.env, field.name) for field in fields(GymKeys)}
        custom = settings.custom
        has_custom_part = bool(custom.representation or custom.dynamics or custom.prediction)
        is_flat = has_custom_part or not settings.format_features.has_typed_observations
        return GymSettings(
            **env_values, players=self.player_count, flat=is_flat, rows=settings.network.rows, format=settings.format
        )

    def create_env(self, count: int, size: int = 0, workers: int = 0) -> VectorEnv:
        if workers:
            return SubprocessVectorEnv(self.env_config, count, workers)
        return self.env_config.make_vector_env(count)

    def validate_settings(self) -> None:
        capacity = self.settings.replay.capacity
        min_capacity = 4 * self.env_config.frames * self.settings.selfplay.games
        if capacity < min_capacity:
            raise UserError(
                f"replay.capacity must be at least {min_capacity} for these env.frames and selfplay.games, "
                f"got {capacity}."
            )

    def check_env(self) -> str:
        description = self.env_config.title
        with closing(self.env_config.make_vector_env(1)) as env:
            (episode,) = env.episodes
            check_env(episode, check_copies=not self.settings.unroll_steps)
            if self.player_count == 1:
                description += f" ({describe_protocol(self.env_config, episode.env)})"
            if self.settings.search.reuse and (env.spec.outcomes or env.spec.action_space.is_factored):
                raise UserError("search.reuse needs a game without chance, whose actions are not factored.")
        return description

    def check_new_run(self) -> None:
        with closing(self.env_config.make_vector_env(1)) as env, raise_as_user_error():
            (episode,) = env.episodes
            check_action_range(episode)
            # An OpenSpiel game declares these properties, so it needs no test.
            if self.player_count == 2 and not self.env_config.name.startswith(OPENSPIEL_PREFIX):
                check_rewards(episode)
                check_perfect_information(episode, plans_with_copies=not self.settings.unroll_steps)

    def require_state_cloning(self) -> None:
        with closing(self.env_config.make_vector_env(1)) as env:
            check_env(env.episodes[0], check_copies=True)

    def build_network(self, spec: EnvironmentSpec) -> Network:
        settings = self.settings
        predicts_turns = spec.players == 2 and settings.format_features.has_variable_turns
        is_contrastive = settings.format_features.has_contrastive_consistency_loss
        loss_factory = (lambda input_size, width: InfoNCELoss()) if is_contrastive else SimSiamLoss
        consistency_factory = loss_factory if settings.train.consistency_weight else None
        network = build_general_network(
            settings.network, spec, settings.unroll_steps, predicts_turns, self.get_encoder_class(), consistency_factory
        )
        min_support = settings.data.min_support
        if min_support and settings.is_offline_muzero:
            hidden_state_shape = network.representation.get_latent_shape(spec.observation_shape)
            network.action_filter = BehaviourPolicy(hidden_state_shape, settings.network.width, spec, min_support)
        return network

    def get_encoder_class(self) -> type[ObservationEncoder]:
        """Return the class that encodes each input of the observation."""
        return DctEncoder if self.settings.network.cosines else ObservationEncoder

    def get_snapshot_bytes(self) -> int:
        return math.prod(self.spec.observation_shape) * self.spec.dtype.itemsize + _ENV_STATE_BYTES


class ControlTask(GymTask):
    """Single-player environments."""

    name = "control"
    title = "single players"
    player_count = 1
    default_preset = "cartpole"
    keys = _GYM_KEYS | {"env.discount", "env.life_loss", "data.episodes", "data.share"}
    keys |= {"selfplay.restart_after", "selfplay.played_out"}
    defaults: ClassVar[Json] = _SINGLE_PLAYER_DEFAULTS | {
        "env.discount": 0.99,
        "network.width": 64,
        "network.blocks": 1,
        "network.dynamics_blocks": 1,
        "network.bins": 121,
        "network.knee": 0.25,
        "search.simulations": 6,
        "search.prior_range": 4,
        "selfplay.games": 32,
        "selfplay.moves": 32,
        "selfplay.precision": "fp32",
        "selfplay.excursions": 0.15,
        "replay.capacity": 100_000,
        "replay.warmup": 20_000,
        "replay.td_steps": 50,
        "replay.td_lambda": 0.95,
        "reanalyse.ratio": 1,
        "reanalyse.batch_size": 1024,
        "reanalyse.bootstrap": "prior",
        "train.minutes": 3,
        "train.replay_ratio": 4,
        "train.learning_rate": 2e-3,
        "train.weight_decay": 0.01,
        "trainer.precision": "fp32",
        "eval.times": 5,
        "eval.games": 16,
        "eval.simulations": 6,
    }

    def open_archive(self) -> MinariArchive | None:
        dataset_name = self.settings.data.episodes
        return MinariArchive(dataset_name, self.env_config, self.spec) if dataset_name else None

    def build_evaluator(
        self, load_opponent: Callable[[], BaseAgent], load_previous_snapshot: Callable[[], PreviousSnapshot | None]
    ) -> TrainingEvaluator:
        return ReturnEvaluator(self.env_config)

    def get_scoring_arguments(self, run: str) -> str:
        return f"eval {run}"


class AtariTask(ControlTask):
    """Games in the Atari emulator, with its preprocessing keys and screen encoders."""

    name = "atari"
    title = "Atari"
    default_preset = "atari"
    has_slow_steps = True
    keys = ControlTask.keys | ({f"env.{field.name}" for field in fields(GymKeys)} - {"env.id"}) | {"network.sprites"}
    defaults: ClassVar[Json] = _SINGLE_PLAYER_DEFAULTS | {
        "env.frames": 4,
        "env.clip_rewards": True,
        "env.life_loss": True,
        "trainer.split": True,
    }

    def get_encoder_class(self) -> type[ObservationEncoder]:
        if not self.settings.format_features.has_screen_encoders:
            return super().get_encoder_class()
        return SparsePatchEncoder if self.settings.network.sprites else ScreenEncoder


class GamesTask(GymTask):
    """Two-player zero-sum games other than Go."""

    name = "games"
    title = "games for two"
    player_count = 2
    default_preset = "game"
    keys = _GYM_KEYS | TWO_PLAYER_KEYS
    defaults: ClassVar[Json] = {
        "network.channels": 16,
        "network.blocks": 2,
        "network.dynamics_blocks": 1,
        "network.bins": None,
        "network.support": None,
        "search.prior_range": 4,
        "search.c_scale": 0,
        "search.min_scale": 0.1,
        "selfplay.moves": 8,
        "selfplay.opening": 10,
        "replay.td_lambda": 0.8,
        "train.minutes": 10,
        "train.replay_ratio": 3,
        "train.learning_rate": 4e-3,
        "eval.times": 5,
        "eval.simulations": 100,
    }

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.settings.network.value_prefix and self.settings.format_features.has_variable_turns:
            raise UserError("network.value_prefix adds rewards up, and so is only for single players.")

    def get_scoring_arguments(self, run: str) -> str:
        opponent = "openspiel-mcts" if self.env_config.name.startswith(OPENSPIEL_PREFIX) else "random"
        return f"match {run} {opponent}"
