"""The `trainer`, `checkpoint`, `run` and `wandb` sections of the config."""

from dataclasses import dataclass, field

from muzero.settings import Settings, make_choice_field, make_range_field


@dataclass(frozen=True)
class TrainerSettings(Settings):
    accelerator: str = make_choice_field("auto", "cpu", "cuda")
    """The device type: `cuda`, `cpu`, or `auto` for [whichever should be faster](scaling.md#on-a-gpu)."""
    devices: int | None = make_range_field(None, 1)
    """Ranks on each node. By default there is one for each GPU or core."""
    num_nodes: int | None = make_range_field(None, 1)
    """The number of machines. By default, as many as [torchrun or SLURM](scaling.md) has started."""
    precision: str = make_choice_field("auto", "fp32", "bf16")
    """The training precision: `bf16` (mixed) or `fp32`. `auto` is `bf16` where that is faster: on GPUs that support it,
    from Zen 4 on, and with AMX."""
    split: bool = False
    """Treat the per-rank sizes as global: divide them between the ranks, rounding up, so that more ranks run the same
    experiment faster."""
    compile: bool | None = None
    """Pass the loss and self-play's floating-point networks through `torch.compile`; by default on a GPU. On a CPU it
    needs a C++ compiler."""
    frames: str = make_choice_field("auto", "device", "host")
    """Frame storage: keep a copy of the replay buffer's frames on the `device`, or only on the `host`. By default a GPU
    with enough memory has a copy."""


@dataclass(frozen=True)
class CheckpointSettings(Settings):
    seconds: float = make_range_field(300.0, 0)
    """The interval between checkpoints, in seconds."""


@dataclass(frozen=True)
class RunSettings(Settings):
    dir: str | None = None
    """The run directory. By default, a new one under `runs/`."""
    tensorboard: bool = False
    """Also log to `tensorboard/` in the run directory. It needs `pip install tensorboard`."""


@dataclass(frozen=True)
class WandbSettings(Settings):
    """A field that is None takes its value from W&B's own environment variable, or else from a default."""

    mode: str | None = make_choice_field(None, "offline", "online", "disabled")
    """`offline`, `online` or `disabled`. By default `WANDB_MODE`, or else offline."""
    project: str | None = None
    """The W&B project. By default `WANDB_PROJECT`, or else `muzero`."""
    entity: str | None = None
    """The W&B user or team. By default `WANDB_ENTITY`."""
    name: str | None = None
    """The run's name in W&B. By default `WANDB_NAME`, or else the run directory's name."""
    group: str | None = None
    """The run's group in W&B. By default `WANDB_RUN_GROUP`."""
    tags: list[str] = field(default_factory=list)
    """The run's tags in W&B."""
