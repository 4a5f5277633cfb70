"""The learner: a LightningModule that updates the weights and their exponential moving average (EMA).

An update has three phases on the device: the gradient, the optimizer step and the EMA update. On a GPU each is a
CUDA graph, and the ranks all-reduce the gradient after the first.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import cast

import lightning
import torch
import torch.distributed as dist
from torch import Tensor, nn

from muzero import hardware, torch_internals
from muzero.acceleration import AcceleratedFunction, StaticInputRunner, maybe_compile
from muzero.formats import Arrays, get_stored_weight_name
from muzero.networks.custom import CustomModuleAdapter
from muzero.networks.network import ChanceModel
from muzero.networks.weights import export_weights, import_weights
from muzero.replay import Batch, HostBatch
from muzero.storage import add_key_prefix, select_by_key_prefix
from muzero.training.loss import LossOutput
from muzero.training.optimizer import build_optimizer
from muzero.training.settings import TrainSettings


class Learner[Net: nn.Module](lightning.LightningModule):
    """Holds the network, its EMA and the optimizer, and updates them from one batch at a time.

    Args:
        settings: The optimizer, the learning rate schedule and the budget.
        network: The network to train, already on its device.
        loss: Computes the loss of `network` on a batch.
        precision: "fp32", or "bf16" for mixed precision.
        seed: Seeds torch's generators before each update, if the network samples from them.
        is_capturable: Whether `loss` follows the rules in `muzero.acceleration.cuda_graphs`.
        use_compile: Whether to pass such a loss through `torch.compile`.
    """

    def __init__(
        self,
        settings: TrainSettings,
        network: Net,
        loss: Callable[[Net, Batch[Tensor]], LossOutput],
        precision: str,
        seed: int = 0,
        is_capturable: bool = False,
        use_compile: bool = False,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._has_custom_modules = any(isinstance(module, CustomModuleAdapter) for module in network.children())
        has_chance_model = any(isinstance(module, ChanceModel) for module in network.children())
        self._uses_torch_rng = self._has_custom_modules or has_chance_model
        if self._has_custom_modules:  # a user's modules need not follow the rules for capture and compilation
            is_capturable = use_compile = False
        self.settings = settings
        self.network = network
        self.precision = precision
        self.seed = seed
        self.loss = maybe_compile(loss, use_compile)
        # The EMA of the weights is the target network. Self-play, Reanalyse, evaluation and saved models all use it.
        self.ema_network = copy.deepcopy(network).requires_grad_(False)
        self.step = 0  # the number of updates so far
        self.seconds = 0.0  # the training time at the end of the last iteration, which is equal on all ranks
        self._update_log: list[dict[str, Tensor]] = []  # the result of `compute_gradients` for each update

        self._weights: list[Tensor] = []
        self._ema_weights: list[Tensor] = []
        for weight, ema_weight in zip(network.parameters(), self.ema_network.parameters(), strict=True):
            if weight.requires_grad:
                self._weights.append(weight)
                self._ema_weights.append(ema_weight)
        self._weight_device = self._weights[0].device
        # Every weight's gradient is a view of one flat tensor, so that a single all-reduce exchanges them all.
        sizes = [weight.numel() for weight in self._weights]
        self._flat_gradient = self._weights[0].new_zeros(sum(sizes))
        self._gradient_views: list[Tensor] = []
        for trained_weight, gradient in zip(self._weights, self._flat_gradient.split(sizes), strict=True):
            trained_weight.grad = gradient.as_strided(trained_weight.shape, trained_weight.stride())
            self._gradient_views.append(trained_weight.grad)
        self.optimizer = build_optimizer(settings, network, precision)
        self._ema_update_rate = self._flat_gradient.new_zeros(())  # 1 - decay, for the next EMA update
        self._gradient_runner = StaticInputRunner[dict[str, Tensor]](
            "the loss and its gradient",
            self._weight_device,
            capture=is_capturable,
            compiled=use_compile,
            read_tensors=self._weights,
            written_tensors=[self._flat_gradient],
        )
        self._accelerated_update_ema = AcceleratedFunction(
            "the weights' EMA", self.update_ema, self._weight_device, written_tensors=self._ema_weights
        )

    @property
    def progress(self) -> float:
        """The fraction of the training budget that is spent."""
        return self.settings.get_progress(self.step, self.seconds)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_fit_start(self) -> None:
        """Broadcast rank 0's initial weights, since a user's module may initialise differently on each rank."""
        if self._has_custom_modules and dist.is_initialized() and not self.step:
            for tensor in self.state_dict().values():
                dist.broadcast(tensor, 0)

    def training_step(self, host_batch: HostBatch) -> Tensor:
        """Run one update, which is the paper's `update_weights`, and return this rank's loss."""
        loss = self.compute_local_gradients(host_batch)
        if dist.is_initialized():  # not `strategy.reduce`, which adds a barrier to every exchange
            dist.all_reduce(self._flat_gradient)
            self._flat_gradient /= dist.get_world_size()
        cast(torch.optim.Optimizer, self.optimizers()).step()
        return loss

    def compute_local_gradients(self, host_batch: HostBatch) -> Tensor:
        """Set the learning rate, overwrite the gradient with that of this rank's batch, and return the loss."""
        self.optimizer.param_groups[0]["lr"] = self.settings.get_learning_rate(self.step, self.seconds)
        self.optimizer.step_count = self.step
        if self._uses_torch_rng:  # so that a resumed run samples the same chance codes and dropout masks
            hardware.seed_generators(hash((self.seed, self.step)) % 2**63, self._weight_device)
        log_entry = self._gradient_runner(
            lambda *tensors: self.compute_gradients(host_batch.assemble(*tensors)),
            host_batch.arrays,
            host_batch.version,
        )
        self._update_log.append({name: tensor.clone() for name, tensor in log_entry.items()})
        return self._update_log[-1]["total"]

    def compute_gradients(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        """Write the gradient of the loss on `batch` to each weight's `grad`, and return the update's log entry.

        The entry has the `total` loss, each term, and each sample's index (`numbers`) and value error (`errors`).
        """
        with torch.autocast(self._weight_device.type, torch.bfloat16) if self.precision == "bf16" else nullcontext():
            loss, terms, value_errors = self.loss(self.network, batch)
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        torch_internals.foreach_copy_(self._gradient_views, gradients)
        log_entry = {"total": loss, **terms, "numbers": batch.number, "errors": value_errors}
        return {name: tensor.detach() for name, tensor in log_entry.items()}

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Keep the gradient tensors, which Lightning would release when it starts. Each update overwrites them."""

    def transfer_batch_to_device(self, batch: HostBatch, device: torch.device, dataloader_idx: int) -> HostBatch:
        """Leave the batch on the host: `compute_local_gradients` transfers it."""
        return batch

    @torch.no_grad()
    def on_train_batch_end(self, outputs: object, batch: object, batch_idx: int) -> None:
        """Advance the step and update the EMA."""
        self.step += 1
        # The decay warms up, so that the random initialisation leaves the EMA quickly.
        decay = min(self.settings.average_decay, self.step / (self.step + 9))
        self._ema_update_rate.fill_(1 - decay)
        self._accelerated_update_ema()
        if self._has_custom_modules:
            for name, buffer in self.network.named_buffers():
                self.ema_network.get_buffer(name).copy_(buffer)

    @torch.no_grad()
    def update_ema(self) -> None:
        """Move the weights of `ema_network` towards those of `network` (a Polyak update)."""
        torch_internals.foreach_lerp_(self._ema_weights, self._weights, [self._ema_update_rate] * len(self._weights))

    def clear_graph_cache(self) -> None:
        """Release the captured updates, each of which references the replay buffer that it read."""
        self._gradient_runner.clear_cache()

    def pop_update_log(self) -> Arrays:
        """Return and clear the log entries, stacked with one row for each update. Only this waits for the GPU."""
        entries, self._update_log = self._update_log, []
        if not entries:
            return {}
        return {name: torch.stack([entry[name] for entry in entries]).cpu().numpy() for name in entries[0]}

    def has_finite_weights(self) -> bool:
        return bool(torch.cat([weight.detach().flatten() for weight in self.parameters()]).isfinite().all())

    def _get_optimizer_tensors(self) -> dict[str, Tensor]:
        """Return the optimizer's state tensors, by stored name."""
        return {
            f"{get_stored_weight_name(self.network, weight_name)}/{state_name}": tensor
            for weight_name, weight in self.network.named_parameters()
            for state_name, tensor in self.optimizer.state.get(weight, {}).items()
        }

    def export_state(self) -> Arrays:
        """Return the weights of every submodule and the optimizer's state, as arrays under their stored names."""
        optimizer_state = {name: tensor.cpu().numpy() for name, tensor in self._get_optimizer_tensors().items()}
        return add_key_prefix("weights", export_weights(self)) | add_key_prefix("optimizer", optimizer_state)

    def restore_state(self, state: Arrays) -> None:
        """Copy the result of `export_state` into the existing tensors."""
        import_weights(self, select_by_key_prefix("weights", state))
        optimizer_state = select_by_key_prefix("optimizer", state)
        for name, tensor in self._get_optimizer_tensors().items():
            if name in optimizer_state:
                tensor.copy_(torch.tensor(optimizer_state[name]))
