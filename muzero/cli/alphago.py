"""The command `muzero alphago`."""

import json
import shlex
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from muzero.baselines.alphago.settings import STAGES
from muzero.build.alphago import train_alphago
from muzero.errors import get_exit_status
from muzero.messages import log_rank_zero
from muzero.storage import load_header


def run_alphago(arguments: Namespace) -> int:
    """Train AlphaGo's stages, print the metrics of the finished ones, and return the exit status."""
    overrides = [word for word in arguments.overrides if "=" in word and not Path(word).exists()]
    record_paths = [word for word in arguments.overrides if word not in overrides]
    run, stop_signal = train_alphago(arguments.preset, record_paths, overrides, arguments.stage)
    metrics = {stage: load_header(run.get_file_path(stage))["figures"] for stage in STAGES if run.has_file(stage)}
    if arguments.json:
        print(json.dumps(metrics))
    else:
        print("\n".join(f"{stage}: {_format_metrics(stage_metrics)}" for stage, stage_metrics in metrics.items()))
    quoted_path = shlex.quote(str(run.path))
    if len(metrics) == len(STAGES):
        log_rank_zero(f"Finished. Try `muzero match {quoted_path} gnugo`.")
        return 0
    log_rank_zero(f"Go on with `muzero alphago run.dir={quoted_path}`.")
    return get_exit_status(stop_signal)


def _format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.5g}" for name, value in metrics.items())
