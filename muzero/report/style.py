"""The matplotlib style, the colours and the SVG output that all figures use."""

import io
from typing import Any

from matplotlib.figure import Figure

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "muzero",
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "text.parse_math": False,  # a label may contain a $ from the user
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "figure.constrained_layout.use": True,
}
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"


def render_svg(figure: Figure) -> str:
    """Return `figure` as SVG text, without metadata, so that the output is reproducible."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return buffer.getvalue()
