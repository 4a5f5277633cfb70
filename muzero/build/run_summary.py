"""The description of a run that is logged before it trains."""

from muzero import hardware
from muzero.build.components import resolve_learning_precision
from muzero.build.networks import build_network
from muzero.build.placement import get_env_worker_count, is_compiled
from muzero.build.resources import get_frame_bytes, has_frames_on_device
from muzero.build.run_checks import RunCheckResult
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.inference import select_inference_precision
from muzero.messages import log_rank_zero
from muzero.networks import Network
from muzero.networks.encoders import ObservationEncoder
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.tasks import get_task


def log_run_summary(
    settings: Config, run_directory: RunDirectory, layout: RankLayout, check_result: RunCheckResult
) -> None:
    """Log the task, its spaces and encoders, the hardware, and the choices that affect the run's speed."""
    spec = check_result.spec
    network = build_network(settings, spec)
    log_rank_zero(
        f"Training {settings.algorithm} on {check_result.task_description} in {run_directory.path}\n"
        f"{_describe_spaces(settings, spec, network)}\n"
        f"{_describe_hardware(settings, layout, network)} Ctrl-C saves and stops."
    )
    if action_ranges := spec.action.describe_ranges():
        log_rank_zero(f"Action ranges: {action_ranges}.")
    if check_result.dataset_summary:
        log_rank_zero(check_result.dataset_summary)
    _log_performance_notes(settings.get_rank_config(layout.world_size), spec, layout)


def _describe_spaces(settings: Config, spec: EnvironmentSpec, network: Network) -> str:
    encoders = [module for module in network.modules() if isinstance(module, ObservationEncoder)]
    architectures = [encoder.describe_architecture() for encoder in encoders]
    architectures = architectures or [settings.custom.representation or "convolutions"]
    inputs = "; ".join(
        f"{input_spec.name} {list(input_spec.shape)} {input_spec.kind} by {architecture}"
        for input_spec, architecture in zip(spec.inputs, architectures, strict=True)
    )
    mask = f"a mask from {spec.mask}" if spec.mask else "no mask"
    actions = f"{spec.action_space.action_count:,} actions"
    if spec.action_space.is_factored:
        actions += f" in {spec.action_space.factor_count} factor(s)"
    return f"Found {spec.players} player(s), {actions} and {mask}. Encoding {inputs}."


def _describe_hardware(settings: Config, layout: RankLayout, network: Network) -> str:
    device = layout.get_device(0)
    inference_precision = select_inference_precision(network, device, settings.selfplay.precision, is_long_running=True)
    nodes = f" on {layout.node_count} nodes" if layout.node_count > 1 else ""
    return (
        f"Using {layout.world_size} {layout.accelerator.upper()} rank(s){nodes} "
        f"with {layout.thread_count} thread(s) each ({hardware.get_device_name(device)}); "
        f"self-play in {inference_precision}, learning in {resolve_learning_precision(settings, device)}."
    )


def _log_performance_notes(rank_settings: Config, spec: EnvironmentSpec, layout: RankLayout) -> None:
    device = layout.get_device(0)
    if worker_count := get_env_worker_count(rank_settings, device, layout.thread_count):
        worker_type = "threads" if get_task(rank_settings).has_thread_workers else "processes"
        log_rank_zero(f"{worker_count} {worker_type} step each rank's games.")
    if device.type == "cuda" and not has_frames_on_device(rank_settings, spec, device):
        gigabytes = get_frame_bytes(rank_settings, spec) / 1e9
        log_rank_zero(
            f"Replay's {gigabytes:,.1f} GB of frames stay on the host, so every batch is sent to the GPU, "
            "which is slower."
        )
    if is_compiled(rank_settings, device):
        log_rank_zero(
            "The first moves and updates take longer while they are compiled. trainer.compile=false skips that."
        )
