"""The command `muzero gtp`."""

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial

import torch

from muzero.build.agents import load_agent
from muzero.cli.common import get_agent_options, get_ruleset, print_warning
from muzero.gtp import GtpOptions, GtpServer
from muzero.gtp.parsing import read_lines


def run_gtp(arguments: Namespace) -> None:
    """Serve an agent over GTP on stdin and stdout, until `quit` or the end of the input."""
    torch.set_num_threads(1)  # a single position is too little work for several threads
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):  # a user's module may print, and stdout must hold only GTP responses
        agent = load_agent(arguments.agent, get_agent_options(arguments))
        options = GtpOptions(
            arguments.seed, arguments.simulations, arguments.resign, arguments.name, get_ruleset(arguments)
        )
        # A daemon thread blocks on this stream, and Python cannot exit while a thread holds the lock of sys.stdin.
        stdin = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
        GtpServer(agent, options, partial(print_warning, arguments.agent)).serve(read_lines(stdin), stdout)
