"""Starting and resuming AlphaGo runs. This module is imported only when one is used."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from muzero import config
from muzero.baselines.alphago.dataset import PositionDataset, extract_moves
from muzero.baselines.alphago.run import AlphaGoRun
from muzero.baselines.alphago.settings import STAGES, AlphaGoSettings
from muzero.build.agents import ALPHAGO_CONFIG_FILE
from muzero.errors import UserError
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import RunSettings
from muzero.sources.offline import RejectionLog
from muzero.storage import expand_user_path, write_text
from muzero.tasks.go.archive import convert_records

_PREREQUISITE_STAGES = {"reinforce": "policy", "value": "reinforce"}
_ALWAYS_RESUMABLE_KEYS = "search.", "trainer.", "run."


def open_run(path: Path, overrides: Sequence[str] = ()) -> AlphaGoRun:
    """Return the AlphaGo run in the directory `path`, with the `key=value` `overrides` applied to its stored config."""
    run_directory = RunDirectory(path, ALPHAGO_CONFIG_FILE)
    return AlphaGoRun(run_directory, config.load_settings(AlphaGoSettings, run_directory.config_path, overrides))


def train_alphago(
    preset: str | None, record_paths: Sequence[str], overrides: Sequence[str], stage: str | None
) -> tuple[AlphaGoRun, int]:
    """Start or resume an AlphaGo run. Everything is validated before anything is written.

    Args:
        preset: The name of a preset in configs/alphago, or the path of a YAML file. None means `cpu`.
        record_paths: SGF files, directories or archives. A run that has already read its records needs none.
        overrides: `key=value` settings.
        stage: The one stage to train, or None for all the unfinished stages.

    Returns:
        The run, and the number of the signal that stopped it, or 0.
    """
    from muzero.baselines.alphago import stages

    run = _resolve_run(preset, overrides)
    stage_names = [name for name in ([stage] if stage else STAGES) if not run.has_file(name)]
    if stage_names and stage_names[0] in _PREREQUISITE_STAGES:
        run.read_arrays(_PREREQUISITE_STAGES[stage_names[0]])  # raises if that stage has not finished
    if "policy" in stage_names and run.init_run_path:
        _validate_init_run(run.init_run_path, run.settings)
    dataset = None
    if record_paths or not run.has_file("records"):
        dataset = _read_records(record_paths, run)
    layout = RankLayout.from_settings(run.settings.trainer)
    run.directory.create_directory()
    with run.directory.hold_lock():
        write_text(run.directory.config_path, config.to_yaml(asdict(run.settings)))
        if dataset:
            run.save_dataset("records", dataset)
        if not stage_names:
            return run, 0
        return run, Launcher().launch_ranks(partial(stages.train_stages, run, stage_names), layout)


def _resolve_run(preset: str | None, overrides: Sequence[str]) -> AlphaGoRun:
    """Return the run at `run.dir`, with its stored config if it exists and otherwise `preset`, plus `overrides`."""
    settings = config.load_settings(AlphaGoSettings, config.resolve_config_path(preset or "cpu", "alphago"), overrides)
    run_directory = RunDirectory(expand_user_path(settings.run.dir or "runs/alphago"), ALPHAGO_CONFIG_FILE)
    path = run_directory.path
    if run_directory.config_path.exists():
        settings = open_run(path, overrides).settings
        stored_run = open_run(path)
        config.check_unchanged_keys(stored_run.settings, settings, _list_resumable_keys(stored_run))
        if preset:
            print(f"{path} exists, and goes on with its own config instead of the preset's.", file=sys.stderr)
    else:
        run_directory.require_unused()
    return AlphaGoRun(run_directory, replace(settings, run=RunSettings(str(path))))


def _list_resumable_keys(run: AlphaGoRun) -> list[str]:
    """Return the keys and key prefixes that may still change, given which stages of `run` have begun or finished."""
    keys = list[str](_ALWAYS_RESUMABLE_KEYS)
    for stage in STAGES:
        if run.has_file(stage):
            continue
        if run.has_file(f"{stage}-checkpoint"):
            keys += [f"{stage}.steps", f"{stage}.learning_rate"]
        else:
            keys.append(f"{stage}.")
    return keys


def _validate_init_run(path: Path, settings: AlphaGoSettings) -> None:
    """Raise a `UserError` unless the policy of the run at `path` can initialise a run with `settings`."""
    if not (path / ALPHAGO_CONFIG_FILE).is_file():
        raise UserError(f"policy.init must be an AlphaGo run, and {path} holds no {ALPHAGO_CONFIG_FILE}.")
    init_run = open_run(path)
    init_run.read_arrays("policy")  # raises if that stage has not finished
    if init_run.settings.network != settings.network:
        raise UserError(
            f"policy.init needs the same network keys as {init_run.directory.config_path}: "
            f"expected {asdict(init_run.settings.network)}, got {asdict(settings.network)}."
        )
    if init_run.settings.held_out < settings.held_out:
        raise UserError(
            f"held_out must be at most {init_run.settings.held_out:g}, got {settings.held_out:g}: "
            f"the policy of {path} was trained on the other games."
        )


def _read_records(record_paths: Sequence[str], run: AlphaGoRun) -> PositionDataset:
    """Return the usable games in `record_paths` as a dataset, and report the rejected ones on stderr."""
    if not record_paths:
        raise UserError("AlphaGo needs game records, and got none. Name SGF files, directories or archives.")
    rejections = RejectionLog()
    games = [
        game
        for path in record_paths
        for game in convert_records(expand_user_path(path), run.settings.size, extract_moves, rejections)
    ]
    if not games:
        raise UserError("\n".join(["these records hold no game that AlphaGo can use.", *rejections.format_lines()]))
    position_indices = (
        (game_index, move_index) for game_index, (_, move_indices) in enumerate(games) for move_index in move_indices
    )
    dataset = PositionDataset.from_games([moves for moves, _ in games], position_indices)
    dataset.split_train_validation(run.settings.held_out)  # raises if there are too few games
    if run.has_file("records") and run.load_dataset("records").moves.tobytes() != dataset.moves.tobytes():
        raise UserError(
            f"{run.path} was started with other records. Omit the records to resume it, or choose another run.dir."
        )
    summary = f"{len(dataset.position_indices):,} moves from {len(games):,} game(s)."
    print(summary, *rejections.format_lines(), sep="\n", file=sys.stderr)
    return dataset
