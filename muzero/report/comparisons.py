"""Ranks and compares the arms of a section over their seeds, and describes the results as text."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from muzero.report.results import Arm, AtariSuite, ReportSection, Strength
from muzero.report.returns import estimate_return, estimate_return_difference
from muzero.report.scores import format_game_table
from muzero.report.statistics import (
    Estimate,
    add_measurement_error,
    choose_digits,
    estimate_difference,
    estimate_over_seeds,
)

_MAX_ARMS_FOR_ALL_PAIRS = 6  # with more arms, each is compared only with the best
_TIME_TOLERANCE = 0.1  # the relative difference up to which two training times count as equal


class ArmEstimate(NamedTuple):
    arm: Arm
    strength: Estimate
    equal_time_strength: Estimate  # at equal time per move


class ArmComparison(NamedTuple):
    """The strength of `first` minus that of `second`. Both leads are None unless `are_comparable(first, second)`."""

    first: Arm
    second: Arm
    lead: Estimate | None
    equal_time_lead: Estimate | None


def estimate_strength(
    section: ReportSection, first: Sequence[Strength], second: Sequence[Strength] | None = None
) -> Estimate:
    """Estimate an arm's strength from that of each seed in `first`, or its lead over the seeds in `second`."""
    statistic = section.statistic
    arms = [first] if second is None else [first, second]
    if section.return_range:
        returns = [[strength.returns for strength in arm] for arm in arms]
        if second is None:
            return estimate_return(returns[0], section.return_range, statistic)
        return estimate_return_difference(returns[0], returns[1], section.return_range, statistic)
    scores = [[strength.value for strength in arm] for arm in arms]
    if second is None:
        estimate = estimate_over_seeds(scores[0], statistic)
    else:
        estimate = estimate_difference(scores[0], scores[1], statistic)
    return add_measurement_error(estimate, *(np.array([strength.error_samples for strength in arm]) for arm in arms))


def _estimate_arms(section: ReportSection, *arms: Arm) -> tuple[Estimate, Estimate]:
    """Estimate one arm's strength, or its lead over a second arm: at equal simulations, and at equal time per move."""
    final_strengths = [[run.final_strength for run in arm.included_runs] for arm in arms]
    equal_time_strengths = [[run.equal_time_strength for run in arm.included_runs] for arm in arms]
    return estimate_strength(section, *final_strengths), estimate_strength(section, *equal_time_strengths)


def are_comparable(first: Arm, second: Arm) -> bool:
    """Return whether the arms' training times are in the ratio of their budgets, if both of those are in minutes.

    Otherwise a lead could come from an overrun or an unfinished run, and not from the keys in which they differ.
    """
    if first.budget_minutes is None or second.budget_minutes is None:
        return True
    return math.isclose(
        first.minutes / first.budget_minutes, second.minutes / second.budget_minutes, rel_tol=_TIME_TOLERANCE
    )


def rank_arms(section: ReportSection) -> list[ArmEstimate]:
    """Estimate the strength of each arm in `section`, and sort them with the strongest first."""
    estimates = [ArmEstimate(arm, *_estimate_arms(section, arm)) for arm in section.arms]
    return sorted(estimates, key=lambda estimate: -estimate.strength.value)


def compare_arms(section: ReportSection) -> list[ArmComparison]:
    """Compare pairs of arms, with the stronger one first. In a large section, only pairs with the best arm."""
    arms = [estimate.arm for estimate in rank_arms(section)]
    comparisons = []
    for first, second in combinations(arms, 2):
        if len(arms) <= _MAX_ARMS_FOR_ALL_PAIRS or first is arms[0]:
            leads = _estimate_arms(section, first, second) if are_comparable(first, second) else (None, None)
            comparisons.append(ArmComparison(first, second, *leads))
    return comparisons


def is_significant(lead: Estimate | None) -> bool:
    """Return whether `lead` has a 95% interval that excludes 0."""
    if lead is None or lead.low is None or lead.high is None:
        return False
    return lead.low * lead.high > 0 and abs(lead.value) > 1e-9


def format_minutes(arm: Arm) -> str:
    """Format the arm's mean training time with three significant digits, and no exponent."""
    return np.format_float_positional(arm.minutes, precision=3, fractional=False, trim="-")


def format_interval(estimate: Estimate | None, unit: str) -> str:
    """Format `estimate` as "value (low to high)", with signed integers if `unit` is "Elo"."""
    if estimate is None:
        return "not compared"
    value, low, high = estimate[:3]

    def format_number(number: float) -> str:
        if unit == "Elo":
            return f"{round(number):+,}"
        digits = choose_digits(estimate, 1 if abs(number) >= 10 else 2)
        return f"{number:,.{digits}f}"

    if low is None or high is None:
        return format_number(value)
    return f"{format_number(value)} ({format_number(low)} to {format_number(high)})"


def _format_with_unit(estimate: Estimate, unit: str) -> str:
    suffix = "Elo" if unit == "Elo" else "in return"
    return f"{format_interval(estimate, unit)} {suffix}"


def _describe_times(best: Arm, others: Sequence[Arm]) -> str:
    """Describe the training time of `best`, and of the arm among `others` whose time differs most."""
    other = max(others, key=lambda arm: abs(arm.minutes - best.minutes))
    return f"“{best.label}” trained for {format_minutes(best)} minutes, and “{other.label}” for {format_minutes(other)}"


def _describe_lead(best: Arm, comparisons: Sequence[ArmComparison], unit: str) -> str:
    """Describe the lead of `best` over the runner-up. `comparisons` has every other arm, and all are comparable."""
    runner_up, lead = comparisons[0].second, comparisons[0].lead
    assert lead
    tied_labels = [f"“{pair.second.label}”" for pair in comparisons if not is_significant(pair.lead)]
    text = f"“{best.label}” leads “{runner_up.label}” by {_format_with_unit(lead, unit)}"
    if lead.low is None:
        text += ", but a single seed or episode cannot tell arms apart."
    elif len(comparisons) == 1:
        text += ", but the seeds cannot tell the two apart." if tied_labels else ", and the seeds tell the two apart."
    elif not tied_labels:
        text += ", and the seeds tell it from every other arm."
    elif len(tied_labels) <= 2:
        text += f", but the seeds cannot tell it from {' or '.join(tied_labels)}."
    else:
        text += f", but the seeds cannot tell it from {len(tied_labels)} of the other {len(comparisons)} arms."
    others = [pair.second for pair in comparisons]
    if not all(math.isclose(best.minutes, arm.minutes, rel_tol=_TIME_TOLERANCE) for arm in others):
        text += f" The training times differ: {_describe_times(best, others)}."
    return text


def describe_result(section: ReportSection) -> str:
    """State the section's main result: the best arm, and whether its lead is significant."""
    best = rank_arms(section)[0]
    comparisons = [pair for pair in compare_arms(section) if pair.first is best.arm]
    incomparable_arms = [pair.second for pair in comparisons if pair.lead is None]
    text = f"On {section.title}, "
    if incomparable_arms:
        text += (
            "no arm is declared the best, since they spent unequal shares of train.minutes: "
            f"{_describe_times(best.arm, incomparable_arms)}."
        )
    elif comparisons:
        text += _describe_lead(best.arm, comparisons, section.unit)
    else:
        reference = f" from {section.reference_name}" if section.reference_name else ""
        text += f"“{best.arm.label}” reaches {_format_with_unit(best.strength, section.unit)}{reference}."
    unfinished_labels = [f"“{arm.label}”" for arm in section.arms if arm.included_runs[0].progress < 1]
    if unfinished_labels:
        text += f" No run of {' or '.join(unfinished_labels)} has finished."
    return text


def format_section(section: ReportSection) -> str:
    """Format the section's main result and its table of arms for a terminal."""
    width = max(len(arm.label) for arm in section.arms)
    header = f"seeds  minutes  real steps  {section.unit + ' (95% interval)':28}at equal time a move"
    lines = [describe_result(section), f"  {'':{width}}  {header}"]
    for arm, strength, equal_time_strength in rank_arms(section):
        strengths = f"{format_interval(strength, section.unit):28}{format_interval(equal_time_strength, section.unit)}"
        costs = f"{format_minutes(arm):>7}  {arm.env_steps:10,}"
        lines.append(f"  {arm.label:{width}}  {len(arm.included_runs):5}  {costs}  {strengths}")
    if section.reference_name:
        lines.append(f"  0 is {section.reference_name}.")
    return "\n".join(lines)


def format_suite(suite: AtariSuite) -> str:
    """Format each arm's table of games for a terminal."""
    return "\n\n".join(f"On Atari, “{label}”:\n{format_game_table(suite.summarize_arm(label))}" for label in suite.arms)
