"""The public Python API. The package `muzero` re-exports all of these names."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike

from muzero import config, rng
from muzero.build import runs
from muzero.build.agents import AgentOptions
from muzero.envs.go import BLACK, WHITE
from muzero.envs.go.position import Position
from muzero.envs.go.rulesets import Ruleset
from muzero.envs.gym import Episode
from muzero.errors import EXIT_INTERRUPTED, MuZeroError, UserError, suggest_name
from muzero.models.user import RecurrentFunction, RootOutput, UserModel
from muzero.networks.custom import Shapes
from muzero.records import read_file
from muzero.replay import Batch
from muzero.runtime.hooks import LightningHooks
from muzero.search import Search, SearchResult, SearchRoots, SearchSettings
from muzero.secret_store import secret_scope
from muzero.storage import expand_user_path
from muzero.tasks.go.analyser import Analysis
from muzero.trained import Agent, Player, require_binary

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

__all__ = [
    "BLACK",
    "WHITE",
    "Agent",
    "Analysis",
    "Batch",
    "Episode",
    "MuZeroError",
    "Player",
    "Position",
    "Ruleset",
    "SearchResult",
    "Shapes",
    "load",
    "plan",
    "read_sgf",
    "train",
]


def load(
    name: str | os.PathLike[str],
    simulations: int | None = None,
    device: str | None = None,
    imports: Sequence[str] = (),
    secrets: Mapping[str, object] | None = None,
) -> Agent:
    """Load a trained agent.

    Args:
        name: A run directory, RUN@STEP for one of its snapshots, RUN@rules to search with the environment's rules, a
            model file, or the name of shipped weights such as "go9-muzero".
        simulations: The number of simulations in each search. By default, the run's `eval.simulations`.
        device: "cpu", "cuda" or "cuda:N". By default it is chosen from the available hardware.
        imports: The modules of yours that the run may import, for its environment or its custom networks. A stored file
            never causes any other import.
        secrets: By dotted config key, the constructor arguments that the run took from environment variables, such as
            {"env.kwargs.api_key": token}. Runs never store those.

    Raises:
        MuZeroError: If the agent cannot be found or read, or an argument is invalid.
    """
    gpu_count = torch.cuda.device_count()
    available_devices = ["cpu"]
    if gpu_count:
        available_devices += ["cuda", *(f"cuda:{index}" for index in range(gpu_count))]
    if device and str(device) not in available_devices:
        raise UserError(f"there is no device '{device}' here. Choose from: {', '.join(available_devices)}.")
    options = AgentOptions(simulations, device=torch.device(device) if device else None, imports=_list_modules(imports))
    return Agent(os.fspath(name), options, secrets)


def read_sgf(
    path: str | os.PathLike[str], moves: int | None = None, game: int = 1, komi: float | None = None
) -> Position:
    """Return a Go position from the main line of a game record.

    Args:
        path: The file that holds the record.
        moves: The number of moves to play. By default, all of them.
        game: The number of the game, from 1, in a file that holds several.
        komi: The komi to use. By default the record's, or 7.5 if that is unknown.

    Raises:
        MuZeroError: If the record cannot be read, or an argument is invalid.
    """
    if moves is not None and moves < 0:
        raise UserError(f"moves must be at least 0, not {moves}.")
    try:
        record = read_file(expand_user_path(os.fspath(path))).parse_record(game)
        if komi is not None:
            record = replace(record, komi=komi)
        elif record.komi_conflict:
            warnings.warn(f"{path}: {record.komi_conflict}, so komi 7.5 is assumed. Pass komi=.", stacklevel=2)
        return record.get_position(moves)
    except UserError as error:
        raise UserError(f"cannot read {path}: {error}") from error


def train(
    source: str | os.PathLike[str],
    overrides: Mapping[str, object] | None = None,
    resume: bool = False,
    imports: Sequence[str] = (),
    callbacks: Sequence["Callback"] = (),
    loggers: Sequence["Logger"] = (),
    secrets: Mapping[str, object] | None = None,
) -> Path:
    """Train an agent, as `muzero train` does, and return the run directory.

    Args:
        source: The name of a preset, or the path of a YAML config file.
        overrides: Values by dotted config key, such as {"train.steps": 20}.
        resume: Whether to continue the run in `run.dir`, as `--continue` does.
        imports: The modules of yours that a stored config may import, as in `load`.
        callbacks: Lightning callbacks. An epoch is one iteration of self-play and updates. They are not stored with the
            run, and with several ranks they must be picklable.
        loggers: Lightning loggers, which receive the metrics at the end of each iteration.
        secrets: As in `load`, for a `source` that is a run's config.

    Raises:
        MuZeroError: If the config is invalid, or the environment fails.
        KeyboardInterrupt: If the run was interrupted.
        SystemExit: If the run stopped with another nonzero status, as after preemption.
    """
    override_arguments = [
        f"{key}={value if isinstance(value, str | os.PathLike) else json.dumps(value, default=_to_json_value)}"
        for key, value in (overrides or {}).items()
    ]
    with secret_scope(secrets), ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        settings = config.load_config(os.fspath(source), override_arguments, _list_modules(imports), resume)
        hooks = LightningHooks(callbacks, loggers)
        run_directory, exit_status = runs.start_run(settings, Path(source).stem, override_arguments, resume, hooks)
    if exit_status == EXIT_INTERRUPTED:
        raise KeyboardInterrupt
    if exit_status:
        raise SystemExit(exit_status)
    return run_directory.path


def _list_modules(imports: Sequence[str]) -> Sequence[str]:
    """Accept a single module name as well as a sequence of them."""
    return [imports] if isinstance(imports, str) else imports


def _to_json_value(value: object) -> object:
    """Convert numpy and torch values to Python numbers or lists, and any other object to a string."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic | torch.Tensor) else str(value)


@torch.no_grad()
def plan[State](
    root: RootOutput[State],
    recurrent: RecurrentFunction[State],
    legal: ArrayLike | None = None,
    seed: int | None = None,
    **settings: float | str | None,
) -> SearchResult:
    """Run Monte Carlo tree search from a batch of roots, over a PyTorch model of your own.

    A state is a tensor, or tuples, lists and dicts of tensors, each with the batch first. Value belongs to the player
    to move, and reward to the player who has just moved. A logit of -inf excludes its action at any node.

    Args:
        root: The result of initial inference: (state, logits [batch, actions], value [batch]).
        recurrent: The recurrent inference function. It maps (state, int64 action [batch]) to (state, logits, value,
            reward [batch], discount [batch]). The discount is gamma if the same player moves again, -1 if the other
            does, and 0 on termination.
        legal: The legal actions at the roots, as booleans or 0 and 1 that broadcast to [batch, actions]. By default,
            all actions.
        seed: The seed of the exploration noise. With None, there is no noise.
        **settings: The config's `search` keys, such as `simulations=32` or `policy="puct"`. Three defaults differ from
            the config's and follow mctx: `min_scale=0`, `min_range=1e-8` and `value_bound=0`.

    Returns:
        Each root's selected action, policy target, value and per-action statistics, as numpy arrays.

    Raises:
        MuZeroError: If `legal` or a setting is invalid, or a root has no legal action.
    """
    root_logits = root[1]
    root_count, action_count = root_logits.shape
    if legal is None:
        legal = True
    elif isinstance(legal, torch.Tensor):
        legal = legal.numpy(force=True)
    require_binary("legal", legal)
    legal_mask = np.broadcast_to(np.asarray(legal, bool), (root_count, action_count))
    legal_mask = legal_mask & (root_logits != -torch.inf).numpy(force=True)
    has_legal_action = legal_mask.any(1)
    if not has_legal_action.all():
        raise UserError(f"every root needs a legal action, and root {has_legal_action.argmin()} has none.")
    setting_names = {setting.name for setting in fields(SearchSettings)}
    for name in settings:
        if name not in setting_names:
            raise UserError(f"search has no setting '{name}'. {suggest_name(name, setting_names)}")
    # A user's values may have any scale, so Q is normalised by the range that each tree has seen, as in mctx.
    defaults = SearchSettings(min_scale=0, min_range=1e-8, value_bound=0)
    search_settings = replace(defaults, **settings)  # type: ignore[arg-type]
    rng_keys = None if seed is None else rng.derive_keys(seed, np.arange(root_count))
    search = Search(search_settings, UserModel(root, recurrent), root_count, action_count)
    return search.run(SearchRoots(np.arange(root_count), legal_mask), rng_keys)
