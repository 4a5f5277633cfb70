"""Figures for Go: a game review, boards decoded from hidden states, and the policy and ownership of positions."""

import io
import warnings
from collections.abc import Sequence
from typing import Protocol

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from muzero.envs.go.coordinates import COLOUR_NAMES, format_vertex
from muzero.report.results import Arm
from muzero.report.style import COLOURS, STYLE, render_svg

_LABEL_WIDTH = 0.05  # of a move number, as a fraction of the axis


class ReviewCurves(Protocol):
    """Black's win rate and lead before the first move and after each, and the half-widths of their error bands."""

    @property
    def win_rates(self) -> Sequence[float]: ...

    @property
    def win_rate_errors(self) -> Sequence[float]: ...

    @property
    def leads(self) -> Sequence[float | None]: ...

    @property
    def lead_errors(self) -> Sequence[float | None]: ...


def render_review(review: ReviewCurves, mistakes: Sequence[int], title: str) -> str:
    """Return the figure of `plot_review` as SVG text."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the SVG keeps names as text, which the viewer's fonts render
        return render_svg(plot_review(review, mistakes, title))


def plot_review(review: ReviewCurves, mistakes: Sequence[int], title: str) -> Figure:
    """Plot Black's win rate and lead with their error bands. `mistakes` are the numbers of the moves to mark.

    The lead's curve has a gap at each None in `review.leads`, and is omitted if there are fewer than two values.
    """
    win_rates, win_rate_errors = 100 * np.array(review.win_rates), 100 * np.array(review.win_rate_errors)
    leads, lead_errors = np.array(review.leads, float), np.array(review.lead_errors, float)
    moves = np.arange(len(win_rates))
    panel_count = 2 if np.isfinite(leads).sum() > 1 else 1
    figure = Figure(figsize=(8, 1.4 + 2 * panel_count))
    panels = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
    rate_axes = panels[0]
    last_move = max(1, len(win_rates) - 1)
    band = (win_rates - win_rate_errors).clip(0, 100), (win_rates + win_rate_errors).clip(0, 100)
    rate_axes.fill_between(moves, *band, color=COLOURS[0], alpha=0.25, linewidth=0, label="the agent's measured error")
    rate_axes.axhline(50, color="grey", linewidth=0.8)
    rate_axes.plot(win_rates, color="black", linewidth=1)
    for move, label_x in zip(sorted(mistakes), _spread_labels(sorted(mistakes), last_move), strict=True):
        rate_axes.plot([move - 1, move], win_rates[move - 1 : move + 1], color=COLOURS[1], linewidth=2.5)
        rate_axes.plot(
            [move, move, label_x], [win_rates[move], 100, 105], color=COLOURS[1], linewidth=0.6, linestyle=":"
        )
        rate_axes.text(label_x, 106, str(move), color=COLOURS[1], horizontalalignment="center")
    rate_axes.set(title=title, ylabel="Black's win rate, %", yticks=range(0, 101, 25))
    rate_axes.set(xlim=(0, 1.01 * last_move), ylim=(-2, 115 if mistakes else 102))
    if panel_count == 2:
        panels[1].axhline(0, color="grey", linewidth=0.8)
        panels[1].bar(moves, 2 * lead_errors, 1, leads - lead_errors, color=COLOURS[0], alpha=0.25, linewidth=0)
        panels[1].plot(leads, ".-", color="black", linewidth=1, markersize=3)
        panels[1].set(ylabel="Black's lead, points", title="The lead, where the agent can estimate it")
    panels[-1].set_xlabel("move")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower right", frameon=False)
    return figure


def _spread_labels(moves: Sequence[int], last_move: int) -> list[float]:
    """Return x coordinates for labels of the sorted `moves`: near each, within the axis, and without overlap."""
    gap = _LABEL_WIDTH * last_move
    offsets = gap * np.arange(len(moves))
    upper_limit = last_move - gap * (len(moves) - 0.5)
    return list(np.maximum.accumulate(np.array(moves) - offsets).clip(gap / 2, upper_limit) + offsets)


def plot_decoded_boards(arm: Arm) -> Figure:
    """Plot the real boards of `arm.decoded_rollout` above those that are decoded from the hidden states.

    A stone's opacity is the readout's probability for it, and a cross marks a misclassified point.
    """
    rollout = arm.decoded_rollout
    assert rollout
    frames = rollout["frames"]
    figure = Figure(figsize=(9, min(3.2, 18 / len(frames) + 0.5)))
    panels = figure.subplots(2, len(frames), squeeze=False)
    for depth, (frame, (real_axes, decoded_axes)) in enumerate(zip(frames, panels.T, strict=True)):
        board, stone_probs = np.array(frame["real"]), np.array(frame["imagined"])
        size = len(board)
        _draw_board(real_axes, np.eye(3)[board])
        _draw_board(decoded_axes, stone_probs)
        error_rows, error_columns = np.nonzero(stone_probs.argmax(2) != board)
        decoded_axes.plot(error_columns, error_rows, "x", color="#d00000", markersize=35 / size)
        title = "the start"
        if depth > 0:
            title = f"{depth}. {format_vertex(frame['action'], size)}"
            if depth == rollout["capture_depth"] and rollout["captured"] > 0:
                title += "\ncaptures"
            if frame["action"] < board.size:  # not a pass
                row, column = divmod(frame["action"], size)
                real_axes.plot(column, row, "o", color="#0090ff", markersize=25 / size)
        real_axes.set_title(title, size=9)
    panels[0, 0].set_ylabel("real")
    panels[1, 0].set_ylabel("imagined")
    return figure


def render_policy_and_ownership(
    boards: Sequence[np.ndarray], to_play: Sequence[int], policies: np.ndarray, ownerships: np.ndarray
) -> bytes:
    """Return a PNG that shows each position with its policy, and below that with its ownership.

    Args:
        boards: The stones of each position, [size, size].
        to_play: The colour to move in each position.
        policies: Probabilities, [positions, size * size + 1], with the pass last.
        ownerships: [positions, size * size], from -1 for White to 1 for Black.
    """
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(2.5 * len(boards), 5.3))
        panels = figure.subplots(2, len(boards), squeeze=False)
        for board, colour, policy, ownership, (policy_axes, ownership_axes) in zip(
            boards, to_play, policies, ownerships, panels.T, strict=True
        ):
            rows, columns = np.indices(board.shape).reshape(2, -1)
            point_area = (150 / len(board)) ** 2
            for axes in policy_axes, ownership_axes:
                _draw_board(axes, np.eye(3)[board])
            policy_axes.scatter(columns, rows, 0.7 * point_area * policy[:-1] / policy.max(), "#0060df", linewidths=0)
            policy_axes.set_title(f"{COLOUR_NAMES[colour]}: top move {policy.max():.0%}, pass {policy[-1]:.0%}", size=9)
            marker_areas = 0.25 * point_area * np.abs(ownership)
            marker_colours = np.where(ownership > 0, "black", "white").tolist()
            ownership_axes.scatter(columns, rows, marker_areas, marker_colours, marker="s", linewidths=0, zorder=2)
        panels[0, 0].set_ylabel("policy")
        panels[1, 0].set_ylabel("ownership")
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        return buffer.getvalue()


def _draw_board(axes: Axes, stone_probs: np.ndarray) -> None:
    """Draw a board from `stone_probs`, [size, size, 3]: the probabilities of empty, Black and White."""
    line_indices = np.arange(len(stone_probs))
    last_index = len(stone_probs) - 1
    axes.hlines(line_indices, 0, last_index, "#6b4f1d", linewidth=0.5, zorder=0)
    axes.vlines(line_indices, 0, last_index, "#6b4f1d", linewidth=0.5, zorder=0)
    for row, column, stone in np.argwhere(stone_probs[..., 1:] > 0.05):
        alpha = float(stone_probs[row, column, stone + 1])
        axes.add_artist(Circle((column, row), 0.46, color=("black", "white")[stone], alpha=alpha, linewidth=0))
    limits = -0.6, last_index + 0.6
    axes.set(xlim=limits, ylim=limits[::-1], xticks=[], yticks=[], aspect=1, facecolor="#dcb35c")
    axes.spines[:].set_visible(False)
