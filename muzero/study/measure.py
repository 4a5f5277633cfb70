"""Builds a `Report` from run directories: groups the runs into sections and arms, then rates and probes them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from muzero import config
from muzero.build.model_files import LoadedModel
from muzero.errors import UserError
from muzero.formats import Json
from muzero.imports import require_trusted_modules
from muzero.report.atari import has_reference_scores
from muzero.report.results import Arm, AtariSuite, Report, ReportSection, RunResult, TrainingCost
from muzero.runtime.run_directory import RunDirectory
from muzero.search import SearchSettings
from muzero.study import probes, readout
from muzero.study.cache import MeasurementCache, MeasurementJob, compute_digest
from muzero.study.costs import compute_training_costs, measure_move_times
from muzero.study.evaluation import RatingRequest, evaluate_single_player, evaluate_two_player
from muzero.study.players import RatedPlayer, StudyRun, get_common_search_settings
from muzero.tasks import get_task

_DEFAULT_SIMULATION_COUNTS = 1, 4, 16, 64, 200, 800
_MAX_SINGLE_PLAYER_SIMULATIONS = 64
_MAX_DETAILED_GAMES = 4  # a larger Atari suite gets no simulation sweep, which would dominate the report's time
_KEYS_LABELLED_BY_VALUE = "algorithm", "search.policy", "train.optimizer"
_ARCHITECTURE_KEY_PREFIXES = "algorithm", "env.", "network.", "custom."


@dataclass(frozen=True)
class RatingBudget:
    """How much search and how many games a report spends on rating. None selects the task's default."""

    simulations: int = 16
    game_count: int | None = None  # for the final weights of each run
    simulation_counts: Sequence[int] | None = None  # the simulation sweep (--ladder), for each arm's first seed


def measure_runs(
    run_directories: Mapping[str, RunDirectory],
    trusted_modules: Sequence[str],
    budget: RatingBudget,
    cache: MeasurementCache,
) -> Report:
    """Rate and probe runs. An unreadable or duplicate run is excluded, with a note in the report.

    Args:
        run_directories: The runs, by their names in the report.
        trusted_modules: The user modules that may be imported.
        budget: The search and the number of games for rating.
        cache: Supplies earlier measurements, and stores new ones.
    """
    runs = []
    notes: list[str] = []
    for name, run_directory in run_directories.items():
        try:
            runs.append(StudyRun.from_directory(name, run_directory, cache.directory, notes))
        except UserError as error:
            notes.append(f"{name} is left out: {error}")
    if not runs:
        raise UserError(f"there is nothing to report. {' '.join(notes)}")
    require_trusted_modules([module for run in runs for module in run.settings.user_modules], trusted_modules)

    suites = _group_into_suites(runs)
    large_suite_keys = {
        run.comparison_key for suite in suites if _count_games(suite) > _MAX_DETAILED_GAMES for run in suite
    }
    sections: dict[tuple[object, ...], ReportSection] = {}
    arm_by_first_run: dict[str, Arm] = {}
    for section_runs in _group_runs(runs, lambda run: run.comparison_key):
        comparison_key = section_runs[0].comparison_key
        arms = _group_into_arms(section_runs, notes)
        section_budget = budget
        if comparison_key in large_suite_keys and budget.simulation_counts is None:
            section_budget = replace(budget, simulation_counts=())
        section = _measure_section(arms, section_budget, cache)
        sections[comparison_key] = section
        arm_by_first_run |= {arm_runs[0].name: arm for arm_runs, arm in zip(arms, section.arms, strict=True)}
    return Report(list(sections.values()), notes, [_build_suite(suite, sections, arm_by_first_run) for suite in suites])


def _group_runs(runs: Iterable[StudyRun], get_key: Callable[[StudyRun], Hashable]) -> list[list[StudyRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return list(groups.values())


def _count_games(runs: Iterable[StudyRun]) -> int:
    return len({run.comparison_key for run in runs})


def _group_into_suites(runs: Sequence[StudyRun]) -> list[list[StudyRun]]:
    """Group the Atari runs by their protocol, and return the groups that cover several games."""
    atari_runs = [run for run in runs if has_reference_scores(run.settings.env.id)]
    groups = _group_runs(atari_runs, lambda run: run.comparison_key[2:])  # without the task and the environment id
    return [group for group in groups if _count_games(group) > 1]


def _group_into_arms(runs: Sequence[StudyRun], notes: list[str]) -> list[list[StudyRun]]:
    """Group `runs` that differ only in their seed, ordered by decreasing progress and then by seed.

    Of several runs with the same seed, only the most trained is kept, and `notes` receives a message for the others.
    """
    arms = []
    for arm_runs in _group_runs(runs, lambda run: compute_digest(config.get_experiment_values(run.settings))):
        sorted_runs = sorted(arm_runs, key=lambda run: (-run.progress, run.settings.seed))
        arm = []
        for kept_run, *duplicates in _group_runs(sorted_runs, lambda run: run.settings.seed):
            arm.append(kept_run)
            notes.extend(f"{run.name} is left out: it repeats {kept_run.name}." for run in duplicates)
        arms.append(arm)
    return arms


def _build_suite(
    runs: Sequence[StudyRun],
    sections: Mapping[tuple[object, ...], ReportSection],
    arm_by_first_run: Mapping[str, Arm],
) -> AtariSuite:
    """Combine the arms that differ only in their game. `arm_by_first_run` is keyed by the name of that run."""
    first_runs = [run for run in runs if run.name in arm_by_first_run]
    groups = _group_runs(
        first_runs, lambda run: compute_digest(config.get_experiment_values(run.settings) | {"env.id": None})
    )
    differing_configs = _find_config_differences([group[0] for group in groups])
    arms = {}
    for group, differing_config in zip(groups, differing_configs, strict=True):
        label = _format_arm_label({key: value for key, value in differing_config.items() if key != "env.id"})
        arms[label or group[0].settings.algorithm] = {run.settings.env.id: arm_by_first_run[run.name] for run in group}
    return AtariSuite({run.settings.env.id: sections[run.comparison_key] for run in first_runs}, arms)


def make_rating_requests(
    arms: Sequence[Sequence[StudyRun]],
    budget: RatingBudget,
    search: SearchSettings,
    equal_time_simulations: Sequence[int],
) -> list[RatingRequest]:
    """List the players to rate, with their numbers of games. On a single-player task all get the same episodes.

    Args:
        arms: The runs of each arm.
        budget: The number of games, and the simulation sweep.
        search: The search settings that all arms are rated with.
        equal_time_simulations: For each arm, its simulation count at equal time per move.
    """
    runs = [run for arm in arms for run in arm]
    is_two_player = _is_two_player(runs[0])
    game_count = budget.game_count or _get_default_game_count(runs)
    requests = []
    for arm, arm_simulations in zip(arms, equal_time_simulations, strict=True):
        for run in arm:
            for age, snapshot in enumerate(reversed(run.snapshots)):
                quota = game_count // 2 if age > 0 and is_two_player else game_count
                requests.append(RatingRequest(RatedPlayer.from_snapshot(snapshot, search), run.settings, quota, age))
            base_player = RatedPlayer.from_snapshot(run.final_snapshot, search)
            if run is arm[0]:
                for simulations in _get_simulation_counts(run, budget):
                    player = RatedPlayer.from_snapshot(run.final_snapshot, search, simulations)
                    quota = _get_sweep_game_count(game_count, simulations) if is_two_player else game_count
                    requests.append(RatingRequest(player, run.settings, quota, 0, base_player))
            player = RatedPlayer.from_snapshot(run.final_snapshot, search, arm_simulations)
            requests.append(RatingRequest(player, run.settings, game_count, 0, base_player, is_equal_time=True))
    return requests


def _is_two_player(run: StudyRun) -> bool:
    return get_task(run.settings).player_count == 2


def _get_default_game_count(runs: Sequence[StudyRun]) -> int:
    if _is_two_player(runs[0]):  # 20 games per minute of training, from 16 to 256
        training_seconds = float(np.mean([run.final_snapshot.counters["seconds"] for run in runs]))
        return 8 * int(np.clip(training_seconds / 24, 2, 32))
    return 16 if runs[0].settings.task == "atari" else 32


def _get_simulation_counts(run: StudyRun, budget: RatingBudget) -> Sequence[int]:
    if budget.simulation_counts is not None:
        return budget.simulation_counts
    if _is_two_player(run):
        return _DEFAULT_SIMULATION_COUNTS
    return [count for count in _DEFAULT_SIMULATION_COUNTS if count <= _MAX_SINGLE_PLAYER_SIMULATIONS]


def _get_sweep_game_count(game_count: int, simulations: int) -> int:
    """Reduce `game_count` for large `simulations`, which would otherwise dominate the cost of the report."""
    if simulations <= 64:
        divisor = 2
    elif simulations <= 200:
        divisor = 4
    else:
        divisor = 8
    return max(1, game_count // divisor)


def _measure_section(
    arms: Sequence[Sequence[StudyRun]], budget: RatingBudget, cache: MeasurementCache
) -> ReportSection:
    """Rate and probe `arms`, whose runs all have the same `comparison_key`."""
    runs = [run for arm in arms for run in arm]
    first_runs = [arm[0] for arm in arms]
    search = get_common_search_settings(runs, budget.simulations)
    equal_time_simulations, move_seconds = _compute_equal_time_simulations(first_runs, search, cache)
    requests = make_rating_requests(arms, budget, search, equal_time_simulations)
    final_players = {RatedPlayer.from_snapshot(run.final_snapshot, search): run.name for run in runs}
    evaluate_players = evaluate_two_player if _is_two_player(runs[0]) else evaluate_single_player
    rating = evaluate_players(requests, final_players, cache)
    analyses = _analyse_runs(runs, cache)

    def build_run_result(run: StudyRun, simulations: int) -> RunResult:
        curve = [
            (TrainingCost(*cost), rating.strengths[RatedPlayer.from_snapshot(snapshot, search)])
            for cost, snapshot in zip(analyses[run.name]["costs"], run.snapshots, strict=True)
        ]
        equal_time_player = RatedPlayer.from_snapshot(run.final_snapshot, search, simulations)
        return RunResult(
            name=run.name,
            seed=run.settings.seed,
            progress=run.progress,
            curve=curve,
            equal_time_strength=rating.equal_time_strengths[equal_time_player],
            probes=analyses[run.name]["probes"],
            losses=run.read_loss_curves(),
        )

    def build_arm(arm_runs: Sequence[StudyRun], simulations: int, differing_config: Json) -> Arm:
        first_run = arm_runs[0]
        analysis = analyses[first_run.name]
        return Arm(
            label=_format_arm_label(differing_config) or first_run.settings.algorithm,
            differing_config=differing_config,
            runs=[build_run_result(run, simulations) for run in arm_runs],
            parameter_count=analysis["parameters"],
            targets_per_update=analysis["targets"],
            unroll_steps=first_run.settings.unroll_steps,
            equal_time_simulations=simulations,
            strength_by_simulations={
                count: rating.strengths[RatedPlayer.from_snapshot(first_run.final_snapshot, search, count)]
                for count in _get_simulation_counts(first_run, budget)
            },
            decoded_rollout=analysis["line"],
            budget_minutes=first_run.settings.train.minutes,
        )

    return ReportSection(
        title=rating.title,
        unit=rating.unit,
        statistic=rating.statistic,
        method_description=f"{_describe_search(search, move_seconds)} {rating.method_description}",
        arms=list(map(build_arm, arms, equal_time_simulations, _find_config_differences(first_runs))),
        sample_game=rating.sample_game,
        anchors=rating.anchors,
        reference_name=rating.reference_name,
        return_range=rating.return_range,
    )


def _describe_search(search: SearchSettings, move_seconds: float) -> str:
    non_default_settings = "".join(
        f", search.{key}={value}"
        for key, value in asdict(search).items()
        if value != getattr(SearchSettings, key) and key not in ("policy", "simulations")
    )
    return (
        f"Every arm is rated with the same search, however it trained: {search.policy}, {search.simulations} "
        f"simulations, no noise{non_default_settings}. At equal time a move, each has the simulations that fit into "
        f"{1000 * move_seconds:.2g} ms a move, in a batch on one thread."
    )


def _compute_equal_time_simulations(
    runs: Sequence[StudyRun], search: SearchSettings, cache: MeasurementCache
) -> tuple[list[int], float]:
    """Return each run's simulation count within the slowest run's time per move, and that time in seconds."""
    # Each architecture is timed once, so that timing noise cannot distinguish identical ones. All of them are in one
    # cache entry, so that they are timed on the same machine.
    architectures = [_compute_architecture_digest(run) for run in runs]
    players = {
        architecture: (RatedPlayer.from_snapshot(run.final_snapshot, search), run.settings)
        for architecture, run in zip(architectures, runs, strict=True)
    }
    key = f"moves-{compute_digest(sorted(players), search.policy)}"
    times_by_architecture = cache.get_or_compute(key, partial(measure_move_times, players))
    move_times = [times_by_architecture[architecture] for architecture in architectures]
    max_seconds = max(fixed + search.simulations * per_simulation for fixed, per_simulation in move_times)
    return [round((max_seconds - fixed) / per_simulation) for fixed, per_simulation in move_times], max_seconds


def _compute_architecture_digest(run: StudyRun) -> str:
    values = config.get_experiment_values(run.settings)
    return compute_digest({key: value for key, value in values.items() if key.startswith(_ARCHITECTURE_KEY_PREFIXES)})


def _find_config_differences(runs: Sequence[StudyRun]) -> list[Json]:
    """For each of `runs`, return its values of the keys that distinguish them.

    A key does so if the runs that use it disagree, or if it is a free-form key that only some of the runs have.
    """
    configs = [config.get_experiment_values(run.settings) for run in runs]
    keys = dict.fromkeys(key for values in configs for key in values)
    differing_keys = [key for key in keys if len({repr(values[key]) for values in configs if key in values}) > 1]
    for key in keys:
        if key not in differing_keys and key not in config.KEY_TYPES and not all(key in values for values in configs):
            differing_keys.append(key)
    return [{key: values[key] for key in differing_keys if key in values} for values in configs]


def _format_arm_label(differing_config: Json) -> str:
    return ", ".join(
        value if key in _KEYS_LABELLED_BY_VALUE else f"{key}={value}" for key, value in differing_config.items()
    )


def _analyse_runs(runs: Sequence[StudyRun], cache: MeasurementCache) -> dict[str, Json]:
    """Return the cached result of `_analyse_run` for each of `runs`, by its name."""
    jobs = []
    for run in runs:
        key = f"run-{compute_digest([snapshot.id for snapshot in run.snapshots])}"
        jobs.append(MeasurementJob(key, partial(_analyse_run, run)))
    return {run.name: analysis for run, analysis in zip(runs, cache.run_jobs("Probing", jobs), strict=True)}


def _analyse_run(run: StudyRun) -> Json:
    """Return the run's training costs and, for a learned model, its `probes` and its decoded rollout (`line`)."""
    analysis: Json = compute_training_costs(run) | {"probes": {}, "line": None}
    if run.settings.unroll_steps:
        analysis |= _probe_model(run.final_snapshot.load_model())
    return analysis


def _probe_model(model: LoadedModel) -> Json:
    trajectories = probes.play_held_out_games(model)
    unroll_errors = probes.measure_unroll_errors(model, trajectories)
    if model.settings.task != "go":
        return {"probes": unroll_errors}
    train_trajectories, test_trajectories = trajectories[::2], trajectories[1::2]
    stone_readout = readout.fit_readout(model, train_trajectories)
    return {
        "probes": unroll_errors | readout.measure_readout_errors(model, stone_readout, test_trajectories),
        "line": readout.decode_rollout(model, stone_readout, test_trajectories),
    }
