"""The standard random and human reference scores for Atari, and the 26 games of the Atari 100k benchmark."""

import csv
import re
from importlib.resources import files

_REFERENCE_ROWS = {
    row["game"].title().replace("_", ""): row
    for row in csv.DictReader((files("muzero.report") / "atari_scores.csv").read_text("utf-8").splitlines())
}
ATARI_100K = [game for game, row in _REFERENCE_ROWS.items() if row["atari_100k"] == "1"]
ATARI_SUITE_ID = "atari-26"  # a study expands this value of env.id to `ATARI_SUITE_ENV_IDS`
ATARI_SUITE_ENV_IDS = [f"ALE/{game}-v5" for game in ATARI_100K]


def get_game_name(env_id: str) -> str:
    """Return "Pong" for "ALE/Pong-v5" or "PongNoFrameskip-v4". An id without reference scores is returned unchanged."""
    match = re.fullmatch(r"ALE/(\w+)-v5|(\w+?)(?:NoFrameskip)?-v[04]", env_id)
    if not match:
        return env_id
    game = match[1] or match[2]
    return game if game in _REFERENCE_ROWS else env_id


def has_reference_scores(env_id: str) -> bool:
    """Return whether `env_id` is an Atari game with random and human reference scores."""
    return get_game_name(env_id) in _REFERENCE_ROWS


def get_reference_scores(game: str) -> tuple[float, float]:
    """Return the scores of a random player and of a human on `game`, which is a result of `get_game_name`."""
    return float(_REFERENCE_ROWS[game]["random"]), float(_REFERENCE_ROWS[game]["human"])


def compute_human_normalised_score(game: str, score: float) -> float | None:
    """Scale `score` so that a random player has 0 and a human 1. Return None if `game` has no reference scores."""
    if game not in _REFERENCE_ROWS:
        return None
    random_score, human_score = get_reference_scores(game)
    return (score - random_score) / (human_score - random_score)
