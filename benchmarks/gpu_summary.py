"""Summarise the logs of `benchmarks/gpu.sh`, and exit with status 1 if a job failed or fell back to eager execution.

python benchmarks/gpu_summary.py LOG_DIRECTORY
"""

import json
import pstats
import statistics
import sys
from pathlib import Path

_FALLBACK_MESSAGE = "falling back to eager execution"
_TAIL_LINE_COUNT = 15


def summarize_job(log_path: Path) -> bool:
    """Print a job's exit status and throughput, and return whether it succeeded."""
    status_path, metrics_path = log_path.with_suffix(".status"), log_path.with_suffix(".jsonl")
    status, seconds = status_path.read_text().split() if status_path.exists() else ("interrupted", "?")
    lines = log_path.read_text(errors="replace").splitlines()
    fallbacks = [line for line in lines if _FALLBACK_MESSAGE in line]
    print(f"{log_path.stem}: exit status {status} after {seconds} s")
    for line in fallbacks + lines[-1 if status == "0" else -_TAIL_LINE_COUNT :]:
        print(f"  | {line[:800]}")
    rows = [json.loads(line) for line in metrics_path.read_text().splitlines()] if metrics_path.exists() else []
    if rows:
        print(f"  {rows[-1]['step']:,} updates, {rows[-1]['simulations']:,} simulations in {rows[-1]['seconds']:.0f} s")
        for name in filter(lambda name: name.startswith("throughput/"), rows[-1]):
            print(f"  median {name}: {statistics.median(row[name] for row in rows):,.2f}")
    return status == "0" and not fallbacks


def summarize_utilization(path: Path) -> None:
    """Print the mean of nvidia-smi's samples between the first and the last at which the GPU was busy."""
    samples = [int(line) for line in path.read_text().splitlines() if line.isdigit()]
    if busy_indices := [index for index, sample in enumerate(samples) if sample]:
        print(f"GPU utilisation: {statistics.mean(samples[busy_indices[0] : busy_indices[-1] + 1]):.0f}%")


def main() -> int:
    log_directory = Path(sys.argv[1])
    print(f"GPU: {(log_directory / 'device.txt').read_text().strip() or 'none'}")
    successes = [summarize_job(path) for path in sorted(log_directory.glob("*.log"))]
    if (path := log_directory / "utilization.txt").exists():
        summarize_utilization(path)
    if (path := log_directory / "host.prof").exists():
        pstats.Stats(str(path)).strip_dirs().sort_stats("tottime").print_stats(20)
    return 0 if successes and all(successes) else 1


if __name__ == "__main__":
    sys.exit(main())
