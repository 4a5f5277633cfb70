"""The argument parser of every command. It imports no command's module, so that `--help` is fast."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn

from muzero import __version__

AGENT_HELP = (
    "a run directory, RUN@STEP, RUN@best, a model file, shipped weights such as go-muzero, any of those with @rules, "
    "random, uct, gnugo, katago:NETWORK@VISITS, or gtp:COMMAND"
)
_DEFAULT_BENCH_PRESET = "go9"


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports an error in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _make_bounded_type(
    type_name: str, parse_number: Callable[[str], float], low: float, high: float
) -> Callable[[str], float]:
    def parse_bounded_number(text: str) -> float:
        number = parse_number(text)
        if not low <= number <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}, not {text}")
        return number

    parse_bounded_number.__name__ = type_name  # argparse reports "invalid NAME value"
    return parse_bounded_number


def _make_integer_type(low: int, high: int) -> Callable[[str], float]:
    return _make_bounded_type("integer", int, low, high)


def _make_number_type(low: float, high: float) -> Callable[[str], float]:
    return _make_bounded_type("number", float, low, high)


def _parse_figure_size(text: str) -> tuple[float, ...]:
    sides = text.lower().split("x")
    if len(sides) != 2:
        raise argparse.ArgumentTypeError(f"must be a width and a height, as in 5.5x4, not {text}")
    return tuple(map(_make_number_type(3, 40), sides))


def _parse_simulation_counts(text: str) -> tuple[float, ...]:
    try:
        return tuple(sorted(set(map(_make_integer_type(1, 10**4), text.split(",")))))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be integers with commas between, as in 1,4,16, not {text}") from None


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="muzero", description="Train and play MuZero and AlphaZero agents.")
    parser.add_argument("--version", action="version", version=f"muzero {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, module_name: str, summary: str, has_json: bool = False) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(handler=f"{module_name}:run_{name}")
        if has_json:
            subparser.add_argument("--json", action="store_true", help="print only JSON on stdout")
        return subparser

    demo = add_command("demo", "train", "train MuZero on 5x5 Go from scratch, then play GNU Go", has_json=True)
    train = add_command("train", "train", "start a training run")
    train.add_argument("config", metavar="PRESET|FILE.yaml")
    train.add_argument(
        "--continue", dest="may_exist", action="store_true", help="if run.dir already holds this run, resume it"
    )
    resume = add_command("resume", "train", "continue a run from its checkpoint")
    sync = add_command("sync", "train", "send a run's metrics to W&B, as one continuous run")
    for subparser in (resume, sync):
        subparser.add_argument("run", metavar="RUN")
    presets = add_command("presets", "presets", "list the presets, or the config keys", has_json=True)
    presets.add_argument("--keys", action="store_true", help="list every config key, with its default and help")

    evaluate = add_command("eval", "eval", "score the final weights of single-player runs", has_json=True)
    evaluate.add_argument("overrides", nargs="+", metavar="RUN")
    evaluate.add_argument("--episodes", type=_make_integer_type(1, 10**5), default=32, help="for each run; default: 32")
    evaluate.add_argument(
        "--video", nargs="?", const="episode.mp4", metavar="FILE", help="record a video of the first episode"
    )

    ablate = add_command(
        "ablate", "study", "train every cell of a grid, rate the runs, and write a report", has_json=True
    )
    ablate.add_argument("config", metavar="PRESET|FILE.yaml")
    ablate.add_argument("overrides", nargs="*", default=[], metavar="key=a,b", help="run.dir is the study's directory")
    ablate.add_argument("--dry-run", action="store_true", help="list the cells and their cost")
    ablate.add_argument(
        "--cell", type=_make_integer_type(0, 10**6), metavar="N", help="train only this cell, counting from 0"
    )
    report = add_command("report", "study", "rate and probe runs, and write report.html", has_json=True)
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run directory, or a study directory")
    report.add_argument("--out", metavar="DIRECTORY", help="default: the directory named; for several, a new one")
    for subparser in (ablate, report):
        subparser.add_argument(
            "--games",
            type=_make_integer_type(2, 10**4),
            help="games or episodes for each final model; default: by training time",
        )
        subparser.add_argument(
            "--simulations", type=_make_integer_type(1, 10**4), default=16, help="per move in rating; default: 16"
        )
        subparser.add_argument("--pdf", action="store_true", help="write each figure as PDF too")
        subparser.add_argument(
            "--size", type=_parse_figure_size, default=(9, 6), metavar="WxH", help="of a figure; default: 9x6 inches"
        )
        subparser.add_argument(
            "--name", dest="names", nargs=2, action="append", default=[], metavar=("ARM", "NAME"), help="rename an arm"
        )
        subparser.add_argument(
            "--ladder",
            type=_parse_simulation_counts,
            metavar="N,N",
            help="other simulation counts to rate at; default: 1,4,16,64,200,800, or up to 64 for a single player",
        )

    match = add_command("match", "match", "play two agents against each other", has_json=True)
    match.add_argument("agents", nargs=2, metavar="AGENT", help=AGENT_HELP)
    match.add_argument("--games", type=_make_integer_type(1, 10**6), default=100, help="default: 100")
    match.add_argument("--size", type=_make_integer_type(2, 19), help="default: as the first trained agent, or 9")
    match.add_argument("--komi", type=float, help="default: as the first trained agent, or 7.5")
    match.add_argument(
        "--colour", "--color", choices=["black", "white"], help="the first agent's; default: alternating"
    )
    match.add_argument(
        "--opening",
        type=_make_integer_type(0, 100),
        help="the number of random opening moves; default: 2",
    )
    match.add_argument("--sgf", metavar="FILE", help="save the games in this new file")

    gtp = add_command("gtp", "gtp", "serve an agent over the Go Text Protocol")
    gtp.add_argument(
        "--resign",
        type=_make_number_type(0, 0.5),
        nargs="?",
        default=0.0,
        const=0.05,
        metavar="RATE",
        help="resign below this win rate, or below 0.05 without a value",
    )
    gtp.add_argument("--name", default="muzero", help="the engine's name; for Lizzie, give KataGo")
    play = add_command("play", "play", "play against an agent in the terminal, or watch a single player")
    play.add_argument("--colour", "--color", choices=["black", "white"], help="yours; default: black")
    play.add_argument("--size", type=_make_integer_type(2, 19), help="default: as the agent was trained, or 9")
    play.add_argument("--komi", type=float, help="default: as the agent was trained, or 7.5")
    play.add_argument("--handicap", type=_make_integer_type(2, 360), help="stones for Black")
    play.add_argument("--sgf", metavar="FILE", help="save the game in this new file; default: game-TIME.sgf")
    play.add_argument("--video", metavar="FILE", help="record a single-player episode in this new .mp4 file")
    for subparser in (gtp, play):
        subparser.add_argument(
            "--rules", metavar="NAME", help="such as japanese, chinese or aga; default: tromp-taylor"
        )
    analyze = add_command(
        "analyze", "analyze", "graph a game's win rate, find its mistakes, and annotate it", has_json=True
    )
    for subparser in (gtp, play, analyze):
        subparser.add_argument("agent", metavar="AGENT", help=AGENT_HELP)
    analyze.add_argument("record", metavar="GAME.sgf")
    analyze.add_argument(
        "--game", type=_make_integer_type(1, 10**7), metavar="N", help="which one, in a file of several"
    )
    analyze.add_argument("--komi", type=_make_number_type(-1000, 1000), help="default: the record's")
    analyze.add_argument("--rules", metavar="NAME", help="such as japanese, chinese or aga; default: the record's")
    analyze.add_argument("--out", metavar="FILE.sgf", help="a new file; default: GAME-analysis.sgf")
    sgf = add_command("sgf", "sgf", "list the games in SGF files, directories and archives", has_json=True)
    sgf.add_argument("paths", nargs="+", metavar="PATH")

    export = add_command("export", "export", "write a network's initial and recurrent steps as ONNX", has_json=True)
    export.add_argument("agent", metavar="AGENT", help="a run directory, RUN@STEP, a model file or shipped weights")
    export.add_argument("--out", metavar="DIRECTORY", help="a new one; default: AGENT-onnx")

    bandit = add_command("bandit", "bandit", "compare bandit methods on a testbed, and plot them", has_json=True)
    bandit.add_argument(
        "methods",
        nargs="*",
        default=["greedy", "epsilon:0.1", "decaying:50", "ucb:2"],
        metavar="METHOD",
        help="greedy, epsilon:E, decaying:C or ucb:C; add @STEP for a constant step size; default: one of each",
    )
    for name, default, maximum in ("arms", 10, 10**4), ("runs", 2000, 10**6), ("pulls", 1000, 10**6):
        bandit.add_argument(
            f"--{name}", type=_make_integer_type(1, maximum), default=default, help=f"default: {default}"
        )
    bandit.add_argument(
        "--drift", type=_make_number_type(0, 100), default=0.0, help="the standard deviation of each arm's random walk"
    )
    bandit.add_argument("--out", metavar="FILE.svg", help="a new file; default: bandit.svg")
    alphago = add_command(
        "alphago", "alphago", "train AlphaGo from game records, or resume its training", has_json=True
    )
    alphago.add_argument("overrides", nargs="*", default=[], metavar="RECORDS|key=value", help="see docs/lineage.md")
    alphago.add_argument("--preset", metavar="NAME|FILE.yaml", help="cpu, cpu19 or paper; default: cpu")
    alphago.add_argument("--stage", choices=["policy", "rollout", "reinforce", "value"], help="default: all in turn")

    bench = add_command("bench", "bench", "measure the speed of each part on this machine", has_json=True)
    bench.add_argument(
        "config", nargs="?", default=_DEFAULT_BENCH_PRESET, metavar="PRESET|FILE.yaml", help="default: %(default)s"
    )
    bench.add_argument("--seconds", type=_make_integer_type(0, 600), default=2, help="for each measurement; default: 2")

    for subparser in (demo, train, resume, sync, bench):
        subparser.add_argument(
            "overrides", nargs="*", default=[], metavar="key=value", help="see docs/configuration.md"
        )
    for subparser in (match, gtp, play, analyze):
        subparser.add_argument("--precision", choices=["auto", "fp32", "bf16", "int8"], default="auto")
    for subparser in (match, gtp, play, analyze, evaluate, train, resume, ablate, report, bench, export):
        subparser.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="allow the import of this module of yours, if a run names it",
        )
        subparser.add_argument(
            "--secret",
            dest="secrets",
            action="append",
            default=[],
            metavar="'KEY=${oc.env:VARIABLE}'",
            help="supply a constructor argument that came from an environment variable, and so was not stored",
        )
    for subparser in (match, gtp, play, analyze, evaluate):
        subparser.add_argument(
            "--simulations", type=_make_integer_type(1, 100_000), help="default: the model's eval.simulations"
        )
    for subparser in (match, gtp, play, evaluate, bandit):
        subparser.add_argument("--seed", type=_make_integer_type(0, 2**63 - 1), default=0, help="default: 0")
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse `argv`, or `sys.argv` if that is None. The result's `handler` is `MODULE:FUNCTION` in `muzero.cli`."""
    parser = _build_parser()
    # argparse does not accept further positionals after an option, so those are collected here.
    arguments, remainder = parser.parse_known_args(argv)
    if remainder:
        if not hasattr(arguments, "overrides") or any(argument.startswith("-") for argument in remainder):
            parser.error(f"unrecognised arguments: {' '.join(remainder)}")
        arguments.overrides = [*arguments.overrides, *remainder]
    if arguments.handler == "bench:run_bench" and "=" in arguments.config:  # the optional preset was omitted
        arguments.overrides = [arguments.config, *arguments.overrides]
        arguments.config = _DEFAULT_BENCH_PRESET
    return arguments
