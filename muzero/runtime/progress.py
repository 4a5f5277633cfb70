"""The progress bar of a training run."""

import math
from time import monotonic

from tqdm import tqdm

from muzero.formats import Json
from muzero.messages import log_rank_zero

_LOG_INTERVAL_SECONDS = 10  # between two lines about the warm-up, in a log file
_REDRAW_INTERVAL_SECONDS = 0.2
_METRIC_FORMATS = {
    "games": "{:,} games",
    "throughput/simulations_per_second": "{:,.0f} sims/s",
    "loss/policy": "policy {:.2f}",
    "loss/value": "value {:.2f}",
}


class ProgressBar:
    """Shows a run's progress from the fraction `progress`. Without a terminal it prints a line at each evaluation."""

    def __init__(self, progress: float) -> None:
        self._evaluation_summary = ""
        self._warmup_shown_at = -math.inf
        bar_format = "{percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        self._bar = tqdm(
            total=1.0, initial=progress, bar_format=bar_format, dynamic_ncols=True, disable=None, smoothing=0
        )

    def show_metrics(self, row: Json, evaluation_summary: str | None) -> None:
        """Show an iteration's `row` of metrics. `evaluation_summary` is None unless it ended with an evaluation."""
        if evaluation_summary:
            self._evaluation_summary = evaluation_summary
        text = ", ".join(template.format(row[name]) for name, template in _METRIC_FORMATS.items())
        if self._evaluation_summary:
            text += f", {self._evaluation_summary}"
        if not self._bar.disable:
            self._bar.n = row["progress"]
            self._bar.set_postfix_str(text)
        elif evaluation_summary is not None:
            log_rank_zero(f"{row['progress']:4.0%} step {row['step']}, {text}")

    def show_warmup(self, position_count: int, target_count: int) -> None:
        """Show the positions collected before learning starts, at a limited rate."""
        interval = _LOG_INTERVAL_SECONDS if self._bar.disable else _REDRAW_INTERVAL_SECONDS
        if position_count < target_count and monotonic() - self._warmup_shown_at >= interval:
            self._warmup_shown_at = monotonic()
            text = f"warm-up: {position_count:,} of {target_count:,} positions"
            if self._bar.disable:
                log_rank_zero(text)
            else:
                self._bar.set_postfix_str(text)

    def close(self) -> None:
        self._bar.close()
