"""Terminating self-play episodes early: by adjudication or resignation for two players, and by a step limit for one.

The fraction `selfplay.played_out` of the episodes is exempt. Those supply training data for the later positions, and
measure how often a predicted winner is wrong.
"""

import numpy as np

from muzero import rng
from muzero.envs import VectorEnv
from muzero.formats import Arrays
from muzero.search import SearchResult
from muzero.sources.metrics import MetricAccumulator
from muzero.sources.settings import NO_RESIGN_STREAM, SelfPlaySettings

_ADJUDICATION_STREAK_LENGTH = 4  # in consecutive moves
_RESIGN_HISTORY_LENGTH = 200  # the played-out games from which the resign threshold is calibrated
_MAX_RESIGN_THRESHOLD = -0.5  # where one side always wins, even the winner's minimum values are high


def build_early_termination(settings: SelfPlaySettings, env: VectorEnv) -> "EarlyTermination":
    """Return the rule that `settings` selects for the episodes of `env`."""
    if settings.restart_after:
        return EpisodeStepLimit(settings, env)
    if settings.resign is not None:
        return Resignation(settings, env)
    if settings.settled_value:
        return Adjudication(settings, env)
    return EarlyTermination(settings, env)


class EarlyTermination:
    """The base rule, which terminates no episode.

    Player signs, winners and outcomes are 1 for the first player, and -1 for the second.
    """

    # Whether the player who has just moved loses a terminated game. Otherwise its targets bootstrap from the search.
    is_resignation = False

    def __init__(self, settings: SelfPlaySettings, env: VectorEnv) -> None:
        self._settings = settings
        self._env = env
        self._adjudicated_winner = np.zeros(len(env), np.int64)  # the first winner predicted in each episode, or 0

    def reset_envs(self, env_indices: np.ndarray) -> None:
        """Clear the state of the environments that start a new episode."""
        self._adjudicated_winner[env_indices] = 0

    def get_termination_mask(
        self,
        player_signs: np.ndarray,
        result: SearchResult,
        rewards: np.ndarray,
        value_unit: float,
        episode_keys: np.ndarray,
    ) -> np.ndarray:
        """Return [n] booleans: the episodes to terminate, after a step of the first n environments.

        Args:
            player_signs: [n], the players who have just moved.
            result: The search that preceded those moves.
            rewards: [n], the rewards of those moves.
            value_unit: The reward scale, to which thresholds are relative.
            episode_keys: [n], the RNG keys that decide which episodes are exempt.
        """
        winners = self._predict_winners(player_signs, result, rewards, value_unit)
        adjudicated_winner = self._adjudicated_winner[: len(player_signs)]
        termination_mask = (winners != 0) & (adjudicated_winner == 0)
        if termination_mask.any():
            adjudicated_winner[termination_mask] = winners[termination_mask]
            termination_mask &= ~self._get_exempt_mask(episode_keys)
        return termination_mask

    def _predict_winners(
        self, player_signs: np.ndarray, result: SearchResult, rewards: np.ndarray, value_unit: float
    ) -> np.ndarray:
        """Return the winner of each episode that is decided, and 0 for the others."""
        return np.zeros_like(player_signs)

    def _get_exempt_mask(self, episode_keys: np.ndarray) -> np.ndarray:
        return rng.sample_uniform_batch(episode_keys, NO_RESIGN_STREAM) < self._settings.played_out

    def record_outcomes(
        self,
        finished_indices: np.ndarray,
        outcomes: np.ndarray,
        stopped_indices: np.ndarray,
        episode_keys: np.ndarray,
        metrics: MetricAccumulator,
    ) -> np.ndarray:
        """Check the predicted winners against `outcomes`, and return those followed by the stopped games' winners.

        Args:
            finished_indices: The environments whose games were played to the end.
            outcomes: The winner of each of those games, or 0 for a draw.
            stopped_indices: The environments whose games were terminated early.
            episode_keys: The RNG key of each finished game.
            metrics: Receives the fraction of games terminated early, and the predictions' error rate.
        """
        predicted_winners = self._adjudicated_winner[finished_indices]
        metrics.add_values("selfplay/wrongly_settled", (predicted_winners != outcomes)[predicted_winners != 0])
        metrics.add_values("selfplay/settled", np.repeat([0, 1], [len(finished_indices), len(stopped_indices)]))
        return np.concatenate([outcomes, self._adjudicated_winner[stopped_indices]])

    def get_state_arrays(self) -> Arrays:
        """Return the arrays that a checkpoint holds, by stored name. The actor restores them in place."""
        return {}


class EpisodeStepLimit(EarlyTermination):
    """Truncates a single player's episode after `settings.restart_after` steps.

    A robot that has fallen over would otherwise spend the rest of a long episode in that state, and adapt to it.
    """

    def _predict_winners(
        self, player_signs: np.ndarray, result: SearchResult, rewards: np.ndarray, value_unit: float
    ) -> np.ndarray:
        return player_signs * (self._env.move_number[: len(player_signs)] == self._settings.restart_after)


class Adjudication(EarlyTermination):
    """Ends a game once the search value exceeds `settings.settled_value` for one side on four consecutive moves."""

    def __init__(self, settings: SelfPlaySettings, env: VectorEnv) -> None:
        super().__init__(settings, env)
        self._streak_length = np.zeros(len(env), np.int64)  # in moves above the threshold, times the leader's sign

    def reset_envs(self, env_indices: np.ndarray) -> None:
        super().reset_envs(env_indices)
        self._streak_length[env_indices] = 0

    def _predict_winners(
        self, player_signs: np.ndarray, result: SearchResult, rewards: np.ndarray, value_unit: float
    ) -> np.ndarray:
        streak_length = self._streak_length[: len(player_signs)]
        values = player_signs * result.value  # for the first player
        leaders = np.sign(values).astype(np.int64) * (np.abs(values) > value_unit * (self._settings.settled_value or 0))
        streak_length[:] = np.where(np.sign(streak_length) == leaders, streak_length, 0) + leaders
        # In the opening, even a decided game still yields useful training data.
        is_past_opening = self._env.move_number[: len(player_signs)] >= self._env.spec.num_ownership_points // 3
        return leaders * ((np.abs(streak_length) >= _ADJUDICATION_STREAK_LENGTH) & is_past_opening)

    def get_state_arrays(self) -> Arrays:
        return {"verdicts": self._adjudicated_winner, "streaks": self._streak_length}


class Resignation(EarlyTermination):
    """AlphaGo Zero's rule: a player resigns when both its root value and its best move's value are below a threshold.

    The threshold is the highest whose false-positive rate is at most `settings.resign`. A false positive is one of
    the latest played-out games in which a player who did not lose would have resigned.
    """

    is_resignation = True

    def __init__(self, settings: SelfPlaySettings, env: VectorEnv) -> None:
        super().__init__(settings, env)
        self._min_values = np.ones((len(env), 2))  # each player's minimum resign value in the game in progress
        self._winner_min_values = np.full(_RESIGN_HISTORY_LENGTH, -np.inf)  # of played-out games, the newest last

    @property
    def threshold(self) -> float:
        """The value below which a player resigns. It is -inf until enough games have been played out."""
        quantile_index = int((self._settings.resign or 0) * _RESIGN_HISTORY_LENGTH)
        return min(_MAX_RESIGN_THRESHOLD, float(np.sort(self._winner_min_values)[quantile_index]))

    def reset_envs(self, env_indices: np.ndarray) -> None:
        super().reset_envs(env_indices)
        self._min_values[env_indices] = 1

    def _predict_winners(
        self, player_signs: np.ndarray, result: SearchResult, rewards: np.ndarray, value_unit: float
    ) -> np.ndarray:
        env_indices = np.arange(len(player_signs))
        players = (player_signs < 0).astype(int)
        # With intermediate rewards, a value covers only the future ones, so the score so far is added.
        score_margin = (
            0 if self._env.spec.max_abs_return else player_signs * self._env.get_scores(env_indices) - rewards
        )
        best_action_value = result.q[env_indices, result.visits.argmax(1)]
        resign_value = (score_margin + np.maximum(result.value, best_action_value)) / (value_unit or np.inf)
        self._min_values[env_indices, players] = np.minimum(self._min_values[env_indices, players], resign_value)
        return -player_signs * (resign_value < self.threshold)

    def record_outcomes(
        self,
        finished_indices: np.ndarray,
        outcomes: np.ndarray,
        stopped_indices: np.ndarray,
        episode_keys: np.ndarray,
        metrics: MetricAccumulator,
    ) -> np.ndarray:
        not_lost_mask = np.stack([outcomes >= 0, outcomes <= 0], 1)
        min_values = np.where(not_lost_mask, self._min_values[finished_indices], 1).min(1)
        history = np.concatenate([self._winner_min_values, min_values[self._get_exempt_mask(episode_keys)]])
        self._winner_min_values[:] = history[-_RESIGN_HISTORY_LENGTH:]
        metrics.add_values("selfplay/resign_below", np.array([max(-1, self.threshold)]))
        return super().record_outcomes(finished_indices, outcomes, stopped_indices, episode_keys, metrics)

    def get_state_arrays(self) -> Arrays:
        return {"verdicts": self._adjudicated_winner, "lowest": self._min_values, "scares": self._winner_min_values}
