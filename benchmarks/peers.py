"""Time muzero against OpenSpiel, pgx and mctx, on the same work and one core. Needs `pip install ".[peers]"`.

Each ratio in the output of --json is the minimum over the board sizes or simulation counts.
"""

import argparse
import functools
import json
import os
import random
from collections.abc import Callable

# Before JAX and torch size their thread pools.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import mctx
import pgx
import pyspiel
import torch
from open_spiel.python.observation import make_observation

from muzero import benchmark, config, hardware
from muzero.benchmark import Workload
from muzero.envs.go import GoSettings
from muzero.inference import select_inference_precision
from muzero.search import SearchSettings

ROOT_COUNT = 256
ACTION_COUNT = 82
CANDIDATE_COUNT = 16


def make_openspiel_workload(env_config: GoSettings) -> Workload:
    """Return random games through OpenSpiel's fastest API: observations in a numpy buffer, and legal action lists."""
    game = pyspiel.load_game("go", {"board_size": env_config.size, "komi": env_config.komi})
    observation = make_observation(game)
    choose_action = random.Random(0).choice

    def run_workload() -> int:
        state = game.new_initial_state()
        while (player := state.current_player()) >= 0:
            observation.set_from(state, player)
            state.apply_action(choose_action(state.legal_actions()))
        return state.move_number()

    return run_workload


def make_pgx_workload(env_config: GoSettings, num_envs: int = 256, step_count: int = 32) -> Workload:
    """Return a workload of `step_count` random steps in each of `num_envs` pgx games, which reset at their end."""
    game = pgx.make(f"go_{env_config.size}x{env_config.size}")
    initial_states = states = jax.vmap(game.init)(jax.random.split(jax.random.key(0), num_envs))
    key = jax.random.key(1)

    @jax.jit
    def step_envs(states: pgx.State, key: jax.Array) -> tuple[pgx.State, jax.Array]:
        key, action_key = jax.random.split(key)
        actions = jax.random.categorical(action_key, jnp.where(states.legal_action_mask, 0.0, -jnp.inf))
        states = jax.vmap(game.step)(states, actions)
        select_if_terminated = functools.partial(jax.vmap(jnp.where), states.terminated)
        return jax.tree.map(select_if_terminated, initial_states, states), key

    def run_workload() -> int:
        nonlocal states, key
        for _ in range(step_count):
            states, key = step_envs(states, key)
        jax.block_until_ready(states)
        return num_envs * step_count

    return run_workload


def make_mctx_workload(policy: str, simulations: int) -> Workload:
    """Return a workload of one jitted mctx search, over the same predictions as `TrivialModel`."""
    model = benchmark.TrivialModel(ACTION_COUNT)
    model.allocate_slots(0, ROOT_COUNT, ROOT_COUNT)
    logits, values, rows = jnp.asarray(model.logits), jnp.asarray(model.values), jnp.arange(ROOT_COUNT)

    def recurrent_fn(params: None, key: jax.Array, action: jax.Array, embedding: jax.Array) -> tuple:
        output = mctx.RecurrentFnOutput(
            prior_logits=logits[rows + action],
            value=values[rows + action],
            reward=jnp.zeros(ROOT_COUNT),
            discount=-jnp.ones(ROOT_COUNT),
        )
        return output, embedding

    root = mctx.RootFnOutput(prior_logits=logits[:ROOT_COUNT], value=values[:ROOT_COUNT], embedding=rows)
    search: Callable[..., mctx.PolicyOutput] = mctx.muzero_policy
    if policy == "gumbel":
        search = functools.partial(mctx.gumbel_muzero_policy, max_num_considered_actions=CANDIDATE_COUNT)

    @jax.jit
    def run_search(key: jax.Array, root: mctx.RootFnOutput) -> tuple[jax.Array, jax.Array]:
        output = search(None, key, root, recurrent_fn, simulations)
        return output.action, output.action_weights

    def run_workload() -> int:
        jax.block_until_ready(run_search(jax.random.key(0), root))
        return ROOT_COUNT * simulations

    return run_workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    parser.add_argument("--sizes", type=int, nargs="+", choices=[9, 19], default=[9, 19])
    parser.add_argument("--simulations", type=int, nargs="+", default=[16, 50])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows: list[tuple[str, float, str, float]] = []
    simulator_ratios, tree_ratios = [], []

    def compare_rates(label: str, workload: Workload, **peers: Workload) -> dict[str, float]:
        """Add a table row for each peer, and return the ratio of the rate of `workload` to that of each."""
        rates = benchmark.measure_rates({"muzero": workload, **peers}, arguments.seconds)
        rows.extend((label, rates["muzero"], peer, rates[peer]) for peer in peers)
        return {peer: rates["muzero"] / rates[peer] for peer in peers}

    for size in arguments.sizes:
        env_config = GoSettings(size=size)
        peers = {"OpenSpiel": make_openspiel_workload(env_config)}
        if not arguments.json:
            peers["pgx"] = make_pgx_workload(env_config)
        workload = benchmark.make_simulator_workload(env_config.make_vector_env(ROOT_COUNT))
        simulator_ratios.append(compare_rates(f"{size}x{size} random games, steps/s", workload, **peers)["OpenSpiel"])
    for policy in ("puct", "gumbel"):
        for simulations in arguments.simulations:
            search_settings = SearchSettings(policy, simulations, candidates=CANDIDATE_COUNT)
            workload = benchmark.make_tree_workload(search_settings, ROOT_COUNT, ACTION_COUNT)
            label = f"{policy} tree at {simulations}, simulations/s"
            tree_ratios.append(compare_rates(label, workload, mctx=make_mctx_workload(policy, simulations))["mctx"])
    cpu = torch.device("cpu")
    go9_settings = config.load_config("go9")
    throughput = benchmark.measure_throughput(go9_settings, cpu, arguments.seconds)
    precision = select_inference_precision(benchmark.build_randomized_network(go9_settings), cpu)
    network_rate, fp32_rate = throughput["network_evaluations_per_second"], throughput["fp32_evaluations_per_second"]
    rows.append((f"go9 network in {precision}, evaluations/s", network_rate, "eager fp32", fp32_rate))

    if arguments.json:
        ratios = {"simulator_vs_openspiel": min(simulator_ratios), "tree_vs_mctx": min(tree_ratios)}
        print(json.dumps(ratios | {"search_vs_network": throughput["search_vs_network"]}))
        return
    print(f"One core of {hardware.get_device_name(cpu)}\n")
    print("| work | muzero | peer | its rate | ratio |\n|---|---|---|---|---|")
    for label, rate, peer, peer_rate in rows:
        print(f"| {label} | {rate:,.0f} | {peer} | {peer_rate:,.0f} | {rate / peer_rate:.1f} |")
    print(f"\nOn go9, {throughput['search_vs_network']:.1%} of search time is inside the network.")


if __name__ == "__main__":
    main()
