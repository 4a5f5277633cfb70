"""Evaluation during training: matches against an opponent, or a single player's episodes."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch

from muzero.agents import BaseAgent, SearchAgent
from muzero.arena import DEFAULT_OPENING_MOVES, compute_match_score, count_distinct_episodes, play_episodes, play_match
from muzero.arena.match import MatchGame
from muzero.envs.gym import GymSettings
from muzero.networks.layers import Conv, GlobalPoolingBias
from muzero.training.distributed import Communicator, play_distributed

SELF_ELO = "eval/self_elo"
OPPONENT_CHECKSUM = "eval/opponent_checksum"


class EvaluationResult(NamedTuple):
    metrics: dict[str, float]
    summary: str  # for the progress bar


def get_evaluation_score(metrics: Mapping[str, float]) -> float | None:
    """Return the mean return or the score rate in a row of `metrics`, or None if the row has no evaluation."""
    return metrics.get("eval/return", metrics.get("eval/score"))


def compute_checksum(network: torch.nn.Module) -> int:
    """Return a CRC-32 of the weights, which is the same at every inference precision.

    The weights are rounded to bf16, and the layers that int8 quantization replaces are excluded.
    """
    quantizable_layers = [layer for layer in network.modules() if isinstance(layer, Conv | GlobalPoolingBias)]
    excluded_weights = {weight for layer in quantizable_layers for weight in layer.parameters()}
    checksum = 0
    for weight in network.parameters():
        if weight not in excluded_weights:
            checksum = zlib.crc32(weight.detach().bfloat16().float().cpu().numpy().tobytes(), checksum)
    return checksum


class PreviousSnapshot(NamedTuple):
    """The run's latest rated snapshot, against which `SELF_ELO` is measured."""

    agent: BaseAgent
    elo: float  # its own `SELF_ELO`


class TrainingEvaluator(Protocol):
    def __call__(
        self,
        agent: SearchAgent,
        communicator: Communicator,
        game_count: int,
        rng_key: np.ndarray,
        video_path: Path | None,
    ) -> EvaluationResult | None:
        """Evaluate `agent` on `game_count` games, divided between the ranks. Return None if a signal interrupts it.

        An evaluator that can record a video writes it to `video_path`, unless that is None.
        """


@dataclass(frozen=True)
class MatchEvaluator:
    """Evaluates a two-player agent by one match against `opponent`, and one against the previous snapshot."""

    opponent: BaseAgent
    opponent_name: str
    load_previous_snapshot: Callable[[], PreviousSnapshot | None]

    def __call__(
        self,
        agent: SearchAgent,
        communicator: Communicator,
        game_count: int,
        rng_key: np.ndarray,
        video_path: Path | None,
    ) -> EvaluationResult | None:
        def play_against(opponent: BaseAgent) -> list[MatchGame] | None:
            env_config = agent.training_env_config
            return play_distributed(
                communicator,
                game_count,
                lambda game_indices, check_stop: play_match(
                    agent, opponent, env_config, game_indices, rng_key, DEFAULT_OPENING_MOVES, None, check_stop
                ),
            )

        games = play_against(self.opponent)
        if not games:
            return None
        score = compute_match_score(games)
        score_margin = float(np.mean([game.score_margin for game in games]))
        metrics = {"eval/score": score.score_rate, "eval/elo": score.elo, "eval/lead": score_margin, SELF_ELO: 0.0}
        if isinstance(self.opponent, SearchAgent):  # its name may refer to other weights after a resume
            metrics[OPPONENT_CHECKSUM] = compute_checksum(self.opponent.network.module)
        previous = self.load_previous_snapshot()
        if all(communicator.all_gather(bool(previous))) and previous:
            games = play_against(previous.agent)
            if not games:
                return None
            score_against_previous = compute_match_score(games)
            metrics["eval/score_against_previous"] = score_against_previous.score_rate
            metrics[SELF_ELO] = previous.elo + score_against_previous.elo
        summary = f"{score.score_rate:.0%} vs {self.opponent_name}, {metrics[SELF_ELO]:+.0f} Elo on itself"
        return EvaluationResult(metrics, summary)


@dataclass(frozen=True)
class ReturnEvaluator:
    """Evaluates a single-player agent by the returns of its episodes."""

    env_config: GymSettings

    def __call__(
        self,
        agent: SearchAgent,
        communicator: Communicator,
        game_count: int,
        rng_key: np.ndarray,
        video_path: Path | None,
    ) -> EvaluationResult | None:
        episodes = play_distributed(
            communicator,
            game_count,
            lambda episode_indices, check_stop: play_episodes(
                agent, self.env_config, episode_indices, rng_key, video_path, check_stop
            ),
        )
        if episodes is None:
            return None
        returns = [episode.score for episode in episodes]
        mean_return = float(np.mean(returns))
        metrics = {"eval/return": mean_return, "eval/return_min": min(returns), "eval/return_max": max(returns)}
        for name in dict.fromkeys(name for episode in episodes for name in episode.info):
            values = [episode.info[name] for episode in episodes if name in episode.info]
            metrics[f"eval/info/{name}"] = float(np.mean(values))
        metrics["eval/distinct_episodes"] = count_distinct_episodes(episodes)
        metrics["eval/capped_episodes"] = sum(episode.truncated for episode in episodes)
        return EvaluationResult(metrics, f"return {mean_return:.4g}")
