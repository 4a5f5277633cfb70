"""The commands `muzero train`, `resume`, `sync` and `demo`."""

import sys
from argparse import Namespace
from pathlib import Path

from muzero import config
from muzero.build import runs
from muzero.build.agents import AgentOptions
from muzero.build.run_sync import sync_run
from muzero.cli.match import MatchCommand
from muzero.envs.go import BLACK
from muzero.gtp.client import GNUGO_MISSING_MESSAGE, find_gnugo

_DEMO_GAME_COUNT = 20


def run_train(arguments: Namespace) -> int:
    """Start a run, or with `--continue` resume it, and return the exit status."""
    settings = config.load_config(arguments.config, arguments.overrides, arguments.imports, arguments.may_exist)
    return runs.start_run(settings, Path(arguments.config).stem, arguments.overrides, arguments.may_exist).exit_status


def run_resume(arguments: Namespace) -> int:
    """Resume a run from its latest checkpoint, and return the exit status."""
    return runs.resume_run(arguments.run, arguments.overrides, arguments.imports).exit_status


def run_sync(arguments: Namespace) -> None:
    """Upload the metrics of a run that W&B lacks."""
    row_count = sync_run(arguments.run, arguments.overrides)
    print(f"Gave W&B {row_count:,} new row(s).", file=sys.stderr)


def run_demo(arguments: Namespace) -> int:
    """Train on 5x5 Go, play a match against GNU Go or else `random`, and return the exit status."""
    settings = config.load_config("go5", arguments.overrides)
    opponent = "gnugo" if find_gnugo() else "random"
    if opponent == "random":
        print(f"{GNUGO_MISSING_MESSAGE} The demo will play `random` instead.", file=sys.stderr)
    run_directory, exit_status = runs.start_run(settings, "demo", arguments.overrides)
    if exit_status:
        return exit_status
    # Black wins 5x5 with good play, so only games as Black from the empty board are informative.
    match = MatchCommand(
        (str(run_directory.path), opponent),
        _DEMO_GAME_COUNT,
        colour=BLACK,
        opening_moves=0,
        agent_options=AgentOptions(imports=settings.user_modules),
        sgf_path=run_directory.path / f"against-{opponent}.sgf",
    )
    match.run(arguments.json, show_game=True)
    return 0
