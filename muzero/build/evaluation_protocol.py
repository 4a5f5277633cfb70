"""Which of a run's evaluations have comparable scores, given that a resume can change how it evaluates."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from muzero import config
from muzero.config import Config
from muzero.errors import CorruptFileError, UserError
from muzero.formats import Json
from muzero.messages import log_rank_zero
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import load_header
from muzero.tasks import get_task
from muzero.training.evaluation import OPPONENT_CHECKSUM, SELF_ELO, get_evaluation_score


def get_protocol(settings: Config) -> Json:
    """Return the keys that a resume may change and that change the meaning of an evaluation's score.

    `eval.simulations` is not among them: evaluations during training use `search.simulations`, which is fixed.
    """
    protocol = {"eval.games": settings.eval.games, "selfplay.precision": settings.selfplay.precision}
    if get_task(settings).player_count == 2:
        protocol["eval.opponent"] = settings.eval.opponent
    return protocol


def get_valid_counters(header: Json, settings: Config) -> Json:
    """Return the training counters in a model's or checkpoint's `header` that are valid under `settings`.

    The score that met `train.stop_at` is dropped if it was measured under another protocol.
    """
    counters = dict(header["stamp"])
    if "reached" in counters and get_protocol(config.from_dict(header["config"])) != get_protocol(settings):
        del counters["reached"]
    return counters


def find_best_step(run_directory: RunDirectory) -> int:
    """Return the step of the snapshot with the best score under the protocol of the run's latest evaluation.

    An opponent is soon beaten every time, so ties are broken by self-play Elo, and then by the later step.
    """
    snapshot_steps = set(run_directory.list_snapshot_steps())
    rows = [row for row in run_directory.read_metrics() if row["step"] in snapshot_steps]
    rows = [row for row in rows if get_evaluation_score(row) is not None]
    latest = next(_read_protocols(run_directory, reversed(rows)), None)
    if latest is None:
        raise UserError(f"{run_directory.path} has no snapshot that was evaluated. That needs eval.games above 0.")
    ranked_rows = sorted(
        rows, key=lambda row: (get_evaluation_score(row), row.get(SELF_ELO, 0), row["step"]), reverse=True
    )
    latest_step, expected = latest
    differing_keys: set[str] = set()
    for step, protocol in _read_protocols(run_directory, ranked_rows):
        # Runs of earlier releases have no checksum of the opponent, so only keys that both have are compared.
        differences = {key for key in protocol.keys() & expected.keys() if protocol[key] != expected[key]}
        if not differences:
            if differing_keys:
                log_rank_zero(
                    f"{run_directory.path}@best is step {step}. Higher scores are ignored, since they were "
                    f"measured with another {' or '.join(sorted(differing_keys))} than the latest evaluation."
                )
            return step
        differing_keys |= differences
    return latest_step


def _read_protocols(run_directory: RunDirectory, rows: Iterable[Json]) -> Iterator[tuple[int, Json]]:
    """Yield the step and protocol of each row of metrics whose snapshot is readable.

    A snapshot is written just before its evaluation, so it holds the config under which that ran.
    """
    for row in rows:
        with suppress(CorruptFileError, KeyError):
            header = load_header(run_directory.get_snapshot_path(row["step"]))
            protocol = get_protocol(config.from_dict(header["config"]))
            if OPPONENT_CHECKSUM in row:
                protocol[OPPONENT_CHECKSUM] = row[OPPONENT_CHECKSUM]
            yield row["step"], protocol
