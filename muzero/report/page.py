"""Writes report.html and, in the directory report/ beside it, the tables as CSV and the figures as SVG or PDF."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from muzero.errors import UserError
from muzero.report import comparisons, figures
from muzero.report.figures import FigureFormat, RenderedFigure
from muzero.report.results import Report
from muzero.report.tables import build_tables, format_csv
from muzero.storage import write_bytes, write_text

_GENERATOR_TAG = b'<meta name="generator" content="muzero">'
_FIGURE_FILE_PATTERN = r"((strength|simulations|losses|probes|imagined-\d+)(-task-\d+)?|games(-\d+)?)\.(svg|pdf)"


def prepare_output_directory(output_directory: Path) -> Path:
    """Create and return the directory of the measurement cache.

    Raises:
        UserError: A report in `output_directory` would overwrite files that are not part of an earlier report.
    """
    page_path = output_directory / "report.html"
    cache_directory = output_directory / "report" / "measurements"
    advice = "Move it, or choose another output directory."
    if page_path.exists() and not (page_path.is_file() and _GENERATOR_TAG in page_path.read_bytes()):
        raise UserError(f"{page_path} is not a muzero report, and is never overwritten. {advice}")
    if cache_directory.parent.exists() and not cache_directory.is_dir():
        raise UserError(f"{cache_directory.parent} is not part of a muzero report. {advice}")
    cache_directory.mkdir(parents=True, exist_ok=True)
    return cache_directory


def write_report(report: Report, output_directory: Path, figure_format: FigureFormat = FigureFormat()) -> Path:
    """Write all files of `report`, and return the path of the page. Call `prepare_output_directory` first."""
    section_figures = [figures.render_section_figures(section, figure_format) for section in report.detailed_sections]
    suite_figures = [figures.render_suite_figure(suite, figure_format) for suite in report.suites]
    _write_figures(output_directory / "report", section_figures, suite_figures)
    for name, rows in build_tables(report).items():
        write_text(output_directory / "report" / f"{name}.csv", format_csv(rows))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("muzero.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    html = environment.get_template("page.html").render(
        report=report, section_figures=section_figures, suite_figures=suite_figures, comparisons=comparisons
    )
    page_path = output_directory / "report.html"
    write_text(page_path, html)
    return page_path


def _write_figures(
    directory: Path, section_figures: Sequence[Mapping[str, RenderedFigure]], suite_figures: Sequence[RenderedFigure]
) -> None:
    """Replace the figures of any earlier report. Names are numbered only if there are several sections or suites."""
    for path in directory.iterdir():
        if re.fullmatch(_FIGURE_FILE_PATTERN, path.name):
            path.unlink()
    figure_by_stem = {}
    for number, figure in enumerate(suite_figures, 1):
        figure_by_stem[f"games-{number}" if len(suite_figures) > 1 else "games"] = figure
    for number, figure_by_name in enumerate(section_figures, 1):
        suffix = f"-task-{number}" if len(section_figures) > 1 else ""
        figure_by_stem |= {name + suffix: figure for name, figure in figure_by_name.items()}
    for stem, figure in figure_by_stem.items():
        write_text(directory / f"{stem}.svg", figure.svg)
        if figure.pdf:
            write_bytes(directory / f"{stem}.pdf", figure.pdf)
