"""The runs of a report, their snapshots, and the players that are rated: a snapshot with search settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muzero import config
from muzero.agents import BaseAgent
from muzero.build.agents import AgentOptions, build_search_agent, load_agent
from muzero.build.evaluation_protocol import get_valid_counters
from muzero.build.model_files import LoadedModel, load_model
from muzero.build.stored_runs import check_config_unedited
from muzero.config import Config
from muzero.errors import CorruptFileError, UserError
from muzero.formats import Json
from muzero.runtime.run_directory import RunDirectory
from muzero.search import SearchSettings
from muzero.storage import load_arrays, load_header, write_atomically
from muzero.study.cache import compute_digest
from muzero.tasks import get_task

_RATED_SNAPSHOT_COUNT = 5  # per run
_MAX_LOSS_POINTS = 100  # per loss curve


class ModelSnapshot(NamedTuple):
    """A model file of a run."""

    path: Path
    id: str  # a digest of the file's content
    counters: Json  # the training counters at the time of saving
    modules: tuple[str, ...]  # the user modules that the run's config names

    def load_model(self) -> LoadedModel:
        return load_model(self.path, self.modules)

    @classmethod
    def from_file(cls, path: Path, settings: Config) -> "ModelSnapshot":
        """Verify the model file at `path` and read its header. `settings` is the config of its run."""
        header = load_arrays(path)[1]  # a full read detects corruption now, while the run can still be excluded
        if "stamp" not in header:
            raise UserError(f"{path} is not a model: its header has no training counters.")
        content_id = compute_digest(load_header(path)["checksum"], header["stamp"])
        return cls(path, content_id, get_valid_counters(header, settings), tuple(settings.user_modules))


@dataclass(frozen=True)
class StudyRun:
    """A run in a report, with the snapshots that are rated, oldest first."""

    name: str
    run_directory: RunDirectory
    settings: Config
    snapshots: Sequence[ModelSnapshot]

    @classmethod
    def from_directory(
        cls, name: str, run_directory: RunDirectory, cache_directory: Path, notes: list[str]
    ) -> "StudyRun":
        """Read a run, and select evenly spaced snapshots that end with its latest weights.

        Args:
            name: The run's name in the report.
            run_directory: The run to read.
            cache_directory: Receives a copy of weights that are newer than every snapshot, because further training
                overwrites them.
            notes: Receives a message for each corrupt snapshot, which is skipped.
        """
        settings = config.load_stored_config(run_directory.config_path)
        steps = run_directory.list_snapshot_steps()
        model_path = run_directory.model_path
        if not model_path.exists():
            raise UserError(f"it has no {model_path.name}, which `muzero resume` writes or restores.")
        check_config_unedited(run_directory, settings)
        paths = [run_directory.get_snapshot_path(step) for step in steps]
        latest = ModelSnapshot.from_file(model_path, settings)
        if latest.counters["step"] > max(steps, default=-1):
            copy_path = cache_directory / f"{latest.id}.safetensors"
            if not copy_path.exists():
                with write_atomically(copy_path) as temporary_path:
                    temporary_path.write_bytes(model_path.read_bytes())
            paths.append(copy_path)
        ordinals = np.ceil(np.arange(1, _RATED_SNAPSHOT_COUNT + 1) * len(paths) / _RATED_SNAPSHOT_COUNT)
        selected_indices = np.unique(ordinals).astype(int) - 1
        final_snapshot = ModelSnapshot.from_file(paths[-1], settings)
        snapshots = []
        for index in selected_indices[:-1]:
            try:
                snapshots.append(ModelSnapshot.from_file(paths[index], settings))
            except CorruptFileError as error:
                notes.append(f"A snapshot of {name} is left out: {error}")
        return cls(name, run_directory, settings, [*snapshots, final_snapshot])

    @property
    def final_snapshot(self) -> ModelSnapshot:
        return self.snapshots[-1]

    @property
    def progress(self) -> float:
        """The fraction of the training budget that was spent at the final snapshot."""
        return self.settings.train.get_stored_progress(self.final_snapshot.counters)

    @property
    def comparison_key(self) -> tuple[object, ...]:
        """The task and the environment's rules. Only runs with equal keys are rated on one scale."""
        return self.settings.task, *get_task(self.settings).env_config.comparison_key

    def read_loss_curves(self) -> dict[str, list[tuple[float, float]]]:
        """Return (minutes, value) points for each loss term. Long curves are averaged over consecutive iterations."""
        points_by_loss = defaultdict(list)
        for row in self.run_directory.read_metrics(self.final_snapshot.counters["step"]):
            for name in row:
                if name.startswith("loss/") and name != "loss/total":
                    points_by_loss[name.removeprefix("loss/")].append((row["seconds"] / 60, row[name]))
        curves = {}
        for name, points in points_by_loss.items():
            chunks = np.array_split(np.array(points), min(len(points), _MAX_LOSS_POINTS))
            curves[name] = [tuple(chunk.mean(0).tolist()) for chunk in chunks]
        return curves


class RatedPlayer(NamedTuple):
    """A picklable description of an agent: a model file with search settings, or an anchor (a fixed opponent)."""

    id: str  # identifies the player in cached results
    source: str  # a model file, or the name of an anchor
    search: SearchSettings | None = None  # None for an anchor
    modules: tuple[str, ...] = ()  # the user modules that loading the model may import

    @classmethod
    def from_snapshot(
        cls, snapshot: ModelSnapshot, search: SearchSettings, simulations: int | None = None
    ) -> "RatedPlayer":
        """Describe `snapshot` playing with `search`. `simulations`, if given, overrides `search.simulations`."""
        search = replace(search, simulations=simulations or search.simulations)
        return cls(compute_digest(snapshot.id, asdict(search)), str(snapshot.path), search, snapshot.modules)

    @property
    def simulations(self) -> int:
        return self.search.simulations if self.search else 0

    def create_agent(self, max_batch_size: int | None = None) -> BaseAgent:
        """Load the agent. `max_batch_size` is the largest number of games that it plays concurrently."""
        if not self.search:
            return load_agent(self.source)
        model = load_model(Path(self.source), self.modules)
        agent = build_search_agent(model, AgentOptions(self.simulations, search=self.search))
        agent.max_batch_size = max_batch_size
        return agent


def get_common_search_settings(runs: Sequence[StudyRun], simulations: int) -> SearchSettings:
    """Return search settings with `simulations`, the values on which all `runs` agree, and defaults for the rest."""
    common_values = {}
    for field in fields(SearchSettings):
        values = {getattr(run.settings.search, field.name) for run in runs}
        if len(values) == 1:
            common_values[field.name] = values.pop()
    return replace(SearchSettings(**common_values), simulations=simulations)
