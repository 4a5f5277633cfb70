"""Environments behind gymnasium's interface: registered ones, Atari, and PettingZoo's and OpenSpiel's games."""

from muzero.envs.gym.episode import Episode
from muzero.envs.gym.settings import GymKeys, GymSettings
from muzero.envs.gym.sync_vector_env import SyncVectorEnv

__all__ = ["Episode", "GymKeys", "GymSettings", "SyncVectorEnv"]
