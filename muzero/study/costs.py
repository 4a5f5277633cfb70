"""The cost of training a run in FLOPs, and the cost of searching a move in seconds."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from itertools import product
from time import perf_counter

import numpy as np

from muzero import rng
from muzero.agents import SearchAgent
from muzero.arena.match import make_env_with_openings
from muzero.build.flop_counts import FlopCounts
from muzero.config import Config
from muzero.envs import VectorEnv
from muzero.formats import Json
from muzero.report.results import TrainingCost
from muzero.study.players import RatedPlayer, StudyRun
from muzero.tasks import get_task

_TIMING_BATCH_SIZE = 32
_TIMING_REPEATS = 15
# A move's time is fitted linearly to the timings at these two simulation counts.
_LOW_SIMULATION_COUNT = 4
_HIGH_SIMULATION_COUNT = 20


def compute_training_costs(run: StudyRun) -> Json:
    """Compute the training costs of `run`, in the form in which they are cached.

    Returns:
        `costs`, the cumulative `TrainingCost` at each snapshot; `parameters`, the number of trainable parameters;
        and `targets`, the number of positions that receive a loss in one update.
    """
    settings, spec, network, _ = run.final_snapshot.load_model()
    segments = run.run_directory.read_segments()

    @cache
    def get_flop_counts(board_size: int) -> FlopCounts:
        """A `board_size` of 0 selects the model's own spec."""
        if not board_size:
            return FlopCounts.from_network(network, settings, spec)
        env_config = get_task(settings).curriculum.get_env_config(board_size)
        return FlopCounts.from_network(network, settings, env_config.make_vector_env(1).spec)

    def get_global_batch_size(step: int) -> int:
        world_sizes = (segment["hardware"]["ranks"] for segment in segments[::-1] if segment["step"] <= step)
        world_size = next(world_sizes, settings.trainer.devices or 1)
        return world_size * settings.get_rank_config(world_size).train.batch_size

    def count_flops(start_row: Json, end_row: Json) -> float:
        """Count the FLOPs between two rows of metrics.

        The board size can change between iterations, and the world size between segments.
        """
        delta = {name: end_row[name] - start_row[name] for name in run.final_snapshot.counters.keys() - {"reached"}}
        flop_counts = get_flop_counts(end_row.get("selfplay/board_size", 0))
        root_count = delta["env_steps"] + delta["reanalysed"]
        search_flops = root_count * flop_counts.root + (delta["network_evaluations"] - root_count) * flop_counts.leaf
        return search_flops + delta["step"] * get_global_batch_size(start_row["step"]) * flop_counts.sample

    rows = [dict.fromkeys(run.final_snapshot.counters, 0), *run.run_directory.read_metrics()]
    steps = [row["step"] for row in rows]
    cumulative_flops = np.cumsum([0, *map(count_flops, rows, rows[1:])])
    costs = []
    for snapshot in run.snapshots:
        counters = snapshot.counters
        previous_index = max(0, bisect_left(steps, counters["step"]) - 1)
        snapshot_row = rows[min(previous_index + 1, len(rows) - 1)] | counters
        flops = float(cumulative_flops[previous_index] + count_flops(rows[previous_index], snapshot_row))
        simulator_calls = counters["env_steps"] + counters["simulator_calls"]
        minutes = counters["seconds"] / 60
        costs.append(TrainingCost(counters["step"], minutes, counters["env_steps"], simulator_calls, flops))
    parameter_count = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
    target_count = get_global_batch_size(steps[-1]) * (settings.unroll_steps + 1)
    return {"costs": costs, "parameters": parameter_count, "targets": target_count}


def measure_move_times(players: Mapping[str, tuple[RatedPlayer, Config]]) -> dict[str, tuple[float, float]]:
    """Return, for each key of `players`, the fixed seconds and the seconds per simulation of one move in a batch.

    The timings are interleaved and the minimum is used, so that a load spike does not penalise a single player.
    """
    env_indices = np.arange(_TIMING_BATCH_SIZE)
    rng_keys = rng.derive_keys(0, np.arange(_TIMING_BATCH_SIZE))
    agents: dict[str, tuple[SearchAgent, VectorEnv]] = {}
    min_seconds: defaultdict[tuple[str, int], float] = defaultdict(lambda: math.inf)
    with ExitStack() as stack:
        for name, (player, settings) in players.items():
            assert player.search
            task = get_task(settings)
            opening_moves = task.spec.num_ownership_points // 3
            env = stack.enter_context(closing(make_env_with_openings(task.env_config, rng_keys, opening_moves)))
            agent = player._replace(search=replace(player.search, simulations=_HIGH_SIMULATION_COUNT)).create_agent()
            assert isinstance(agent, SearchAgent)
            agent.explore = True  # otherwise a network that prefers to pass would be timed with a second search
            agents[name] = agent, env
        simulation_counts = _LOW_SIMULATION_COUNT, _HIGH_SIMULATION_COUNT
        for _, name, simulations in product(range(_TIMING_REPEATS), agents, simulation_counts):
            agent, env = agents[name]
            agent.num_simulations = simulations
            start_time = perf_counter()
            agent.act(env, env_indices, rng_keys)
            seconds = (perf_counter() - start_time) / len(env_indices)
            min_seconds[name, simulations] = min(min_seconds[name, simulations], seconds)
    move_times = {}
    for name in players:
        low_seconds, high_seconds = min_seconds[name, _LOW_SIMULATION_COUNT], min_seconds[name, _HIGH_SIMULATION_COUNT]
        extra_seconds = max(high_seconds - low_seconds, high_seconds / 10)
        simulation_seconds = extra_seconds / (_HIGH_SIMULATION_COUNT - _LOW_SIMULATION_COUNT)
        move_times[name] = high_seconds - _HIGH_SIMULATION_COUNT * simulation_seconds, simulation_seconds
    return move_times
