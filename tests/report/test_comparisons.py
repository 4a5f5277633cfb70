"""A report compares arms only where their training times match their budgets."""

import numpy as np
import pytest

from muzero.report import comparisons, page
from muzero.report.results import Arm, Report, ReportSection, RunResult, Strength, TrainingCost
from muzero.report.returns import estimate_mean, infer_return_range
from muzero.report.tables import build_tables

BINARY_RANGE = infer_return_range([[0, 1], [0, 1]])


def make_arm(label, success_count, seconds, budget_minutes):
    returns = (np.arange(32) < success_count).astype(float).tolist()
    strength = Strength(*estimate_mean(returns, BINARY_RANGE), 32, returns=returns)
    runs = [
        RunResult(f"{label}-{seed}", seed, 1.0, [(TrainingCost(16, duration / 60, 100, 100, 1e6), strength)], strength)
        for seed, duration in enumerate(seconds)
    ]
    return Arm(label, {}, runs, 1, 1, 0, 16, {16: strength}, budget_minutes=budget_minutes)


def make_section(first_seconds, second_seconds, first_budget, second_budget):
    arms = [
        make_arm("alphazero", 30, first_seconds, first_budget),
        make_arm("muzero", 1, second_seconds, second_budget),
    ]
    anchors = {"random": arms[1].runs[0].final_strength}
    return ReportSection("Sokoban", "return", "iqm", "", arms, {"title": "", "frames": []}, anchors, "", BINARY_RANGE)


def test_no_winner_is_declared_if_equal_budgets_gave_unequal_times(tmp_path):
    section = make_section([138, 180, 219], [15, 18, 24], 0.25, 0.25)
    text = comparisons.format_section(section)
    assert "“alphazero” trained for 2.98 minutes, and “muzero” for 0.317" in text and "leads" not in text
    report = Report([section], [])
    (row,) = build_tables(report)["comparisons"]
    assert (row["comparable"], row["seeds_tell_apart"], row["lead"], row["equal_time_lead"]) == (
        False,
        False,
        None,
        None,
    )
    page.prepare_output_directory(tmp_path)
    assert "unequal training times" in page.write_report(report, tmp_path).read_text()


@pytest.mark.parametrize(
    ("first_seconds", "first_budget", "second_budget", "times_differ"),
    [([15, 16, 16], 0.25, 0.25, False), ([60, 61, 62], 1, 0.25, True), ([60, 61, 62], None, None, True)],
)
def test_arms_within_their_budgets_are_compared_and_unequal_times_are_stated(
    first_seconds, first_budget, second_budget, times_differ
):
    description = comparisons.describe_result(make_section(first_seconds, [15, 15, 16], first_budget, second_budget))
    assert "leads “muzero”" in description and "the seeds tell the two apart" in description
    assert ("The training times differ" in description) == times_differ
