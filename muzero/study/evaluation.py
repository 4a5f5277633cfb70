"""Measures each player's strength, by league Elo or by mean return, and renders a sample game for the report."""

import base64
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from muzero import rng
from muzero.agents import SearchAgent
from muzero.arena import DEFAULT_OPENING_MOVES, count_distinct_episodes, generate_rendered_episode, play_episodes
from muzero.arena.match import make_env_with_openings
from muzero.arena.video import get_render_error, render_frame
from muzero.build.model_files import load_model
from muzero.config import Config
from muzero.envs import EnvConfig
from muzero.envs.go import Go, GoSettings
from muzero.envs.go.sgf import format_result
from muzero.envs.gym import GymSettings
from muzero.envs.gym.make import describe_protocol
from muzero.formats import Json
from muzero.gtp import find_gnugo
from muzero.report.results import Strength
from muzero.report.returns import ReturnRange, estimate_mean, infer_return_range
from muzero.study.cache import MeasurementCache, MeasurementJob, compute_digest
from muzero.study.league import GNUGO_PLAYER, RANDOM_PLAYER, League
from muzero.study.players import RatedPlayer
from muzero.tasks import get_task

# Initial estimates, which are used only to choose opponents.
_ELO_PER_DOUBLING = 70  # of the simulation count
_ELO_PER_SNAPSHOT = 300

_SAMPLE_EPISODE_STEPS = 200
_EPISODES_PER_JOB = 32  # halved above `_MAX_FULL_JOB_SIMULATIONS`
_MAX_FULL_JOB_SIMULATIONS = 16


class RatingRequest(NamedTuple):
    """A player to rate, and the number of games or episodes to rate it on."""

    player: RatedPlayer
    settings: Config  # of the player's run. All requests of one run hold the same object
    game_count: int
    age: int  # the number of later snapshots in its run
    base_player: RatedPlayer | None = None  # if the simulation count is varied: the same weights at the report's count
    is_equal_time: bool = False  # the simulation count comes from a timing, which varies between machines and reports


class RatingResult(NamedTuple):
    """The strength of every requested player. Fields without a comment are those of `ReportSection`."""

    title: str
    unit: str
    statistic: str
    method_description: str
    strengths: Mapping[RatedPlayer, Strength]  # not affected by the equal-time requests
    anchors: dict[str, Strength]
    sample_game: Json
    reference_name: str = ""
    equal_time_strengths: Mapping[RatedPlayer, Strength] = {}  # includes the equal-time requests
    return_range: ReturnRange | None = None


def evaluate_two_player(
    requests: Sequence[RatingRequest], final_players: Mapping[RatedPlayer, str], cache: MeasurementCache
) -> RatingResult:
    """Rate the players of `requests` in a league. `final_players` maps each run's final weights to the run's name."""
    env_config = get_task(requests[0].settings).env_config
    league = League(env_config, cache)
    max_game_count = max(request.game_count for request in requests)
    anchor_quotas = {RANDOM_PLAYER: max_game_count // 4}
    if find_gnugo() and isinstance(env_config, GoSettings):
        anchor_quotas[GNUGO_PLAYER] = max(2, max_game_count // 3)
    anchors = list(anchor_quotas)
    snapshot_requests = [request for request in requests if not request.base_player]
    quotas = anchor_quotas | {request.player: request.game_count for request in snapshot_requests}

    def estimate_elo(reference: RatedPlayer) -> dict[RatedPlayer, float]:
        return {player: strength.value for player, strength in league.compute_ratings(reference).items()}

    def play_requests(selected_requests: Sequence[RatingRequest], reference: RatedPlayer) -> None:
        elo_estimates = estimate_elo(reference)
        for request in selected_requests:
            if request.base_player:
                doublings = math.log2(request.player.simulations / request.base_player.simulations)
                base_elo = elo_estimates[request.base_player]
                elo_estimates.setdefault(request.player, base_elo + _ELO_PER_DOUBLING * doublings)
            quotas[request.player] = max(request.game_count, quotas.get(request.player, 0))
        league.fill_quotas(quotas, elo_estimates)

    # The quotas are filled in three rounds, each matching opponents by the ratings of the previous rounds.
    initial_elo = {request.player: -_ELO_PER_SNAPSHOT * float(request.age) for request in snapshot_requests}
    initial_elo |= {RANDOM_PLAYER: min(initial_elo.values()) - _ELO_PER_SNAPSHOT, GNUGO_PLAYER: -_ELO_PER_SNAPSHOT}
    league.fill_quotas({player: quota // 4 for player, quota in quotas.items()}, initial_elo)
    second_quotas = {player: quota * 3 // 4 if player in final_players else quota for player, quota in quotas.items()}
    league.fill_quotas(second_quotas, estimate_elo(anchors[-1]))
    play_requests([request for request in requests if not request.is_equal_time], anchors[-1])

    reference, reference_name = _select_reference(league, snapshot_requests, final_players, anchors)
    strengths, games = league.compute_ratings(reference), league.games
    play_requests([request for request in requests if request.player not in quotas], reference)

    names = {player.id: name for player, name in final_players.items()} | {player.id: player.id for player in anchors}
    return RatingResult(
        title=env_config.title,
        unit="Elo",
        statistic="mean",
        method_description=_describe_league(len(games), reference, reference_name, anchors),
        strengths=strengths,
        anchors={player.id: strengths[player] for player in anchors},
        sample_game=_render_sample_game(env_config, _select_sample_game(games, strengths, names), names),
        reference_name=reference_name,
        equal_time_strengths=league.compute_ratings(reference),
    )


def _select_reference(
    league: League,
    snapshot_requests: Sequence[RatingRequest],
    final_players: Mapping[RatedPlayer, str],
    anchors: Sequence[RatedPlayer],
) -> tuple[RatedPlayer, str]:
    """Return the player that is rated 0, and its name in the report.

    It is the first that `league` can calibrate: among the anchors, strongest first, and then among the snapshots of
    the first run, oldest first. The fallback is that run's final weights.
    """
    calibration_players = [*(request.player for request in snapshot_requests), *anchors]
    first_final_player, first_run_name = next(iter(final_players.items()))
    first_settings = snapshot_requests[0].settings
    snapshots = [request.player for request in reversed(snapshot_requests) if request.settings is first_settings]
    reference = first_final_player
    for candidate in (*reversed(anchors), *snapshots):
        if league.calibrate_reference(candidate, final_players, calibration_players):
            reference = candidate
            break
    names = {
        GNUGO_PLAYER: "GNU Go",
        RANDOM_PLAYER: "the random player",
        first_final_player: f"the last weights of {first_run_name}",
    }
    return reference, names.get(reference) or f"snapshot {snapshots.index(reference) + 1} of {first_run_name}"


def _describe_league(
    game_count: int, reference: RatedPlayer, reference_name: str, anchors: Sequence[RatedPlayer]
) -> str:
    level = " at level 10" if reference == GNUGO_PLAYER else ""
    text = (
        f"Bradley-Terry ratings from {game_count:,} games between snapshots and anchors. "
        f"Each opening of {DEFAULT_OPENING_MOVES} random moves is played with both colours. "
        f"0 is {reference_name}{level}."
    )
    if GNUGO_PLAYER in anchors and reference != GNUGO_PLAYER:
        text += " GNU Go is too far from these runs for the games to place it."
    return text


def _select_sample_game(
    games: Sequence[Json], strengths: Mapping[RatedPlayer, Strength], names: Mapping[str, str]
) -> Json:
    """Return the game with the most players in `names`, and among those, the one whose weaker player is strongest."""
    elo = {player.id: strength.value for player, strength in strengths.items()}

    def get_priority(game: Json) -> tuple[int, float]:
        named_count = sum(game[colour] in names for colour in ("black", "white"))
        return named_count, min(elo[game["black"]], elo[game["white"]])

    return max(games, key=get_priority)


def _render_sample_game(env_config: EnvConfig, game: Json, names: Mapping[str, str]) -> Json:
    """Replay a league `game` into `ReportSection.sample_game`. `names` maps player ids to their names in the report."""
    env = make_env_with_openings(env_config, rng.derive_keys(game.get("key", 0)), 0)
    frames = []
    for move_number, action in enumerate([-1, *game["actions"]]):
        caption = "The start"
        if move_number > 0:
            caption = f"{move_number}. {env.format_action(0, action)}"
            if move_number <= DEFAULT_OPENING_MOVES:
                caption += " (at random)"
            env.step(np.array([action]), np.array([0]))
        content = {"board": env.get_board(0).tolist()} if isinstance(env, Go) else {"text": env.render_text(0)}
        frames.append({"caption": caption, "action": action, **content})
    if isinstance(env, Go):
        result = format_result(game["score"])
    else:
        result = {1: "a win", 0: "a draw", -1: "a loss"}[int(np.sign(game["score"]))]
    black, white = (names.get(game[colour], "another snapshot") for colour in ("black", "white"))
    return {"title": f"{black}, moving first, against {white}: {result}", "frames": frames}


def evaluate_single_player(
    requests: Sequence[RatingRequest], final_players: Mapping[RatedPlayer, str], cache: MeasurementCache
) -> RatingResult:
    """Score the players of `requests`, and a random player, by their mean return on the same episodes.

    `final_players` maps each run's final weights to the run's name.
    """
    first_request = requests[0]
    env_config = _get_env_config(first_request.settings)
    # Of several requests for one player, the one with the most episodes is kept.
    sorted_requests = sorted(requests, key=lambda request: request.game_count)
    request_by_player = {request.player: request for request in sorted_requests}
    max_episode_count = sorted_requests[-1].game_count
    request_by_player[RANDOM_PLAYER] = RatingRequest(RANDOM_PLAYER, first_request.settings, max_episode_count, 0)
    scores = _score_requests(list(request_by_player.values()), env_config, cache)

    returns_by_run: defaultdict[int, list[float]] = defaultdict(list)  # a run's snapshots are not independent players
    for request in requests:
        if not request.is_equal_time:
            returns_by_run[id(request.settings)] += scores[request.player]["returns"]
    declared_bound = load_model(Path(first_request.player.source), first_request.player.modules).spec.max_abs_return
    return_range = infer_return_range([*returns_by_run.values(), scores[RANDOM_PLAYER]["returns"]], declared_bound)
    strengths = {
        player: Strength(
            *estimate_mean(score["returns"], return_range),
            game_count=len(score["returns"]),
            distinct_count=score["distinct"],
            truncated_count=score["capped"],
            returns=score["returns"],
        )
        for player, score in scores.items()
    }

    best_player = max(final_players, key=lambda player: strengths[player].value)
    best_env_config = _get_env_config(request_by_player[best_player].settings)
    episode_key = f"episode-{compute_digest(best_player.id, asdict(best_env_config))}"
    episode = cache.get_or_compute(episode_key, partial(_render_sample_episode, best_player, best_env_config))
    return RatingResult(
        title=env_config.title,
        unit="return",
        statistic="iqm",
        method_description=f"Mean returns of whole episodes, the same for every player; {episode['protocol']}.",
        strengths=strengths,
        anchors={"random": strengths[RANDOM_PLAYER]},
        sample_game={"title": f"The start of an episode of {final_players[best_player]}", "frames": episode["frames"]},
        equal_time_strengths=strengths,
        return_range=return_range,
    )


def _score_requests(
    requests: Sequence[RatingRequest], env_config: GymSettings, cache: MeasurementCache
) -> dict[RatedPlayer, Json]:
    """Return each player's scores as `_score_episodes` does, merged over all the jobs of its request."""
    job_players: list[RatedPlayer] = []
    jobs: list[MeasurementJob[Json]] = []
    slowest_first = sorted(requests, key=lambda request: -request.game_count * request.player.simulations)
    for request in slowest_first:
        player, episode_count = request.player, request.game_count
        job_size = _EPISODES_PER_JOB if player.simulations <= _MAX_FULL_JOB_SIMULATIONS else _EPISODES_PER_JOB // 2
        for start in range(0, episode_count, job_size):
            episode_indices = range(start, min(start + job_size, episode_count))
            episodes_key = episode_count if episode_count <= job_size else (start, episode_indices.stop)
            key = f"returns-{compute_digest(player.id, episodes_key, env_config.comparison_key)}"
            function = partial(_score_episodes, player, _get_env_config(request.settings), episode_indices)
            job_players.append(player)
            jobs.append(MeasurementJob(key, function))
    scores: dict[RatedPlayer, Json] = {}
    for player, score in zip(job_players, cache.run_jobs("Scoring", jobs), strict=True):
        if player in scores:
            score = {name: scores[player][name] + score[name] for name in ("returns", "stories", "capped")}
            score["distinct"] = len(set(zip(score["returns"], score["stories"], strict=True)))
        scores[player] = score
    return scores


def _get_env_config(settings: Config) -> GymSettings:
    env_config = get_task(settings).env_config
    assert isinstance(env_config, GymSettings)
    return env_config


def _score_episodes(player: RatedPlayer, env_config: GymSettings, episode_indices: range) -> Json:
    """Play the episodes, and return their scores under the field names of the cache.

    `returns` and `stories` are each episode's return and checksum. `distinct` and `capped` count the distinct and
    the truncated episodes.
    """
    episodes = play_episodes(player.create_agent(), env_config, episode_indices, rng.derive_keys(0, rng.SCORING))
    return {
        "returns": [episode.score for episode in episodes],
        "stories": [episode.checksum for episode in episodes],
        "distinct": count_distinct_episodes(episodes),
        "capped": sum(episode.truncated for episode in episodes),
    }


def _render_sample_episode(player: RatedPlayer, env_config: GymSettings) -> Json:
    """Return the first `frames` of the first scored episode, as images if possible, and the evaluation `protocol`."""
    agent = player.create_agent()
    assert isinstance(agent, SearchAgent)
    can_render = not get_render_error(env_config)
    env_states = generate_rendered_episode(agent, env_config, rng.derive_keys(0, rng.SCORING, 0))
    frames = []
    for env in islice(env_states, 1 + _SAMPLE_EPISODE_STEPS):
        (episode,) = env.episodes
        actions = [action for _, action in env.get_move_history(0)]
        caption = f"{len(actions)}. Action {actions[-1]}, return {episode.score:g}" if actions else "The start"
        if can_render:
            png = cv2.imencode(".png", render_frame(episode.env)[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 6])[1]
            frames.append({"caption": caption, "image": base64.b64encode(png.tobytes()).decode()})
        else:
            frames.append({"caption": caption, "text": env.render_text(0)})
    return {"frames": frames, "protocol": describe_protocol(env_config, episode.env)}
