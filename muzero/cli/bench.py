"""`muzero bench`: measures the throughput of each component of a run on this machine."""

import json
from argparse import Namespace
from pathlib import Path

import torch

from muzero import benchmark, config, hardware
from muzero.build.networks import build_network
from muzero.build.placement import choose_device
from muzero.build.resources import check_resources
from muzero.inference import select_inference_precision
from muzero.runtime.ranks import RankLayout
from muzero.tasks import get_task


def run_bench(arguments: Namespace) -> None:
    """Time one rank of the config in `arguments`, and print the results as text or JSON."""
    settings = config.load_config(arguments.config, arguments.overrides, arguments.imports)
    layout = RankLayout.from_settings(choose_device(settings).trainer)
    settings = settings.get_rank_config(layout.world_size)
    spec = get_task(settings).spec
    check_resources(settings, spec, layout, Path())
    device = layout.get_device(0)
    torch.set_num_threads(layout.thread_count)
    device_name = hardware.get_device_name(device)
    precision = select_inference_precision(
        build_network(settings, spec), device, settings.selfplay.precision, is_long_running=True
    )
    results = benchmark.measure_throughput(settings, device, arguments.seconds, layout.thread_count)
    waiting_side = "host" if results["network_share"] >= 0.5 else "network"
    if arguments.json:
        machine = {"device": device_name, "threads": layout.thread_count, "precision": precision}
        print(json.dumps({**machine, **results, "waiting": waiting_side}))
        return
    print(
        f"{arguments.config} ({settings.algorithm}) on {device_name}: "
        f"one rank of {layout.world_size}, {layout.thread_count} thread(s)"
    )
    _print_rates(results, precision)
    _print_time_fractions(results, waiting_side)


def _print_rates(results: dict[str, float], precision: str) -> None:
    for label, key, unit in (
        ("simulator", "simulator_steps_per_second", "steps/s"),
        ("tree alone", "tree_simulations_per_second", "simulations/s"),
        (f"acting network ({precision})", "network_evaluations_per_second", "evaluations/s"),
        ("the same in fp32", "fp32_evaluations_per_second", "evaluations/s"),
        (
            "whole search",
            "search_simulations_per_second",
            f"simulations/s, {results['search_vs_network']:.0%} in the network",
        ),
        ("Reanalyse", "reanalysed_positions_per_second", "positions/s"),
        ("drawing batches", "drawn_positions_per_second", "positions/s"),
        ("learner", "learner_positions_per_second", "positions/s"),
        ("all together", "moves_per_second", "moves/s"),
    ):
        if key in results:
            print(f"  {label:24}{results[key]:12,.0f} {unit}")


def _print_time_fractions(results: dict[str, float], waiting_side: str) -> None:
    fractions = {
        "the environment": results["environment_share"],
        "search": results["search_share"],
        "Reanalyse": results["reanalyse_share"],
        "learning": results["learner_share"],
    }
    summary = ", ".join(f"{label} {fraction:.0%}" for label, fraction in fractions.items() if fraction)
    if waiting_side == "host":
        bottleneck = "the host waits for it"
    else:
        bottleneck = "it waits for the host's steps, trees and batches"
    print(f"Of a run's time: {summary}.")
    print(f"The network is at work for {results['network_share']:.0%}, so mostly {bottleneck}.")
