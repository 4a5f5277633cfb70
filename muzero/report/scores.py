"""The results of `muzero eval` for one run or several, as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from muzero.formats import Json
from muzero.report.atari import ATARI_100K, compute_human_normalised_score, get_game_name, get_reference_scores
from muzero.report.returns import (
    ReturnRange,
    estimate_mean,
    estimate_paired_difference,
    estimate_return,
    estimate_return_difference,
    estimate_suite,
    infer_return_range,
)
from muzero.report.statistics import Estimate, choose_digits


@dataclass(frozen=True)
class RunScore:
    """The evaluation episodes of one run. Every field but `return_range` is a field of the JSON output."""

    run: str
    env_id: str
    protocol: str
    env_steps: int  # of training
    simulations: int
    returns: list[float]
    distinct_episodes: int
    capped_episodes: int = 0  # truncated at the step limit
    return_range: ReturnRange | None = None  # of the environment; by default, inferred from `returns`

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    def get_return_range(self) -> ReturnRange:
        return self.return_range or infer_return_range([self.returns])

    def to_dict(self) -> Json:
        mean, low, high = estimate_mean(self.returns, self.get_return_range())
        normalised = compute_human_normalised_score(get_game_name(self.env_id), mean)
        fields = {name: value for name, value in vars(self).items() if name != "return_range"}
        return fields | {"mean_return": mean, "mean_low": low, "mean_high": high, "human_normalised": normalised}

    def to_text(self) -> str:
        estimate = estimate_mean(self.returns, self.get_return_range())
        summary = (
            f"mean return {_format_estimate(estimate, 2)} over {len(self.returns)} episodes, "
            f"{self.distinct_episodes} of them distinct"
        )
        if self.capped_episodes:
            summary += f" and {self.capped_episodes} at the step limit"
        normalised = compute_human_normalised_score(get_game_name(self.env_id), self.mean)
        if normalised is not None:
            summary += f", human-normalised {normalised:.3f}"
        return (
            f"{self.run} on {self.env_id}, after {self.env_steps:,} steps of training\n"
            f"  {summary}\n"
            f"  {self.simulations} simulations, {self.protocol}"
        )


def _format_estimate(estimate: Estimate, min_digits: int) -> str:
    value, low, high = estimate
    digits = choose_digits(estimate, min_digits)
    if low is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} (95% interval {low:.{digits}f} to {high:.{digits}f})"


class GameScore(NamedTuple):
    """The returns of one run on one game."""

    env_id: str
    returns: Sequence[float]  # of the same episodes for every run of the game
    env_steps: int
    return_range: ReturnRange  # of the game


def summarize_by_game(scores: Sequence[GameScore]) -> Json:
    """Aggregate `scores` over the runs of each game, and then over games.

    Returns:
        `games`, a row for each game; `human_normalised`, the mean, median and interquartile mean over the Atari
        games; and `missing_games`, those of Atari 100k without a score. Raw returns have no common scale, so they are
        not aggregated over games.
    """
    rows: dict[str, Json] = {}
    normalised_returns, normalised_ranges = [], []
    for game in sorted({get_game_name(score.env_id) for score in scores}):
        game_scores = [score for score in scores if get_game_name(score.env_id) == game]
        returns = [score.returns for score in game_scores]
        return_range = game_scores[0].return_range
        mean, low, high = estimate_return(returns, return_range)
        normalised_mean = compute_human_normalised_score(game, mean)
        rows[game] = {
            "runs": len(returns),
            "env_steps": round(np.mean([score.env_steps for score in game_scores])),
            "mean_return": mean,
            "mean_low": low,
            "mean_high": high,
            "human_normalised": normalised_mean,
        }
        if normalised_mean is not None:
            random_score, human_score = get_reference_scores(game)
            scale = human_score - random_score
            normalised_returns.append((np.array(returns) - random_score) / scale)
            normalised_ranges.append(ReturnRange(*((value - random_score) / scale for value in return_range)))
    if not normalised_returns:
        return {"games": rows, "human_normalised": {}, "missing_games": []}
    estimates = estimate_suite(normalised_returns, normalised_ranges)
    return {
        "games": rows,
        "human_normalised": {statistic: estimate._asdict() for statistic, estimate in estimates.items()},
        "missing_games": [game for game in ATARI_100K if game not in rows],
    }


def format_game_table(summary: Json) -> str:
    """Format a result of `summarize_by_game` for a terminal."""
    width = max(map(len, summary["games"]))
    lines = [f"{'game':{width}}  runs  real steps  human-normalised  mean return over runs"]
    for game, row in summary["games"].items():
        normalised = "" if row["human_normalised"] is None else f"{row['human_normalised']:.3f}"
        mean = _format_estimate(Estimate(row["mean_return"], row["mean_low"], row["mean_high"]), 2)
        lines.append(f"{game:{width}}  {row['runs']:4}  {row['env_steps']:10,}  {normalised:>16}  {mean}")
    if estimates := summary["human_normalised"]:
        game_count = sum(row["human_normalised"] is not None for row in summary["games"].values())
        lines += ["", f"Human-normalised, over {game_count} game(s):"]
        for statistic, estimate in estimates.items():
            lines.append(f"  {statistic:7}{_format_estimate(Estimate(**estimate), 3)}")
        if estimates["mean"]["low"] is None:
            lines.append("  Intervals need at least two runs of every game, and two episodes.")
    if missing_games := summary["missing_games"]:
        lines.append(f"Missing from the 26 games of Atari 100k: {', '.join(missing_games)}.")
    return "\n".join(lines)


@dataclass(frozen=True)
class SuiteScore:
    """The evaluation of several runs, pooled over seeds and games, with the differences between arms."""

    runs: Sequence[RunScore]
    arm_indices: Sequence[int]  # one per run. Runs with the same index may be pooled as seeds

    @cached_property
    def _run_groups(self) -> list[list[RunScore]]:
        """One group per arm if several arms played the same game, and otherwise a single group."""
        games = [get_game_name(run.env_id) for run in self.runs]
        if len(set(zip(games, self.arm_indices, strict=True))) == len(set(games)):
            return [list(self.runs)]
        groups: dict[int, list[RunScore]] = {}
        for run, arm_index in zip(self.runs, self.arm_indices, strict=True):
            groups.setdefault(arm_index, []).append(run)
        return list(groups.values())

    @cached_property
    def _group_summaries(self) -> list[Json]:
        return [
            summarize_by_game(
                [GameScore(run.env_id, run.returns, run.env_steps, run.get_return_range()) for run in group]
            )
            for group in self._run_groups
        ]

    def _compute_differences(self) -> Iterator[Json]:
        """For each game, yield the difference between every other arm and the first arm that played it."""
        for game in dict.fromkeys(get_game_name(run.env_id) for run in self.runs):
            arms = [[run for run in group if get_game_name(run.env_id) == game] for group in self._run_groups]
            baseline, *others = filter(None, arms)
            for other in others:
                has_seeds = min(len(baseline), len(other)) > 1
                estimate_lead = estimate_return_difference if has_seeds else estimate_paired_difference
                lead, low, high = estimate_lead(
                    [run.returns for run in other], [run.returns for run in baseline], baseline[0].get_return_range()
                )
                yield {
                    "game": game,
                    "first": _format_group_label(other),
                    "second": _format_group_label(baseline),
                    "lead": lead,
                    "low": low,
                    "high": high,
                    "over": "seeds" if has_seeds else "episodes",
                }

    def to_dict(self) -> Json:
        arms = [
            {"arm": _format_group_label(group), **summary}
            for group, summary in zip(self._run_groups, self._group_summaries, strict=True)
        ]
        pooled_summary = self._group_summaries[0] if len(arms) == 1 else summarize_by_game([])
        runs = [run.to_dict() for run in self.runs]
        return {"runs": runs, **pooled_summary, "arms": arms, "differences": list(self._compute_differences())}

    def to_text(self) -> str:
        lines = [run.to_text() for run in self.runs]
        has_several_arms = len(self._run_groups) > 1
        for group, summary in zip(self._run_groups, self._group_summaries, strict=True):
            if len(group) > 1:
                lines.append("")
                if has_several_arms:
                    lines.append(f"{_format_group_label(group)}:")
                lines.append(format_game_table(summary))
        if has_several_arms:
            lines.append("")
        for row in self._compute_differences():
            lead = _format_estimate(Estimate(row["lead"], row["low"], row["high"]), 2)
            error_sources = "seeds and episodes" if row["over"] == "seeds" else "episodes"
            lines.append(f"On {row['game']}, {row['first']} less {row['second']}: {lead}, over {error_sources}")
        return "\n".join(lines)


def _format_group_label(runs: Sequence[RunScore]) -> str:
    if len(runs) == 1:
        return runs[0].run
    return f"{runs[0].run} and {len(runs) - 1} like it"
