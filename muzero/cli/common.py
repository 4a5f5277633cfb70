"""Helpers shared by the commands that load an agent and play."""

import sys
from argparse import Namespace

from muzero.build.agents import AgentOptions
from muzero.envs.go import BLACK, WHITE
from muzero.envs.go.rulesets import Ruleset

COLOURS = {"black": BLACK, "white": WHITE}


def get_agent_options(arguments: Namespace) -> AgentOptions:
    """Return the options that `--simulations`, `--precision` and `--import` give."""
    return AgentOptions(arguments.simulations, precision=arguments.precision, imports=arguments.imports)


def get_ruleset(arguments: Namespace) -> Ruleset:
    """Return the ruleset that `--rules` names, or the default one."""
    return Ruleset() if arguments.rules is None else Ruleset.named(arguments.rules)


def print_warning(name: str, message: str) -> None:
    """Print a warning about the agent `name` to stderr. `message` completes the sentence that starts with `name`."""
    print(f"muzero: warning: {name} {message}.", file=sys.stderr)
