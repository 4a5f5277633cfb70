"""Converts a report into tables, which are written as CSV and printed as JSON."""

import csv
import io
from collections import defaultdict

from muzero.formats import Json
from muzero.report.comparisons import ArmEstimate, compare_arms, is_significant, rank_arms
from muzero.report.results import AtariSuite, Report, ReportSection, RunResult, Strength
from muzero.report.statistics import Estimate

Rows = list[Json]  # each maps the column names, in order, to values

_SECTION_TABLE_NAMES = "arms", "comparisons", "runs", "curves", "losses", "simulations", "probes", "anchors"
_SUITE_TABLE_NAMES = "games", "suite"


def build_tables(report: Report) -> dict[str, Rows]:
    """Return each table by its name. The tables `games` and `suite` exist only if `report` has an Atari suite."""
    tables: defaultdict[str, Rows] = defaultdict(list)
    for section in report.sections:
        _add_section_rows(tables, section)
    for suite in report.suites:
        _add_suite_rows(tables, suite)
    names = (*_SECTION_TABLE_NAMES, *_SUITE_TABLE_NAMES) if report.suites else _SECTION_TABLE_NAMES
    return {name: tables[name] for name in names}


def _make_interval_columns(name: str, estimate: Estimate | Strength | None) -> Json:
    value, low, high = (None, None, None) if estimate is None else estimate[:3]
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _add_section_rows(tables: defaultdict[str, Rows], section: ReportSection) -> None:
    section_columns = {"task": section.title, "unit": section.unit}
    for estimate in rank_arms(section):
        _add_arm_rows(tables, section_columns, estimate)
    for first, second, lead, equal_time_lead in compare_arms(section):
        tables["comparisons"].append(
            {
                **section_columns,
                "first": first.label,
                "second": second.label,
                "seeds_tell_apart": is_significant(lead),
                **_make_interval_columns("lead", lead),
                **_make_interval_columns("equal_time_lead", equal_time_lead),
                "first_minutes": first.minutes,
                "second_minutes": second.minutes,
                "comparable": lead is not None,
            }
        )
    for name, strength in section.anchors.items():
        strength_columns = _make_interval_columns("strength", strength)
        tables["anchors"].append({**section_columns, "anchor": name, "games": strength.game_count, **strength_columns})


def _add_arm_rows(tables: defaultdict[str, Rows], section_columns: Json, estimate: ArmEstimate) -> None:
    arm = estimate.arm
    arm_columns = {**section_columns, "arm": arm.label}
    tables["arms"].append(
        {
            **arm_columns,
            "seeds": len(arm.included_runs),
            **_make_interval_columns("strength", estimate.strength),
            **_make_interval_columns("equal_time", estimate.equal_time_strength),
            "parameters": arm.parameter_count,
            "targets_per_update": arm.targets_per_update,
            "env_steps": arm.env_steps,
            "equal_time_simulations": arm.equal_time_simulations,
            "minutes": arm.minutes,
        }
    )
    for simulations, strength in arm.strength_by_simulations.items():
        sweep_columns = {"run": arm.runs[0].name, "simulations": simulations, "games": strength.game_count}
        tables["simulations"].append({**arm_columns, **sweep_columns, **_make_interval_columns("strength", strength)})
    for run in arm.runs:
        _add_run_rows(tables, arm_columns, run)


def _add_run_rows(tables: defaultdict[str, Rows], arm_columns: Json, run: RunResult) -> None:
    run_columns = {**arm_columns, "run": run.name, "seed": run.seed}
    tables["runs"].append(
        {
            **run_columns,
            "progress": run.progress,
            **_make_interval_columns("strength", run.final_strength),
            **_make_interval_columns("equal_time", run.equal_time_strength),
            "env_steps": run.final_cost.env_steps,
            "distinct_episodes": run.final_strength.distinct_count,
            "capped_episodes": run.final_strength.truncated_count,
        }
    )
    for cost, strength in run.curve:
        strength_columns = _make_interval_columns("strength", strength)
        tables["curves"].append({**run_columns, **cost._asdict(), "games": strength.game_count, **strength_columns})
    for loss, points in run.losses.items():
        for minutes, mean in points:
            tables["losses"].append({**run_columns, "loss": loss, "minutes": minutes, "mean": mean})
    for probe, means in run.probes.items():
        probe_columns = {"task": arm_columns["task"], "run": run.name, "probe": probe}
        for depth, error in enumerate(means):
            tables["probes"].append({**probe_columns, "depth": depth, "mean": error})


def _add_suite_rows(tables: defaultdict[str, Rows], suite: AtariSuite) -> None:
    for label in suite.arms:
        summary = suite.summarize_arm(label)
        for game, game_columns in summary["games"].items():
            tables["games"].append({"arm": label, "game": game, **game_columns})
        suite_row: Json = {"arm": label, "games": len(summary["games"])}
        for statistic, estimate in summary["human_normalised"].items():
            suite_row |= _make_interval_columns(statistic, Estimate(**estimate))
        tables["suite"].append(suite_row)


def format_csv(rows: Rows) -> str:
    """Format `rows` as CSV. A string that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_MINIMAL)
    if rows:
        writer.writerow(rows[0].keys())
    writer.writerows(map(_format_csv_value, row.values()) for row in rows)
    return buffer.getvalue()


def _format_csv_value(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return f"{value:.6g}" if isinstance(value, float) else value
