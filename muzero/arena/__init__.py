"""Evaluation of agents: two-player matches and their Elo ratings, and single-player episodes."""

from muzero.arena.elo import MatchScore
from muzero.arena.episodes import count_distinct_episodes, generate_rendered_episode, play_episodes
from muzero.arena.match import DEFAULT_OPENING_MOVES, MatchGame, compute_match_score, play_match

__all__ = [
    "DEFAULT_OPENING_MOVES",
    "MatchGame",
    "MatchScore",
    "compute_match_score",
    "count_distinct_episodes",
    "generate_rendered_episode",
    "play_episodes",
    "play_match",
]
