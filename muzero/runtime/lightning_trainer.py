"""Lightning's Trainer, configured for ranks that exist already and a loop that handles its own signals."""

import logging
import os
import signal
import warnings
from contextlib import suppress

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from muzero.runtime.hooks import LightningHooks
from muzero.runtime.ranks import RankContext, all_gather
from muzero.training.training_loop import TrainingLoop


def run_lightning(loop: TrainingLoop, context: RankContext, hooks: LightningHooks = LightningHooks()) -> None:
    """Run `loop` on this rank until it stops."""
    # SIGTERMException is raised only for a signal that precedes `_SignalHandlerRestorer`, after the loop has saved.
    with warnings.catch_warnings(), suppress(SIGTERMException):
        warnings.filterwarnings("ignore", module="lightning")  # advice on data loaders and idle devices
        _build_trainer(loop, context, hooks).fit(loop.learner, loop)


class _SignalHandlerRestorer(lightning.Callback):
    """Reinstalls the run's SIGTERM handler in place of Lightning's, which exits without saving."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        signal.signal(signal.SIGTERM, self._handler)


class _ExternalClusterEnvironment(LightningEnvironment):
    """Declares that the ranks exist already, and presents each to Lightning as a node with one device."""

    creates_processes_externally = True

    def __init__(self, context: RankContext) -> None:
        super().__init__()
        self._rank = context.rank

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank


class _ManualDDPStrategy(DDPStrategy):
    """Lightning's collectives, without its communication in each batch."""

    def configure_ddp(self) -> None:
        """Skip torch's wrapper, which would all-reduce inside a CUDA graph. The learner does so between two graphs."""

    @property
    def world_size(self) -> int:
        """Above 1, Lightning polls rank 0 for SIGTERM before every batch, which makes the host wait for the GPU."""
        return 1

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        """Return whether all ranks decided yes, or any if not `all`. Lightning's version compares with `world_size`."""
        decisions = all_gather(decision)
        return min(decisions) if all else max(decisions)


def _build_trainer(loop: TrainingLoop, context: RankContext, hooks: LightningHooks) -> lightning.Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    if torch.distributed.is_initialized():  # otherwise Lightning oversubscribes the cores with threads in every rank
        os.environ["OMP_NUM_THREADS"] = str(context.layout.thread_count)
    return lightning.Trainer(
        accelerator=context.layout.accelerator,
        devices=[context.device.index] if context.device.type == "cuda" else 1,
        num_nodes=context.layout.world_size,
        strategy=_ManualDDPStrategy() if torch.distributed.is_initialized() else "auto",
        plugins=[_ExternalClusterEnvironment(context)],
        max_epochs=-1,
        callbacks=[_SignalHandlerRestorer(), loop, *hooks.callbacks],
        logger=list(hooks.loggers) or False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        barebones=not any(hooks),
    )
