"""Evaluate runs: exactly on FrozenLake and tests/odd_envs.py, and against a heuristic on Pig. Also time `act`."""

import argparse
import itertools
from collections.abc import Iterator
from functools import cache
from time import perf_counter

import gymnasium
import numpy as np
import torch

import muzero
from muzero import rng
from muzero.envs.gym import SyncVectorEnv


def evaluate_tic_tac_toe(agent: muzero.Agent, count: int) -> str:
    """Count the losses over every move sequence that an opponent can choose, which includes perfect play."""
    env = agent.attach(gymnasium.make(agent.settings.env.id))

    def iterate_results(moves: list[int], agent_player: int) -> Iterator[float]:
        _, info = env.reset()
        for move_index, move in enumerate(moves):
            _, reward, terminated, _, info = env.step(move)
            if terminated:
                yield float(reward) * (1 if move_index % 2 == agent_player else -1)
                return
        actions = [env.act()] if info["to_play"] == agent_player else np.flatnonzero(info["action_mask"])
        for action in actions:
            yield from iterate_results([*moves, int(action)], agent_player)

    first, second = (np.array(list(iterate_results([], agent_player))) for agent_player in (0, 1))
    return (
        f"lost {(first < 0).sum()} of {len(first)} lines moving first, and {(second < 0).sum()} of {len(second)} second"
    )


def compute_min_lateness(jobs: np.ndarray) -> float:
    """Return the optimal weighted lateness of `jobs`, whose rows are a duration, a weight and a deadline.

    It uses dynamic programming over the sets of finished jobs.
    """

    @cache
    def compute_cost(finished: frozenset[int]) -> float:
        end_time = jobs[list(finished), 0].sum()
        costs = (
            compute_cost(finished - {last}) + jobs[last, 1] * max(0, end_time - jobs[last, 2]) / 10 for last in finished
        )
        return min(costs, default=0.0)

    return compute_cost(frozenset(range(len(jobs))))


def evaluate_scheduling(agent: muzero.Agent, count: int) -> str:
    """Compare the agent's lateness with the optimum, over `count` random job lists."""
    env = agent.attach(gymnasium.make(agent.settings.env.id))
    lateness, min_lateness = 0.0, 0.0
    for jobs in np.random.default_rng(2**40).integers([1, 1, 3], [6, 6, 20], (count, 8, 3)):
        env.reset(options={"jobs": jobs})
        lateness -= sum(float(env.step(env.act())[1]) for _ in jobs)
        min_lateness += compute_min_lateness(jobs)
    excess = lateness / min_lateness - 1
    return f"lateness {lateness / count:.3f} over {count} lists, which is {excess:.1%} above the optimum"


def evaluate_pig(agent: muzero.Agent, count: int) -> str:
    """Play `count` games against holding at 20, or as soon as that wins. The agent moves first in half of them."""
    roll, hold = 0, 1
    episodes = [agent.new_episode(seed) for seed in range(count)]
    search_counter = itertools.count()
    while not all(episode.over for episode in episodes):
        agent_episodes = []
        for index, episode in enumerate(episodes):
            if episode.over:
                continue
            if episode.to_play == 1 + index % 2:
                agent_episodes.append(episode)
            else:
                turn_total, score, _ = np.asarray(episode.observation_and_info[0])
                episode.step(hold if turn_total >= min(20, 100 - score) else roll)
        if agent_episodes:  # AlphaZero needs the environments themselves, which `agent.act` does not take
            env, env_indices = SyncVectorEnv(agent_episodes), np.arange(len(agent_episodes))
            env.rng_keys[:] = rng.derive_keys(next(search_counter), env_indices)
            env.step(agent._search_agent.act(env, env_indices, env.rng_keys).action, env_indices)
    win_count = sum(episode.score * (-1) ** index > 0 for index, episode in enumerate(episodes))
    return f"won {win_count} of {count} against holding at 20"


def evaluate_frozen_lake(agent: muzero.Agent, count: int) -> str:
    """Compute the exact probability of reaching the goal within the time limit, from the transition table."""
    env = gymnasium.make(agent.settings.env.id)
    table = env.get_wrapper_attr("P")
    max_steps = env.spec.max_episode_steps if env.spec else 0
    transition_matrix, goal_probs = np.zeros((len(table), len(table))), np.zeros(len(table))
    for state, action in enumerate(np.asarray(agent.act(np.arange(len(table))))):
        for probability, next_state, reward, terminated in table[state][action]:
            if not terminated:
                transition_matrix[state, next_state] += probability
            goal_probs[state] += probability * reward
    success_probs = sum(np.linalg.matrix_power(transition_matrix, step) @ goal_probs for step in range(max_steps or 0))
    return f"reaches the goal in {np.asarray(success_probs)[0]:.3f} of all episodes"


def measure_act_latency(agent: muzero.Agent, count: int) -> str:
    """Report the median time of `count` calls of `agent.act`, for one CartPole observation and for 1,000."""
    observations = np.random.default_rng(0).normal(0, 0.05, (1000, 4))
    seconds = {}
    for name, batch in ("single", observations[0]), ("batch", observations):
        durations = []
        for _ in range(count):
            start_time = perf_counter()
            agent.act(batch)
            durations.append(perf_counter() - start_time)
        seconds[name] = np.median(durations)
    return f"{1e3 * seconds['single']:.2f} ms for one observation, and {1e3 * seconds['batch']:.1f} µs each in 1,000"


EVALUATORS = {
    "TicTacToe-v0": evaluate_tic_tac_toe,
    "Jobs-v0": evaluate_scheduling,
    "FrozenLake-v1": evaluate_frozen_lake,
    "OpenSpiel/pig": evaluate_pig,
    "CartPole-v1": measure_act_latency,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help=f"of {', '.join(EVALUATORS)}")
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--count", type=int, default=500, help="lists of jobs, games, or timed calls")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for run in arguments.runs:
        agent = muzero.load(run, arguments.simulations)
        print(f"{run}: {EVALUATORS[agent.settings.env.name](agent, arguments.count)}")


if __name__ == "__main__":
    main()
