"""Train CartPole on a Minari dataset of mostly poor episodes, and compare with behaviour cloning. Needs `minari`.

    python benchmarks/recorded.py [key=value ...]

The behaviour policy follows a good heuristic in 0 to 90% of an episode's steps, and is otherwise random.
"""

import os
import sys
import tempfile
import warnings

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

import muzero

DATASET_ID = "muzero/mixed-v0"
EPISODE_COUNT = 500
SKILL_LEVELS = 0.0, 0.2, 0.4, 0.9  # the probability of following the heuristic in a step
SKILL_LEVEL_PROBS = 0.6, 0.25, 0.13, 0.02


def record_episode(env: gymnasium.Env, seed: int) -> EpisodeBuffer:
    """Play one episode at a random skill level."""
    generator = np.random.default_rng(seed)
    skill_level = generator.choice(SKILL_LEVELS, p=SKILL_LEVEL_PROBS)
    observations = [env.reset(seed=seed)[0]]
    actions, terminations, truncations = [], [], []
    is_done = False
    while not is_done:
        heuristic_action = int(observations[-1] @ [0.1, 0.5, 5, 1] > 0)
        actions.append(heuristic_action if generator.random() < skill_level else int(generator.integers(2)))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        terminations.append(terminated)
        truncations.append(truncated)
        is_done = terminated or truncated
    rewards = [1.0] * len(actions)
    return EpisodeBuffer(
        None, seed, None, np.array(observations), np.array(actions), rewards, terminations, truncations
    )


def compute_mean_return(agent: muzero.Agent, episode_count: int) -> float:
    """Return the mean return of `agent` over `episode_count` episodes, with seeds that the dataset does not use."""
    envs = [gymnasium.make("CartPole-v1") for _ in range(episode_count)]
    active_observations = {env: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}
    total_reward = 0
    while active_observations:
        actions = np.asarray(agent.act(list(active_observations.values())))
        total_reward += len(active_observations)
        next_observations = {}
        for env, action in zip(active_observations, actions, strict=True):
            observation, _, terminated, truncated, _ = env.step(action)
            if not (terminated or truncated):
                next_observations[env] = observation
        active_observations = next_observations
    return total_reward / episode_count


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        os.environ["MINARI_DATASETS_PATH"] = directory
        env = gymnasium.make("CartPole-v1")
        episodes = [record_episode(env, seed) for seed in range(EPISODE_COUNT)]
        minari.create_dataset_from_buffers(DATASET_ID, episodes, env)
        returns = [len(episode.rewards) for episode in episodes]
        print(f"The dataset: {sum(returns):,} steps, median return {np.median(returns):g}, mean {np.mean(returns):.0f}")
        overrides = {"data.episodes": DATASET_ID, "eval.games": 0, "wandb.mode": "disabled", "train.steps": 2000}
        overrides |= {key: value for key, _, value in (argument.partition("=") for argument in sys.argv[1:])}
        # Without Reanalyse the policy learns the recorded actions, and one simulation plays the most probable.
        for name, method_overrides, simulations in ("Unplugged", {}, None), ("cloning", {"reanalyse.ratio": 0}, 1):
            run = muzero.train("offline", overrides | method_overrides | {"run.dir": f"{directory}/{name}"})
            print(f"{name}: mean return {compute_mean_return(muzero.load(run, simulations), 100):.1f}", flush=True)


if __name__ == "__main__":
    main()
