"""The data model of a report: sections of arms, each arm with one run per seed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muzero.errors import UserError, suggest_name
from muzero.formats import Json
from muzero.report.returns import ReturnRange
from muzero.report.scores import GameScore, summarize_by_game


class Strength(NamedTuple):
    """One player's Elo or mean return, with the 95% interval due to its finite number of games."""

    value: float
    low: float | None
    high: float | None
    game_count: int
    error_samples: Sequence[float] = (0.0,)  # for Elo: this player's row of `Ratings.error_samples`
    distinct_count: int | None = None  # for a single-player task: the number of distinct episodes
    truncated_count: int | None = None  # for a single-player task: the episodes that reached the step limit
    returns: Sequence[float] = ()  # for a single-player task: the return of each episode


class TrainingCost(NamedTuple):
    """The cumulative cost of training up to a snapshot. The field names are columns of curves.csv."""

    step: int
    minutes: float
    env_steps: int
    simulator_calls: int  # environment steps, including those inside search
    flops: float


@dataclass(eq=False)
class RunResult:
    """The measurements of one run."""

    name: str
    seed: int
    progress: float  # the fraction of the training budget that is spent
    curve: list[tuple[TrainingCost, Strength]]  # one point per rated snapshot, oldest first
    equal_time_strength: Strength  # of the final weights, at equal time per move
    probes: dict[str, list[float | None]] = field(default_factory=dict)  # each indexed by unroll depth
    losses: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # each as (minutes, value) points

    @property
    def final_strength(self) -> Strength:
        return self.curve[-1][1]

    @property
    def final_cost(self) -> TrainingCost:
        return self.curve[-1][0]


@dataclass(eq=False)
class Arm:
    """Runs that differ only in their seed."""

    label: str
    differing_config: Json  # this arm's values of the keys on which arms differ
    runs: list[RunResult]
    parameter_count: int
    targets_per_update: int  # positions that receive a loss in one update
    unroll_steps: int
    equal_time_simulations: int  # the simulation count that matches the slowest arm's time per move
    strength_by_simulations: dict[int, Strength]  # the simulation sweep of the first seed
    decoded_rollout: Json | None = None  # for Go: the real and the decoded boards along one unroll
    budget_minutes: float | None = None  # `train.minutes`; None for a budget in updates

    @property
    def included_runs(self) -> list[RunResult]:
        """The runs in the arm's statistics. Unfinished runs would bias them, so those are only a fallback."""
        return [run for run in self.runs if run.progress >= 1] or self.runs

    @property
    def env_steps(self) -> int:
        """The mean number of environment steps of a seed."""
        return sum(run.final_cost.env_steps for run in self.included_runs) // len(self.included_runs)

    @property
    def minutes(self) -> float:
        """The mean training time of a seed."""
        return sum(run.final_cost.minutes for run in self.included_runs) / len(self.included_runs)


@dataclass
class ReportSection:
    """Arms that play by the same rules, and are rated on one scale."""

    title: str
    unit: str  # of strength: "Elo" or "return"
    statistic: str  # the aggregate over seeds: "mean" or "iqm" (interquartile mean)
    method_description: str
    arms: list[Arm]
    sample_game: Json  # a `title`, and `frames` that each have a `caption`, and a `board`, an `image` or `text`
    anchors: dict[str, Strength] = field(default_factory=dict)  # the fixed opponents, by name
    reference_name: str = ""  # the player that is rated 0 Elo
    return_range: ReturnRange | None = None  # for a single-player task


@dataclass
class AtariSuite:
    """Several Atari games with the same evaluation protocol."""

    sections: dict[str, ReportSection]  # by environment id
    arms: dict[str, dict[str, Arm]]  # by a label for the common settings, and then by environment id

    def summarize_arm(self, label: str) -> Json:
        """Return the result of `summarize_by_game` for the arms with this `label`."""
        scores = []
        for env_id, arm in self.arms[label].items():
            return_range = self.sections[env_id].return_range
            assert return_range
            for run in arm.included_runs:
                scores.append(GameScore(env_id, run.final_strength.returns, run.final_cost.env_steps, return_range))
        return summarize_by_game(scores)


@dataclass
class Report:
    """All the results that `muzero report` presents."""

    sections: list[ReportSection]
    notes: list[str]  # about excluded runs and failed cells
    suites: list[AtariSuite] = field(default_factory=list)

    @property
    def detailed_sections(self) -> list[ReportSection]:
        """The sections with a simulation sweep. Those of a large suite have none, and appear only in its table."""
        return [section for section in self.sections if section.arms[0].strength_by_simulations]

    def rename_arms(self, new_labels: Mapping[str, str]) -> None:
        """Relabel arms in place. `new_labels` maps a current label to its replacement."""
        arms = [arm for section in self.sections for arm in section.arms]
        labels = {arm.label for arm in arms} | {label for suite in self.suites for label in suite.arms}
        for label in new_labels:
            if label not in labels:
                raise UserError(f"no arm is called '{label}'. {suggest_name(label, labels)}")
        for name, arm_count in Counter(new_labels.get(label, label) for label in labels).items():
            if arm_count > 1:
                raise UserError(f"--name must leave the arms' names distinct, but {arm_count} would have '{name}'.")
        for arm in arms:
            arm.label = new_labels.get(arm.label, arm.label)
        for suite in self.suites:
            suite.arms = {new_labels.get(label, label): arm_by_env_id for label, arm_by_env_id in suite.arms.items()}
