"""The command `muzero bandit`."""

import json
from argparse import Namespace
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from muzero.baselines import bandits
from muzero.cli.files import create_output_file, find_unused_path, validate_output_path
from muzero.errors import UserError
from muzero.report.style import COLOURS, STYLE, render_svg

_MAX_TOTAL_ARMS = 10**7  # over all runs
_CURVE_TITLES = "mean reward", "share of optimal pulls", "total regret"  # in the order of `BanditCurves`


def run_bandit(arguments: Namespace) -> None:
    """Simulate each bandit method on one testbed, plot the learning curves in an SVG file, and print a summary."""
    methods = [bandits.BanditMethod.parse(text) for text in arguments.methods]
    testbed = bandits.Testbed(arguments.arms, arguments.runs, arguments.pulls, arguments.drift, arguments.seed)
    total_arm_count = testbed.arm_count * testbed.run_count
    if total_arm_count > _MAX_TOTAL_ARMS:
        raise UserError(f"--arms times --runs must be at most {_MAX_TOTAL_ARMS:,}, got {total_arm_count:,}.")
    if arguments.out:
        plot_path = validate_output_path(arguments.out, "--out", ".svg")
    else:
        plot_path = find_unused_path(Path("bandit"), ".svg")
    with create_output_file(plot_path) as output:
        curves_by_method = {str(method): bandits.simulate_bandit(method, testbed) for method in methods}
        output.temporary_path.write_text(_plot_curves(curves_by_method), encoding="utf-8")
    rows = {
        name: {"reward": curves.reward.mean(), "optimal": curves.optimal_fraction.mean(), "regret": curves.regret[-1]}
        for name, curves in curves_by_method.items()
    }
    if arguments.json:
        print(json.dumps({"methods": rows, "plot": str(output.path)}))
        return
    heading = f"{testbed.run_count:,} runs of {testbed.step_count:,} pulls on {testbed.arm_count} arms"
    if testbed.drift:
        heading += f", drifting by {testbed.drift:g}"
    print(heading)
    print(f"{'':20}mean reward  optimal pulls  total regret")
    for name, row in rows.items():
        print(f"{name:20}{row['reward']:11.3f}{row['optimal']:15.1%}{row['regret']:14.1f}")
    print(f"The plot is {output.path}")


def _plot_curves(curves_by_method: dict[str, bandits.BanditCurves]) -> str:
    """Return the SVG text of a figure with one panel for each kind of curve."""
    with matplotlib.rc_context(STYLE | {"axes.prop_cycle": f"cycler(color={list(COLOURS)})"}):
        figure = Figure(figsize=(9, 3))
        for index, axes in enumerate(figure.subplots(1, 3)):
            for name, curves in curves_by_method.items():
                axes.plot(curves[index], linewidth=1, label=name)
            axes.set(xlabel="pull", title=_CURVE_TITLES[index])
        axes.legend(frameon=False)
        return render_svg(figure)
