"""Building one rank's components: self-play, the replay buffer, Reanalyse, the learner and the evaluator."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from muzero import config, hardware, rng
from muzero.build.agents import AgentOptions, build_search_agent, load_opponent
from muzero.build.model_files import load_model
from muzero.build.model_names import build_pretrained_model
from muzero.build.networks import build_network
from muzero.build.placement import get_env_worker_count, is_compiled
from muzero.build.resources import has_frames_on_device
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.errors import CorruptFileError, UserError
from muzero.formats import Json
from muzero.inference import FrozenNetwork, select_inference_precision
from muzero.networks import Network
from muzero.networks.custom import has_custom_inference_part
from muzero.replay import ReplayBuffer
from muzero.runtime.hooks import LightningHooks
from muzero.runtime.ranks import RankContext
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.segments import record_segment
from muzero.sources import Actor, OfflineDataSource, Reanalyser, SelfPlaySource
from muzero.storage import write_text
from muzero.tasks import get_task
from muzero.training.evaluation import SELF_ELO, PreviousSnapshot
from muzero.training.gate import NetworkGate
from muzero.training.loss import UnrolledLoss

if TYPE_CHECKING:  # Lightning takes seconds to import, and only the ranks need it
    from muzero.runtime.checkpointer import Checkpointer
    from muzero.training.learner import Learner
    from muzero.training.training_state import StageComponents


def resolve_learning_precision(settings: Config, device: torch.device) -> str:
    """Return `trainer.precision`, with `auto` resolved for `device`."""
    return hardware.select_training_precision(device, settings.trainer.precision)


def build_model_header(settings: Config, spec: EnvironmentSpec) -> Json:
    """Return the header fields that all model files of a run share: its config and its environment spec."""
    return {"config": config.to_stored_dict(settings, spec), "spec": spec.to_json()}


def build_loss(settings: Config) -> UnrolledLoss:
    """Build the training loss, with the terms that `settings` enable."""
    return UnrolledLoss(settings.train, settings.unroll_steps, settings.custom.loss_weight, settings.network.codes > 0)


def build_selfplay(
    settings: Config, network: Network, device: torch.device, rank: int = 0, cores: int = 1, stage: int = 0
) -> "StageComponents":
    """Build the self-play source, replay buffer and Reanalyse source of one curriculum stage on one rank.

    Args:
        settings: The config of one rank.
        network: The network that both sources act with a frozen copy of.
        device: The device of inference and of sampled batches.
        rank: The rank's index, which seeds its random streams.
        cores: The number of CPU cores that the rank may use.
        stage: The curriculum's stage, or 0 for the final one.
    """
    from muzero.training.training_state import StageComponents

    task = get_task(settings)
    selfplay = task.curriculum.get_selfplay_settings(stage)
    precision = select_inference_precision(network, device, selfplay.precision, is_long_running=True)
    frozen_network = FrozenNetwork(network, device, precision)
    env = task.create_env(selfplay.games, stage, get_env_worker_count(settings, device, cores))
    selfplay_agent = task.build_agent(frozen_network, settings.search, True, selfplay.groups)
    reanalyse_agent = task.build_agent(frozen_network, settings.search, True, selfplay.groups)
    is_compilable = frozen_network.precision in ("fp32", "bf16") and not has_custom_inference_part(network)
    selfplay_agent.compiled = reanalyse_agent.compiled = is_compilable and is_compiled(settings, device)
    actor = Actor(selfplay, env, selfplay_agent, rng.derive_keys(settings.seed, rng.SELFPLAY, rank, stage))

    # One search compiles the kernels, which must not count as training time.
    env_indices = np.arange(len(env))
    selfplay_agent.act(env, env_indices, rng.derive_keys(0, env_indices))

    replay_buffer = ReplayBuffer(settings.replay, env.spec)
    replay_buffer.set_device(device, has_frames_on_device(settings, task.spec, device))
    reanalyse_key = rng.derive_keys(settings.seed, rng.REANALYSE, rank)
    selfplay_fraction = 1 - settings.data.share if settings.data.name else 1.0
    return StageComponents(
        SelfPlaySource(actor, selfplay_fraction),
        replay_buffer,
        Reanalyser(settings.reanalyse, reanalyse_agent, reanalyse_key),
    )


def build_learner(settings: Config, network: Network, device: torch.device, rank: int = 0) -> "Learner[Network]":
    """Build the learner that updates `network` on `device`. The index `rank` seeds its random stream."""
    from muzero.training.learner import Learner

    seed = int(rng.derive_keys(settings.seed, rng.LEARNING, rank)[0])
    precision = resolve_learning_precision(settings, device)
    return Learner(settings.train, network, build_loss(settings), precision, seed, True, is_compiled(settings, device))


def build_training_state(
    run_settings: Config, run_directory: RunDirectory, context: RankContext, pretrained_name: str | None
) -> "Checkpointer":
    """Build one rank's initial `TrainingState`, and return the `Checkpointer` that holds, saves and loads it.

    Args:
        run_settings: The config of the whole run, not that of one rank.
        run_directory: Where checkpoints and snapshots are stored.
        context: This rank.
        pretrained_name: The agent whose weights initialise the network, or None for random weights.
    """
    from muzero.runtime.checkpointer import Checkpointer
    from muzero.training.training_state import TrainingState

    settings = run_settings.get_rank_config(context.world_size)
    device = context.device
    task = get_task(settings)
    loss = build_loss(settings)
    if pretrained_name:
        network = build_pretrained_model(settings, task.spec, pretrained_name).network
    else:
        network = build_network(settings, task.spec)
    network.to(device)
    build_stage = partial(build_selfplay, settings, network, device, context.rank, context.layout.thread_count)
    first_stage = task.curriculum.get_stage(0)
    first_components = build_stage(first_stage)
    learner = build_learner(settings, network, device, context.rank)
    gate = None
    if settings.selfplay.gate is not None:
        learner.gate = gate = NetworkGate(
            settings.selfplay,
            network,
            lambda: task.build_agent(FrozenNetwork(network, device, settings.selfplay.precision), settings.search),
            settings.seed,
        )
    training_state = TrainingState(
        communicator=context,
        seed=settings.seed,
        learner=learner,
        loss=loss,
        gate=gate,
        curriculum=task.curriculum,
        build_stage=build_stage,
        stage=first_stage,
        active_stages={first_stage: first_components},
        eval_settings=settings.eval,
        evaluator=task.build_evaluator(
            partial(load_opponent, settings, device),
            lambda: _load_previous_snapshot(settings, run_directory, learner.step, device),
        ),
        eval_agent=task.build_agent(first_components.selfplay.actor.agent.network, settings.search),
        render_image=task.render_predictions,
        offline_source=_build_offline_source(settings, context),
    )
    return Checkpointer(training_state, run_directory, build_model_header(run_settings, task.spec))


def _build_offline_source(settings: Config, context: RankContext) -> OfflineDataSource | None:
    dataset = get_task(settings).open_archive()
    if dataset is None:
        return None
    rng_key = rng.derive_keys(settings.seed, rng.RECORDS, context.rank, context.world_size)
    return OfflineDataSource(dataset, settings.data.share, context.rank, context.world_size, rng_key)


def _load_previous_snapshot(
    settings: Config, run_directory: RunDirectory, step: int, device: torch.device
) -> PreviousSnapshot | None:
    """Return the latest intact snapshot before `step` that has a self-play Elo rating, or None."""
    for row in reversed(run_directory.read_metrics(step - 1)):
        if SELF_ELO in row:
            with suppress(CorruptFileError):
                model = load_model(run_directory.get_snapshot_path(row["step"]), settings.user_modules)
                precision = settings.selfplay.precision
                options = AgentOptions(settings.search.simulations, precision=precision, device=device)
                return PreviousSnapshot(build_search_agent(model, options), row[SELF_ELO])
    return None


def train_rank(
    settings: Config, run_directory: RunDirectory, overrides: Sequence[str], hooks: LightningHooks, context: RankContext
) -> None:
    """Train on the rank `context`, from the latest intact checkpoint if there is one. Every rank calls this.

    `settings` are those of the whole run. `overrides` are only recorded: `settings` already includes them.
    """
    from muzero.runtime.fit import train_segment

    if not run_directory.config_path.exists():
        raise UserError(f"rank {context.rank} cannot see {run_directory.path}. All nodes must share the run directory.")
    checkpoint = run_directory.checkpoints.find_resumable(context)
    if not checkpoint:
        run_directory.require_untrained()
    checkpointer = build_training_state(settings, run_directory, context, None if checkpoint else settings.train.init)
    with closing(checkpointer.training_state.actor.env):
        if checkpoint:
            checkpointer.load_checkpoint(checkpoint)
        # This is a barrier, so no rank can refuse the run once the config has been rewritten.
        record_segment(run_directory, checkpoint, overrides, context)
        if context.rank == 0:
            write_text(run_directory.config_path, config.to_yaml(checkpointer.header["config"]))
        train_segment(checkpointer, settings.checkpoint, settings.wandb, hooks, context)
