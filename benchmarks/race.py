"""Compare our presets with Stable-Baselines3 at equal wall-clock time. Needs `pip install ".[peers,mujoco]"`.

All use this process's cores. PPO and DQN have the Atari settings of the RL Baselines3 Zoo, with their schedules scaled
to the time budget. All are scored on whole games, with up to 30 no-ops and no sticky actions. The peers keep their own
exploration noise, and their environment presses FIRE for them at the start.

A game with a version, such as HalfCheetah-v5, has continuous actions. There the preset `mujoco` is compared with SAC at
its defaults.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from time import perf_counter

import ale_py
import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

import muzero
from muzero import hardware

gymnasium.register_envs(ale_py)
RunResult = tuple[float, int]  # the final weights' mean return, and the number of environment steps in training


def is_atari(game: str) -> bool:
    """Return whether `game` is the name of an Atari game, and not a gymnasium ID with a version."""
    return "-v" not in game


def make_peer_env(game: str, num_envs: int, seed: int, **wrapper_options: bool) -> VecEnv:
    """Return `num_envs` environments for a peer. `wrapper_options` are those of its `AtariWrapper`."""
    if not is_atari(game):
        return make_vec_env(game, num_envs, seed)
    vec_env_class = SubprocVecEnv if min(num_envs, hardware.get_core_count()) > 1 else DummyVecEnv
    env_id = f"ale_py:{game}NoFrameskip-v4"
    env = make_atari_env(env_id, num_envs, seed, wrapper_kwargs=wrapper_options, vec_env_cls=vec_env_class)
    return VecFrameStack(env, 4)


def build_ppo(game: str, seed: int, get_remaining_fraction: Callable[[], float]) -> BaseAlgorithm:
    """Build PPO, with schedules that follow the remaining fraction of the time budget."""
    return PPO(
        "CnnPolicy",
        make_peer_env(game, 8, seed),
        learning_rate=lambda _: 2.5e-4 * get_remaining_fraction(),
        clip_range=lambda _: 0.1 * get_remaining_fraction(),
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        ent_coef=0.01,
        seed=seed,
    )


def build_dqn(game: str, seed: int, get_remaining_fraction: Callable[[], float]) -> BaseAlgorithm:
    """Build DQN. It starts learning after 10,000 steps, since the Zoo's 100,000 would be most of such a run."""
    env = make_peer_env(game, 1, seed)
    model = DQN("CnnPolicy", env, buffer_size=100_000, learning_starts=10_000, target_update_interval=1000, seed=seed)
    model.exploration_schedule = lambda _: max(0.01, 1 - 9.9 * (1 - get_remaining_fraction()))
    return model


def build_sac(game: str, seed: int, get_remaining_fraction: Callable[[], float]) -> BaseAlgorithm:
    """Build SAC with its default hyperparameters."""
    return SAC("MlpPolicy", make_peer_env(game, 1, seed), seed=seed)


def train_peer(
    build_model: Callable[..., BaseAlgorithm], game: str, seed: int, minutes: float, episode_count: int
) -> RunResult:
    """Train the algorithm from `build_model` for `minutes`, and evaluate it on `episode_count` episodes."""
    torch.set_num_threads(hardware.get_core_count())
    deadline = np.inf
    model = build_model(game, seed, lambda: float(np.clip((deadline - perf_counter()) / (60 * minutes), 0, 1)))
    deadline = perf_counter() + 60 * minutes
    model.learn(10**9, lambda *_: perf_counter() < deadline)
    env = make_peer_env(game, min(episode_count, 8), seed + 1000, terminal_on_life_loss=False, clip_reward=False)
    mean_return, _ = evaluate_policy(model, env, episode_count, deterministic=not is_atari(game))
    return float(np.mean(mean_return)), model.num_timesteps


def train_muzero(game: str, seed: int, minutes: float, episode_count: int) -> RunResult:
    """Train our preset for `minutes`, and evaluate it on `episode_count` episodes."""
    with tempfile.TemporaryDirectory() as directory:
        preset, env_id = ("atari", f"ALE/{game}-v5") if is_atari(game) else ("mujoco", game)
        overrides = {"env.id": env_id, "seed": seed, "train.minutes": minutes, "run.dir": f"{directory}/run"}
        overrides |= {
            "eval.times": 1,
            "eval.games": episode_count,
            "trainer.accelerator": "cpu",
            "wandb.mode": "disabled",
        }
        row = json.loads((muzero.train(preset, overrides) / "metrics.jsonl").read_text().splitlines()[-1])
    return row["eval/return"], row["env_steps"]


RUNNERS: dict[str, Callable[[str, int, float, int], RunResult]] = {
    "muzero": train_muzero,
    "ppo": partial(train_peer, build_ppo),
    "dqn": partial(train_peer, build_dqn),
    "sac": partial(train_peer, build_sac),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["Pong", "Breakout"])
    parser.add_argument("--runners", nargs="+", choices=RUNNERS)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    device_name = hardware.get_device_name(torch.device("cpu"))
    print(f"{arguments.minutes:g} minutes on {hardware.get_core_count()} core(s) of {device_name}")
    for game in arguments.games:
        for name in arguments.runners or (["muzero", "ppo", "dqn"] if is_atari(game) else ["muzero", "sac"]):
            mean_return, steps = RUNNERS[name](game, arguments.seed, arguments.minutes, arguments.episodes)
            print(f"{game}, {name}: mean return {mean_return:.1f} after {steps:,} steps", flush=True)


if __name__ == "__main__":
    main()
