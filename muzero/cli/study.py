"""`muzero ablate`, which trains a grid of runs, and `muzero report`, which rates and compares runs."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path

import torch

from muzero.build.stored_runs import restore_model_file
from muzero.errors import UserError
from muzero.messages import log_rank_zero
from muzero.report import comparisons, page
from muzero.report.figures import FigureFormat
from muzero.report.results import Report
from muzero.report.tables import build_tables
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import log_report
from muzero.storage import expand_user_path
from muzero.study import grid, schedule
from muzero.study.cache import MeasurementCache, compute_digest
from muzero.study.grid import GridCell
from muzero.study.measure import RatingBudget, measure_runs


def run_ablate(arguments: Namespace) -> int:
    """Train the unfinished cells of a grid, write its report, and return the exit status."""
    with redirect_stdout(sys.stderr):  # an environment may print
        study_directory, cells = grid.plan_study(
            arguments.config, arguments.overrides, arguments.imports, is_job_array=arguments.cell is not None
        )
    if arguments.dry_run:
        _print_cells(cells, arguments.json)
        return 0
    if arguments.cell is not None:
        return _train_single_cell(study_directory, cells, arguments.cell)
    page.prepare_output_directory(study_directory)
    with RunDirectory(study_directory).hold_lock():
        for cell in cells:
            restore_model_file(cell.run_directory, cell.settings)
        unfinished_cells = [cell for cell in cells if cell.read_progress() < 1]
        log_rank_zero(
            f"{study_directory} has {len(cells)} cell(s), and {len(unfinished_cells)} to train. Ctrl-C saves and stops."
        )
        failures, exit_status = schedule.train_cells(unfinished_cells, cells)
    if exit_status:
        log_rank_zero(f"Stopped and saved. The same command goes on, with run.dir={shlex.quote(str(study_directory))}.")
        return exit_status
    run_directories = {
        cell.run_directory.path.name: cell.run_directory for cell in cells if cell.read_progress() or not failures
    }
    if run_directories:
        notes = [f"{name} failed: {cause}" for name, cause in failures.items()]
        trusted_modules = [module for cell in cells for module in cell.settings.user_modules]
        report = _generate_report(run_directories, trusted_modules, study_directory, arguments, notes)
        log_report(cells[0].settings.wandb, study_directory / "report", build_tables(report))
    if failures:
        log_rank_zero(f"muzero: {len(failures)} of {len(cells)} cell(s) failed. The same command tries them again.")
        return 1
    return 0


def _train_single_cell(study_directory: Path, cells: Sequence[GridCell], cell_index: int) -> int:
    """Train one cell as a job of a job array, and return the exit status."""
    if cell_index >= len(cells):
        raise UserError(f"--cell must be from 0 to {len(cells) - 1} for this grid, got {cell_index}.")
    study_directory.mkdir(parents=True, exist_ok=True)
    cell = cells[cell_index]
    failures, exit_status = schedule.train_cells([cell] if cell.read_progress() < 1 else [])
    if exit_status:
        return exit_status
    if failures:
        return 1
    log_rank_zero(f"Cell {cell_index} is finished. Once all are, the same command without --cell writes the report.")
    return 0


def _print_cells(cells: Sequence[GridCell], as_json: bool) -> None:
    rows = [
        {
            "cell": index,
            "values": cell.label,
            "folder": str(cell.run_directory.path),
            "minutes": cell.settings.train.minutes,
            "steps": cell.settings.train.steps,
            "devices": cell.settings.trainer.devices,
            "memory_gb": round(cell.validation.memory.host / 1e9, 1),
            "progress": cell.read_progress(),
        }
        for index, cell in enumerate(cells)
    ]
    remaining_minutes = None
    if all(cell.settings.train.minutes for cell in cells):
        remaining_minutes = schedule.MachineResources.detect().pack_cells(cells).estimate_minutes(cells)
    if as_json:
        print(json.dumps({"cells": rows, "minutes": remaining_minutes}))
        return
    print("cell  budget             devices   memory  done  values")
    for row in rows:
        budget = f"{row['steps']:,} updates" if row["steps"] else f"{row['minutes']:g} minutes"
        print(
            f"{row['cell']:4}  {budget:19}{row['devices']:7}{row['memory_gb']:6} GB"
            f"{row['progress']:6.0%}  {row['values']}"
        )
    if remaining_minutes is None:
        duration = "A budget in updates has no known time"
    else:
        duration = f"Training takes {remaining_minutes:.3g} more minutes here"
    print(f"{len(cells)} cell(s). {duration}, and rating comes on top.")


def run_report(arguments: Namespace) -> None:
    """Rate the named runs, and the runs in the named directories, and write their report."""
    paths = [expand_user_path(name) for name in arguments.runs]
    run_paths = _find_runs(paths)
    common_parent = Path(os.path.commonpath([path.parent for path in run_paths]))
    if arguments.out:
        output_directory = expand_user_path(arguments.out)
    elif len(paths) == 1:
        output_directory = paths[0]
    elif {path.parent.resolve() for path in common_parent.glob("*/config.yaml")} == set(run_paths):
        output_directory = common_parent
    else:
        output_directory = Path(f"report-{compute_digest(sorted(map(str, run_paths)))[:6]}")
    run_directories = {path.relative_to(common_parent).as_posix(): RunDirectory(path) for path in run_paths}
    _generate_report(run_directories, arguments.imports, output_directory, arguments)


def _find_runs(paths: Sequence[Path]) -> list[Path]:
    """Return the distinct, resolved run directories that are among `paths` or directly inside them."""
    run_paths = []
    for path in paths:
        if RunDirectory(path).config_path.is_file():
            run_paths.append(path.resolve())
            continue
        config_paths = sorted(path.glob("*/config.yaml"))
        # The shell expands STUDY/* to the cells' logs and an earlier report too.
        is_study_output = path.exists() and (path.stem == "report" or path.suffix == ".log")
        if not config_paths and not is_study_output:
            raise UserError(f"{path} is not a run directory, and contains none.")
        run_paths += [config_path.parent.resolve() for config_path in config_paths]
    if not run_paths:
        raise UserError("name at least one run.")
    return list(dict.fromkeys(run_paths))


def _generate_report(
    run_directories: Mapping[str, RunDirectory],
    trusted_modules: Sequence[str],
    output_directory: Path,
    arguments: Namespace,
    notes: Sequence[str] = (),
) -> Report:
    """Measure the runs, write the report's files, and print its results. `notes` precede the report's own."""
    torch.set_num_threads(1)
    cache_directory = page.prepare_output_directory(output_directory)
    log_rank_zero(f"Rating {len(run_directories)} run(s). What is measured is kept in {cache_directory}.")
    budget = RatingBudget(arguments.simulations, arguments.games, arguments.ladder)
    with RunDirectory(cache_directory).hold_lock(), closing(MeasurementCache(cache_directory)) as cache:
        report = measure_runs(run_directories, trusted_modules, budget, cache)
        report.notes[:0] = notes
        report.rename_arms(dict(arguments.names))
        page_path = page.write_report(report, output_directory, FigureFormat(arguments.size, arguments.pdf))
    if arguments.json:
        results = [comparisons.describe_result(section) for section in report.sections]
        print(json.dumps({"report": str(page_path), "results": results, "notes": report.notes, **build_tables(report)}))
    else:
        section_texts = [comparisons.format_section(section) for section in report.detailed_sections]
        suite_texts = [comparisons.format_suite(suite) for suite in report.suites]
        print(*section_texts, *suite_texts, *report.notes, f"The report is {page_path}", sep="\n")
    return report
