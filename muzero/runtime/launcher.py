"""Launching a run's ranks on this machine."""

import multiprocessing
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from ctypes import c_int
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch
import torch.distributed as dist

from muzero.errors import MuZeroError
from muzero.process_setup import tune_garbage_collector
from muzero.runtime.child_processes import (
    describe_exit_code,
    exit_with_parent,
    exit_without_teardown,
    start_with_signals_ignored,
)
from muzero.runtime.ranks import (
    COLLECTIVE_TIMEOUT,
    HEARTBEAT_TIMEOUT,
    RankContext,
    RankLayout,
    get_backend,
    wrap_rank_error,
)
from muzero.runtime.settings import TrainerSettings
from muzero.runtime.signals import handle_stop_signals


class Launcher:
    """Starts the ranks as child processes. A single rank runs in the calling process.

    Lightning's own launcher would run the whole command line again in each process. Here the calling process is not
    one of several ranks, so it prepares the run once, and kills every rank as soon as one fails.
    """

    can_choose_world_size = True  # False where an external launcher has already started the ranks

    def run_once[T](self, prepare: Callable[[], T]) -> T:
        """Call `prepare` in one process of the run, and return its result in all."""
        return prepare()

    def resolve_layout(self, settings: TrainerSettings, max_world_size: int | None = None) -> RankLayout:
        """Return the layout to launch. `max_world_size` applies unless `settings.devices` is set."""
        return RankLayout.from_settings(settings, max_world_size)

    def launch_ranks(self, worker: Callable[[RankContext], None], layout: RankLayout) -> int:
        """Run `worker` on every rank, and return the number of the signal that stopped them, or 0."""
        stop_request = multiprocessing.RawValue("b", 0)
        contexts = [
            RankContext(rank, layout, layout.get_device(rank), stop_request) for rank in range(layout.world_size)
        ]
        with handle_stop_signals(stop_request):
            if len(contexts) == 1:
                contexts[0].run_worker(worker)
            else:
                with tempfile.TemporaryDirectory(prefix="muzero-") as rendezvous_directory:
                    _spawn_ranks(worker, contexts, Path(rendezvous_directory))
        return stop_request.value


def _spawn_ranks(
    worker: Callable[[RankContext], None], contexts: list[RankContext], rendezvous_directory: Path
) -> None:
    """Run `worker` in one process for each context. Raise `MuZeroError` once any fails or stops sending heartbeats."""
    spawn_context = multiprocessing.get_context("spawn")
    error_pipes = [spawn_context.Pipe(duplex=False) for _ in contexts]
    error_readers = [reader for reader, _ in error_pipes]
    heartbeat_ages = [spawn_context.RawValue(c_int, -1) for _ in contexts]  # in seconds, or -1 before the first
    processes = [
        spawn_context.Process(
            target=_run_child_rank, args=(worker, context, rendezvous_directory, error_writer, heartbeat_age)
        )
        for context, (_, error_writer), heartbeat_age in zip(contexts, error_pipes, heartbeat_ages, strict=True)
    ]
    start_with_signals_ignored(*processes)
    try:
        running = list(processes)
        while running:
            ready = wait([*error_readers, *(process.sentinel for process in running)], timeout=1)
            # Timeouts of `wait` are counted, not timed, so that suspending all ranks with Ctrl-Z is harmless.
            for rank, heartbeat_age in enumerate(heartbeat_ages):
                if not ready and heartbeat_age.value >= 0 and processes[rank] in running:
                    heartbeat_age.value += 1
                    if heartbeat_age.value > HEARTBEAT_TIMEOUT.seconds:
                        raise MuZeroError(f"rank {rank} has been frozen for {HEARTBEAT_TIMEOUT.seconds} seconds.")
            errors = [reader.recv() for reader in error_readers if reader in ready]
            # A rank may report a lost connection before the exit of the process that caused it is visible.
            exited_sentinels = wait([process.sentinel for process in running], timeout=0.5 if errors else 0)
            for process in [process for process in running if process.sentinel in exited_sentinels]:
                process.join()
                running.remove(process)
                if process.exitcode:
                    raise MuZeroError(f"rank {processes.index(process)} {describe_exit_code(process.exitcode)}.")
            if errors:
                raise errors[0]
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def _run_child_rank(
    worker: Callable[[RankContext], None],
    context: RankContext,
    rendezvous_directory: Path,
    error_writer: Connection,
    heartbeat_age: c_int,
) -> None:
    def send_heartbeats() -> None:
        while True:
            heartbeat_age.value = 0
            time.sleep(0.5)

    exit_with_parent()
    tune_garbage_collector()
    threading.Thread(target=send_heartbeats, daemon=True).start()
    # The ranks rendezvous through a file and communicate over loopback, so no port is open to the network.
    for _, interface_name in socket.if_nameindex():
        if interface_name in ("lo", "lo0"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface_name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface_name)
    try:
        with handle_stop_signals(context.stop_request, quiet=True):
            has_gpu_for_each_rank = context.world_size <= torch.cuda.device_count()
            dist.init_process_group(
                get_backend(context.layout.accelerator if has_gpu_for_each_rank else "cpu"),
                store=dist.FileStore(str(rendezvous_directory / "rendezvous"), context.world_size),
                rank=context.rank,
                world_size=context.world_size,
                timeout=COLLECTIVE_TIMEOUT,
            )
            context.run_worker(worker)
    except Exception as error:
        # Wait to be killed with the other ranks, which would otherwise report a lost connection.
        error_writer.send(wrap_rank_error(error, context.rank))
        threading.Event().wait()
    dist.destroy_process_group()
    exit_without_teardown()
