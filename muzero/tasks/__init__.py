"""The tasks: Go, Atari, control and two-player games.

Each defines its keys, defaults, network and evaluation, so that the layers below never depend on the task.
"""

from muzero.envs.gym import GymSettings
from muzero.envs.gym.env_checker import count_players
from muzero.envs.gym.make import PETTINGZOO_PREFIX, is_atari_id
from muzero.schema import Config
from muzero.tasks.go.task import GoTask
from muzero.tasks.gym import AtariTask, ControlTask, GamesTask
from muzero.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (GoTask, AtariTask, ControlTask, GamesTask)}
TASK_KEYS = frozenset().union(*(task.keys for task in TASKS.values()))  # the keys that only some tasks have

__all__ = ["TASKS", "TASK_KEYS", "Task", "detect_task", "find_task_by_env_id", "get_task"]


def get_task(settings: Config) -> Task:
    """Return a new instance of the task that `settings` name."""
    return TASKS[settings.task](settings)


def find_task_by_env_id(env: GymSettings) -> type[Task] | None:
    """Return the task that `env.id` alone determines, or None. This imports none of the user's modules."""
    if env.id == GoTask.name:
        return GoTask
    if env.name.startswith(PETTINGZOO_PREFIX):
        return GamesTask
    if env.name.startswith("MinAtar/"):
        return ControlTask
    return AtariTask if is_atari_id(env) else None


def detect_task(env: GymSettings) -> type[Task]:
    """Return the task of `env`. If the id does not determine it, this creates the environment to count its players."""
    if task := find_task_by_env_id(env):
        return task
    if count_players(env) == 2:
        return GamesTask
    # Creating the environment has imported the user's module, which may have registered an Atari id.
    return find_task_by_env_id(env) or ControlTask
