"""`muzero eval`: scores the weights of single-player runs by their mean return."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from muzero import config, rng
from muzero.arena import count_distinct_episodes, play_episodes
from muzero.arena.episodes import sample_random_returns
from muzero.arena.video import get_render_error
from muzero.build.agents import AgentOptions, build_search_agent
from muzero.build.model_files import LoadedModel
from muzero.build.model_names import open_model
from muzero.cli.files import create_output_file
from muzero.envs.gym import GymSettings
from muzero.envs.gym.make import describe_protocol
from muzero.errors import UserError
from muzero.imports import require_trusted_modules
from muzero.report.atari import get_game_name, has_reference_scores
from muzero.report.returns import infer_return_range, is_saturated
from muzero.report.scores import RunScore, SuiteScore
from muzero.storage import expand_user_path


def run_eval(arguments: Namespace) -> None:
    """Score the named runs, and print the results. An `env.id=` argument permits the import of its module."""
    env_id_overrides = [argument for argument in arguments.overrides if argument.startswith("env.id=")]
    names = [argument for argument in arguments.overrides if argument not in env_id_overrides]
    _validate_run_names(names)
    video_path = expand_user_path(arguments.video) if arguments.video else None
    if video_path:
        _validate_video_path(video_path, len(names))
    torch.set_num_threads(1)  # batches are small, and the environments take most of the time
    with redirect_stdout(sys.stderr):  # an environment may print
        trusted_modules = [*arguments.imports, *config.list_named_modules(env_id_overrides)]
        models = [open_model(name, trusted_modules) for name in names]
        require_trusted_modules([model.settings.env.module for model in models], trusted_modules)
        protocols = [
            _validate_run(name, model, env_id_overrides, video_path) for name, model in zip(names, models, strict=True)
        ]
        _validate_comparable(names, models, arguments.simulations)
        scores = [
            _score_run(name, model, protocol, arguments, video_path)
            for name, model, protocol in zip(names, models, protocols, strict=True)
        ]
        scores = _add_return_ranges(scores, models, arguments.seed)
    result = scores[0] if len(scores) == 1 else SuiteScore(scores, _assign_arm_indices(names, models))
    print(json.dumps(result.to_dict()) if arguments.json else result.to_text())


def _validate_run_names(names: Sequence[str]) -> None:
    for name in names:
        if name.startswith("env.") and "=" in name:
            raise UserError(
                f"a run is scored with its own settings, so {name} cannot apply. For others, see agent.attach."
            )
    if not names:
        raise UserError("name at least one run.")
    if len({expand_user_path(name).resolve() for name in names}) < len(names):
        raise UserError(f"each run must be named only once, got {', '.join(names)}.")


def _validate_video_path(video_path: Path, run_count: int) -> None:
    if run_count > 1:
        raise UserError(f"--video needs one run, got {run_count}.")
    if video_path.suffix != ".mp4" or video_path.exists() or not video_path.parent.is_dir():
        raise UserError(f"--video must be a new .mp4 file in an existing directory, got {video_path}.")


def _score_run(name: str, model: LoadedModel, protocol: str, arguments: Namespace, video_path: Path | None) -> RunScore:
    agent = build_search_agent(model, AgentOptions(arguments.simulations))
    env_config = _get_env_config(name, model)
    rng_key = rng.derive_keys(arguments.seed, rng.SCORING)
    with (
        create_output_file(video_path) if video_path else nullcontext() as video_file,
        tqdm(desc=f"Scoring {name}", unit=" steps", leave=False, disable=None) as bar,
    ):
        temporary_path = video_file.temporary_path if video_file else None
        episodes = play_episodes(agent, env_config, range(arguments.episodes), rng_key, temporary_path, bar.update)
    return RunScore(
        run=name,
        env_id=env_config.id,
        protocol=protocol,
        env_steps=model.counters["env_steps"],
        simulations=agent.num_simulations,
        returns=[episode.score for episode in episodes],
        distinct_episodes=count_distinct_episodes(episodes),
        capped_episodes=sum(episode.truncated for episode in episodes),
    )


def _add_return_ranges(scores: Sequence[RunScore], models: Sequence[LoadedModel], seed: int) -> list[RunScore]:
    """Give each score the range of returns over all runs of its game, and a random player's if any is saturated."""
    range_by_game = {}
    model_by_game = {get_game_name(model.settings.env.id): model for model in models}
    for game, model in model_by_game.items():
        returns_by_player = [score.returns for score in scores if get_game_name(score.env_id) == game]
        if any(map(is_saturated, returns_by_player)):
            known_returns = [value for returns in returns_by_player for value in returns]
            rng_key = rng.derive_keys(seed, rng.SCORING)
            returns_by_player.append(sample_random_returns(_get_env_config(game, model), rng_key, known_returns))
        range_by_game[game] = infer_return_range(returns_by_player, model.spec.max_abs_return)
    return [replace(score, return_range=range_by_game[get_game_name(score.env_id)]) for score in scores]


def _get_env_config(name: str, model: LoadedModel) -> GymSettings:
    task = model.task
    if task.player_count == 2 or not isinstance(task.env_config, GymSettings):
        raise UserError(
            f"`muzero eval` scores single-player runs, but {name} plays a two-player game, where strength is relative. "
            f"Try `{task.get_scoring_command(name)}`."
        )
    return task.env_config


def _assign_arm_indices(names: Sequence[str], models: Sequence[LoadedModel]) -> list[int]:
    """Return an arm index for each model. Models with the same index differ only in their seed and their game."""
    index_by_arm: dict[tuple[str, int], int] = {}
    copy_counts: Counter[tuple[str, str, int]] = Counter()
    arm_indices = []
    for name, model in zip(names, models, strict=True):
        settings = model.settings
        stage: str | float = "best"
        if "@best" not in name:  # the progress, rounded down to the interval between evaluations
            progress = settings.train.get_stored_progress(model.counters)
            stage = int(settings.eval.times * progress) / settings.eval.times
        experiment_values = config.get_experiment_values(settings) | {"env.id": None}
        arm_key = repr([experiment_values, stage, model.network.dynamics is None])
        # A copy of a run is not an independent seed, so it goes into a separate arm.
        run_key = arm_key, get_game_name(settings.env.id), settings.seed
        copy_counts[run_key] += 1
        arm_indices.append(index_by_arm.setdefault((arm_key, copy_counts[run_key]), len(index_by_arm)))
    return arm_indices


def _validate_run(name: str, model: LoadedModel, env_id_overrides: Sequence[str], video_path: Path | None) -> str:
    """Raise `UserError` if the run cannot be scored, and otherwise return a description of its protocol."""
    env_config = _get_env_config(name, model)
    if env_id_overrides and not env_config.module and f"env.id={env_config.id}" not in env_id_overrides:
        raise UserError(
            f"{name} was trained on {env_config.id}, and is scored only there, but got {' '.join(env_id_overrides)}."
        )
    progress = model.settings.train.get_stored_progress(model.counters)
    if progress < 1 and not name.endswith("@best"):
        print(f"muzero: warning: these weights are from {progress:.0%} of {name}'s budget.", file=sys.stderr)
    with closing(env_config.make_vector_env(1)) as env:
        model.require_matching_spec(env.spec, name)
        if video_path and (render_error := get_render_error(env_config)):
            raise UserError(f"--video is not possible, since {render_error}.")
        return describe_protocol(env_config, env.episodes[0].env)


def _validate_comparable(names: Sequence[str], models: Sequence[LoadedModel], simulations: int | None) -> None:
    """Require one protocol and one simulation count of the runs that are pooled: those of one game, or of Atari."""
    first_run_by_pool: dict[str, tuple[str, object, int]] = {}
    for name, model in zip(names, models, strict=True):
        env_config = _get_env_config(name, model)
        pool = "Atari" if has_reference_scores(env_config.id) else env_config.id
        protocol = env_config.comparison_key[1:]  # without the environment id
        run_simulations = simulations or model.settings.eval.simulations
        first_run = first_run_by_pool.setdefault(pool, (name, protocol, run_simulations))
        first_name, first_protocol, first_simulations = first_run
        if protocol != first_protocol:
            raise UserError(f"{first_name} and {name} have different protocols, so their scores cannot be pooled.")
        if run_simulations != first_simulations:
            raise UserError(
                f"{first_name} has eval.simulations={first_simulations} and {name} has {run_simulations}, but scores "
                "are compared only under one search. Choose it with --simulations."
            )
