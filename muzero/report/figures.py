"""Plots the figures of a report with matplotlib, and renders them as SVG and PDF."""

import io
import math
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from muzero.formats import Json
from muzero.report.atari import get_game_name, get_reference_scores
from muzero.report.comparisons import estimate_strength
from muzero.report.go_figures import plot_decoded_boards
from muzero.report.results import Arm, AtariSuite, ReportSection
from muzero.report.style import COLOURS, STYLE, render_svg

_DEFAULT_SIZE = 9.0, 6.0
_MIN_SEEDS_FOR_BAND = 4  # with fewer seeds, the interval would fill the panel
_MAX_ROLLOUT_FIGURES = 4
_ANCHOR_STYLE: Json = {"color": "black", "linewidth": 0.7, "linestyle": "--"}
_LINE_STYLES = "-", "--", ":", "-."
_COST_LABELS = {  # by the field of `TrainingCost`
    "minutes": "minutes of training",
    "env_steps": "real steps played",
    "simulator_calls": "simulator calls, with search",
    "flops": "arithmetic, FLOP",
}
_PROBE_LABELS = {
    "value_error": "value error",
    "policy_divergence": "policy divergence, nats",
    "illegal_probability": "probability on illegal moves",
    "reward_error": "reward error",
    "points_misread": "share of points misread",
}


@dataclass(frozen=True)
class FigureFormat:
    size: tuple[float, float] = _DEFAULT_SIZE  # of the strength figure, in inches. The others scale proportionally
    pdf: bool = False  # whether to render a PDF as well as an SVG


class RenderedFigure(NamedTuple):
    svg: str
    pdf: bytes | None


def render_section_figures(section: ReportSection, figure_format: FigureFormat) -> dict[str, RenderedFigure]:
    """Render the figures of `section`, by name. Decoded boards are named "imagined-N", for arm N counted from 1."""
    with matplotlib.rc_context(STYLE):
        arm_styles = {arm.label: _get_arm_style(section, arm) for arm in section.arms}
        strength_styles = dict(arm_styles)
        if _get_anchor_level(section) is not None:
            strength_styles[section.reference_name or "random"] = _ANCHOR_STYLE
        plots = {
            "strength": (_plot_strength(section), strength_styles),
            "simulations": (_plot_simulation_sweep(section), strength_styles),
        }
        if any(run.losses for arm in section.arms for run in arm.runs):
            plots["losses"] = _plot_losses(section), arm_styles
        learned_model_styles = {arm.label: arm_styles[arm.label] for arm in section.arms if arm.unroll_steps}
        if learned_model_styles:
            plots["probes"] = _plot_probes(section), learned_model_styles
        arms_with_rollout = [(number, arm) for number, arm in enumerate(section.arms, 1) if arm.decoded_rollout]
        for number, arm in arms_with_rollout[:_MAX_ROLLOUT_FIGURES]:
            plots[f"imagined-{number}"] = plot_decoded_boards(arm), {}
        return {name: _render_figure(figure, styles, figure_format) for name, (figure, styles) in plots.items()}


def render_suite_figure(suite: AtariSuite, figure_format: FigureFormat) -> RenderedFigure:
    """Render the learning curves of `suite`, with a panel for each game and a line for each run."""
    with matplotlib.rc_context(STYLE):
        column_count = min(5, len(suite.sections))
        row_count = math.ceil(len(suite.sections) / column_count)
        figure = Figure(figsize=(9, 0.8 + row_count * min(3, 7.5 / column_count)))
        styles = {label: _get_line_style(index) for index, label in enumerate(suite.arms)}
        for panel_number, env_id in enumerate(sorted(suite.sections), 1):
            axes = figure.add_subplot(row_count, column_count, panel_number)
            axes.set_title(get_game_name(env_id), size="medium")
            for label, arm_by_env_id in suite.arms.items():
                if env_id not in arm_by_env_id:
                    continue
                for run in arm_by_env_id[env_id].runs:
                    points = np.array([(cost.minutes, strength.value) for cost, strength in run.curve])
                    axes.plot(*points.T, marker="o", markersize=2.5, **styles[label])
            _draw_reference_scores(axes, get_game_name(env_id))
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("minutes of training", size="medium")
        figure.supylabel("return", size="medium")
        return _render_figure(figure, styles, figure_format)


def _draw_reference_scores(axes: Axes, game: str) -> None:
    """Draw the random and the human score. The y axis includes the human score only if it is near the curves."""
    low, high = axes.get_ylim()
    random_score, human_score = get_reference_scores(game)
    axes.axhline(random_score, color="black", linewidth=0.7, linestyle=":")
    axes.axhline(human_score, color="black", linewidth=0.7, linestyle="--")
    if human_score < 2 * high - low:
        high = max(high, human_score)
    low = min(low, random_score)
    axes.set(xlim=0, ylim=(low - 0.05 * (high - low), high + 0.05 * (high - low)))


def _get_arm_style(section: ReportSection, arm: Arm) -> Json:
    return _get_line_style(section.arms.index(arm))


def _get_line_style(index: int) -> Json:
    style_index, colour_index = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour_index], "linestyle": _LINE_STYLES[style_index % len(_LINE_STYLES)]}


def _render_figure(figure: Figure, legend_styles: dict[str, Json], figure_format: FigureFormat) -> RenderedFigure:
    """Scale `figure`, add a legend with a line for each label in `legend_styles`, and render it."""
    figure.set_size_inches(*(figure.get_size_inches() * figure_format.size / _DEFAULT_SIZE))
    if legend_styles:
        handles = [Line2D([], [], **style) for style in legend_styles.values()]
        line_length = int(12 * figure_format.size[0])  # characters
        printable_labels = ["".join(filter(str.isprintable, label)) for label in legend_styles]
        labels = [textwrap.fill(label, line_length, max_lines=2) for label in printable_labels]
        column_count = max(1, min(4, line_length // (8 + max(map(len, labels)))))
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / column_count))
        figure.legend(handles, labels, loc="outside upper center", ncols=column_count, frameon=False)
    pdf_buffer = io.BytesIO()
    if figure_format.pdf:
        figure.savefig(pdf_buffer, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(render_svg(figure), pdf_buffer.getvalue() or None)


def _draw_anchor_line(axes: Axes, section: ReportSection) -> None:
    level = _get_anchor_level(section)
    if level is not None:
        axes.axhline(level, **_ANCHOR_STYLE)


def _get_anchor_level(section: ReportSection) -> float | None:
    """Return the strength at which the anchor's line is drawn, or None for no line."""
    if section.unit != "Elo":
        return section.anchors["random"].value
    # GNU Go's rating is calibrated only if it is the reference.
    return 0.0 if section.reference_name == "GNU Go" else None


def _create_panels(panel_count: int) -> tuple[Figure, list[Axes]]:
    column_count = 2 if panel_count == 4 else min(3, panel_count)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(figsize=(9, 2.6 * row_count))
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def _plot_strength(section: ReportSection) -> Figure:
    """Plot strength against each measure of the training cost, one per panel."""
    figure = Figure(figsize=(9, 6))
    panels = figure.subplots(2, 2, sharey=True)
    for axes, (cost_name, label) in zip(panels.flat, _COST_LABELS.items(), strict=True):
        for arm in section.arms:
            _draw_learning_curves(axes, section, arm, cost_name)
        if cost_name != "minutes":
            costs = [getattr(cost, cost_name) for arm in section.arms for run in arm.runs for cost, _ in run.curve]
            if min(costs) > 0 and max(costs) > 30 * min(costs):
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(costs) < 1000 * min(costs) else (1,)))
                axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if axes.get_xscale() == "linear":
            axes.set_xlim(left=0)
        axes.set_xlabel(label)
        _draw_anchor_line(axes, section)
    for axes in panels[:, 0]:
        axes.set_ylabel(section.unit)
    return figure


def _draw_learning_curves(axes: Axes, section: ReportSection, arm: Arm, cost_name: str) -> None:
    """Draw a line per run. With enough seeds the lines are faint, behind their average and its 95% interval."""
    style = _get_arm_style(section, arm)
    curves = {
        run.name: np.array([(getattr(cost, cost_name), strength.value) for cost, strength in run.curve]).T
        for run in arm.runs
    }
    has_band = len(arm.included_runs) >= _MIN_SEEDS_FOR_BAND
    for curve in curves.values():
        axes.plot(*curve, marker="o", markersize=2.5, linewidth=1.1, alpha=0.25 if has_band else 0.9, **style)
    if has_band:
        point_count = min(len(run.curve) for run in arm.included_runs)
        mean_costs = np.stack([curves[run.name][0, -point_count:] for run in arm.included_runs], 1).mean(1)
        estimates = [
            estimate_strength(section, [run.curve[index][1] for run in arm.included_runs])
            for index in range(-point_count, 0)
        ]
        value, low, high = np.array(estimates, float).T
        axes.plot(mean_costs, value, linewidth=2, **style)
        axes.fill_between(mean_costs, low, high, color=style["color"], alpha=0.12, linewidth=0)


def _plot_losses(section: ReportSection) -> Figure:
    loss_names = list(dict.fromkeys(name for arm in section.arms for run in arm.runs for name in run.losses))
    figure, panels = _create_panels(len(loss_names))
    for axes, name in zip(panels, loss_names, strict=True):
        for arm in section.arms:
            for run in arm.runs:
                if name in run.losses:
                    axes.plot(*np.array(run.losses[name]).T, linewidth=1, alpha=0.8, **_get_arm_style(section, arm))
        axes.set(ylabel=f"{name} loss", xlabel="minutes of training", xlim=0)
    return figure


def _plot_simulation_sweep(section: ReportSection) -> Figure:
    figure = Figure(figsize=(9, 3.2))
    axes = figure.subplots()
    for arm in section.arms:
        style = _get_arm_style(section, arm)
        simulation_counts = list(arm.strength_by_simulations)
        value, low, high = np.array([strength[:3] for strength in arm.strength_by_simulations.values()], float).T
        axes.plot(simulation_counts, value, marker="o", markersize=4, **style)
        axes.fill_between(simulation_counts, low, high, color=style["color"], alpha=0.1, linewidth=0)
    ticks = list(section.arms[0].strength_by_simulations)
    axes.set(xscale="log", xlabel="simulations a move", ylabel=section.unit, xticks=ticks, xticklabels=map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    _draw_anchor_line(axes, section)
    return figure


def _plot_probes(section: ReportSection) -> Figure:
    """Plot each probe against the unroll depth, except those that are 0 for every run."""
    arms = [arm for arm in section.arms if arm.unroll_steps]
    runs = [run for arm in arms for run in arm.runs]
    probe_names = [name for name in _PROBE_LABELS if any(any(run.probes.get(name, ())) for run in runs)]
    probe_names = probe_names or ["value_error"]
    figure, panels = _create_panels(len(probe_names))
    for axes, name in zip(panels, probe_names, strict=True):
        for arm in arms:
            style = _get_arm_style(section, arm)
            errors = np.array([run.probes[name] for run in arm.included_runs], float)  # [seeds, depths]
            axes.plot(errors.T, "o", color=style["color"], markersize=2, alpha=0.6)
            axes.plot(np.ma.masked_invalid(errors).mean(0), **style)
            axes.axvline(arm.unroll_steps, color="black", linewidth=0.7, linestyle=":")
        axes.set(ylabel=textwrap.fill(_PROBE_LABELS[name], 18), xlabel="moves imagined", ylim=(0, None))
        if name == "points_misread":
            baseline = np.array([run.probes["points_changed"] for arm in arms for run in arm.included_runs], float)
            axes.plot(np.ma.masked_invalid(baseline).mean(0), color="grey", linestyle="--", label="the start")
            axes.legend(frameon=False, fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
