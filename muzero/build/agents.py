"""Loading agents by the names that the command line accepts."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from muzero import hardware
from muzero.agents import BaseAgent, RandomAgent, SearchAgent
from muzero.build.model_files import LoadedModel
from muzero.build.model_names import is_built_in, open_model
from muzero.config import Config
from muzero.envs import EnvConfig
from muzero.envs.go import GoSettings
from muzero.envs.gym import GymSettings
from muzero.envs.gym.make import OPENSPIEL_PREFIX
from muzero.errors import UserError
from muzero.gtp import GtpAgent, create_gnugo_agent
from muzero.gtp.katago import create_katago_agent
from muzero.imports import require_trusted_modules
from muzero.inference import FrozenNetwork
from muzero.search import SearchSettings
from muzero.storage import expand_user_path
from muzero.tasks import get_task

ALPHAGO_CONFIG_FILE = "alphago.yaml"
_OPENSPIEL_MCTS_PATTERN = re.compile(r"openspiel-mcts(?::([1-9][0-9]{0,6}))?")


@dataclass(frozen=True)
class AgentOptions:
    """How a trained agent searches outside self-play."""

    simulations: int | None = None  # None for the model's eval.simulations
    search_thread_count: int = 1
    precision: str = "auto"
    device: torch.device | None = None  # None for this machine's default device
    search: SearchSettings | None = None  # None for the settings of the model's self-play
    imports: Sequence[str] = ()  # the user's modules that the model may import


def build_search_agent(model: LoadedModel, options: AgentOptions) -> SearchAgent:
    """Return an agent that searches with the network of `model`, without exploration noise."""
    settings, task = model.settings, model.task
    search = replace(options.search or settings.search, simulations=options.simulations or settings.eval.simulations)
    # Single-player batches are small, and bf16 would only slow them.
    precision = "fp32" if options.precision == "auto" and task.player_count == 1 else options.precision
    network = FrozenNetwork(model.network, options.device or hardware.get_default_device(), precision)
    return task.build_agent(network, search, groups=options.search_thread_count)


def load_opponent(settings: Config, device: torch.device) -> BaseAgent:
    """Return the agent that `eval.opponent` names, or raise `UserError` if it cannot play the run's environment."""
    name = settings.eval.opponent
    options = AgentOptions(settings.search.simulations, device=device, imports=settings.user_modules)
    agent = load_agent(name, options, any_game=True)
    require_env_support(name, agent, get_task(settings).env_config)
    return agent


def require_env_support(name: str, agent: BaseAgent, env_config: EnvConfig) -> None:
    """Raise `UserError` unless `agent`, which was loaded from `name`, can play in `env_config`."""
    if _OPENSPIEL_MCTS_PATTERN.fullmatch(name):
        is_supported = isinstance(env_config, GymSettings) and env_config.name.startswith(OPENSPIEL_PREFIX)
    else:  # untrained agents other than `random` play only Go
        is_supported = name == "random" or env_config.is_compatible_with(agent.training_env_config or GoSettings())
    if not is_supported:
        raise UserError(f"{name} does not play {env_config.title}.")


def is_external_agent(name: str) -> bool:
    """Return whether `name` is an agent without a model file: a built-in one, an engine or an AlphaGo run."""
    return is_built_in(name) or bool(_parse_alphago_name(name))


def _parse_alphago_name(name: str) -> tuple[Path, str] | None:
    """Return the run directory and the variant of the AlphaGo agent RUN or RUN@VARIANT, or None for another name."""
    base_name, _, suffix = name.rpartition("@")
    for directory, variant in (name, ""), (base_name, suffix):
        if directory and (expand_user_path(directory) / ALPHAGO_CONFIG_FILE).is_file():
            return expand_user_path(directory), variant
    return None


def load_agent(name: str, options: AgentOptions = AgentOptions(), any_game: bool = False) -> BaseAgent:
    """Return the agent that `name` denotes on the command line, such as a run directory, `gnugo` or `gtp:COMMAND`.

    It must play Go or, with `any_game`, any two-player game. A baseline is imported only when it is named.
    """
    if name == "uct":
        from muzero.baselines.uct import create_uct_agent

        return create_uct_agent(options.simulations, options.search_thread_count)
    if any_game and (match := _OPENSPIEL_MCTS_PATTERN.fullmatch(name)):
        from muzero.baselines.spiel_mcts import SpielMctsAgent

        return SpielMctsAgent(int(match[1] or 1000))
    if alphago_name := _parse_alphago_name(name):
        from muzero.build.alphago import open_run

        path, variant = alphago_name
        device = options.device or hardware.get_default_device()
        alphago_run = open_run(path)
        return alphago_run.load_agent(
            variant, options.simulations, options.search_thread_count, device, options.precision
        )
    if name == "random":
        return RandomAgent()
    if name == "gnugo":
        return create_gnugo_agent()
    if name.startswith("gtp:"):
        return _create_gtp_agent(name.removeprefix("gtp:"))
    if name.startswith("katago:"):
        return create_katago_agent(name.removeprefix("katago:"))
    model = open_model(name, options.imports)
    task = model.task
    if not (task.player_count == 2 and any_game) and not isinstance(task.env_config, GoSettings):
        mismatch = "which has one player" if any_game else "not Go"
        raise UserError(f"{name} plays {task.env_config.title}, {mismatch}. Try `{task.get_scoring_command(name)}`.")
    require_trusted_modules([model.settings.env.module], options.imports)
    return build_search_agent(model, options)


def _create_gtp_agent(command: str) -> GtpAgent:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":  # a backslash is a path separator there
        lexer.escape = ""
    try:
        argv = list(lexer)
    except ValueError as error:
        raise UserError(f"cannot read the command in 'gtp:{command}': {error}.") from error
    if not argv:
        raise UserError("'gtp:' needs a command, as in 'gtp:gnugo --mode gtp'.")
    return GtpAgent(lambda seed: argv)
