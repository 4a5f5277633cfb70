"""The optimizers: Muon or Shampoo for the hidden layers, and AdamW for the other weights."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from muzero import torch_internals
from muzero.acceleration import AcceleratedFunction
from muzero.training.settings import TrainSettings

_MOMENTUM = 0.9
_PRECONDITIONER_INTERVAL = 20  # steps between two computations of Shampoo's inverse square root
_EIGENVALUE_EPSILON = 1e-5  # added to each eigenvalue, as a fraction of their sum
_COVARIANCE_DECAY = 0.95  # for each update of the covariance, which happens every second step
_ADAM_RMS = 0.2  # the typical RMS of Adam's updates. Muon's are scaled to it, so one learning rate serves both


def orthogonalise_matrices(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return `matrices`, [count, rows, columns], with singular values near 1, by Newton-Schulz iteration in `dtype`."""
    iterate = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)).to(dtype)
    for _ in range(5):
        gram = iterate @ iterate.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        iterate = factor @ iterate
    return iterate.float()


def _get_gradient(weight: Tensor) -> Tensor:
    assert weight.grad is not None
    return weight.grad


class Muon(torch.optim.Optimizer):
    """Updates `kernels`, a subset of `weights`, along their orthogonalised momentum, and the rest with AdamW.

    torch's own Muon takes only matrices, one at a time, and computes in bf16 even where that is emulated.
    On a GPU `apply_update` is a CUDA graph, so the state and the gradients must only ever change in place.
    """

    dtype = torch.float32  # of the Newton-Schulz iteration
    kernel_lr_scale = 1.0  # multiplies the learning rate of the kernels

    def __init__(self, weights: Iterable[Tensor], kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        weights = list(weights)
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        device = weights[0].device
        self.step_count = 0
        self._kernels_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for kernel in kernels:
            self._kernels_by_shape[kernel.shape].append(kernel)
            self.state[kernel] = {"momentum": torch.zeros_like(kernel)}
        self._adamw_weights = [weight for weight in weights if weight not in self.state]
        for weight in self._adamw_weights:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.state[weight] = {"step": torch.zeros((), device=device), **moments}
        self._adamw_state = [
            [self.state[weight][name] for weight in self._adamw_weights] for name in ("exp_avg", "exp_avg_sq", "step")
        ]
        self._momenta = self._group_state_by_shape("momentum")
        self._learning_rate = torch.zeros((), device=device)
        self._weight_decay = weight_decay
        state_tensors = [tensor for weight_state in self.state.values() for tensor in weight_state.values()]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        self._accelerated_apply_update = AcceleratedFunction(
            "the optimizer step",
            self.apply_update,
            device,
            read_tensors=gradients,
            written_tensors=[*weights, *state_tensors],
        )

    def _group_state_by_shape(self, name: str) -> dict[torch.Size, list[Tensor]]:
        """Return each kernel's state tensor `name`, grouped like `_kernels_by_shape`."""
        return {
            shape: [self.state[kernel][name] for kernel in kernels] for shape, kernels in self._kernels_by_shape.items()
        }

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        self._learning_rate.fill_(self.param_groups[0]["lr"])
        self._update_preconditioners()
        self._accelerated_apply_update()
        self.step_count += 1
        return loss

    def _update_preconditioners(self) -> None:
        """Do the work that depends on `step_count`, and so cannot be captured. Muon has none."""

    @torch.no_grad()
    def apply_update(self) -> None:
        """Apply weight decay and one update to every weight, in place."""
        learning_rate = self.kernel_lr_scale * self._learning_rate
        decay_factor = 1 - self._weight_decay * learning_rate
        for shape, kernels in self._kernels_by_shape.items():
            gradients = [_get_gradient(kernel) for kernel in kernels]
            momenta = self._momenta[shape]
            torch_internals.foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            nesterov_directions = [
                direction.flatten(1) for direction in torch_internals.foreach_lerp(gradients, momenta, _MOMENTUM)
            ]
            for kernel, update in zip(kernels, self._compute_kernel_updates(shape, nesterov_directions), strict=True):
                update_scale = -_ADAM_RMS * max(update.shape) ** 0.5
                kernel.mul_(decay_factor).addcmul_(update.reshape(shape), learning_rate, value=update_scale)
        if self._adamw_weights:
            self._apply_adamw(*self._adamw_state)

    def _apply_adamw(self, first_moments: list[Tensor], second_moments: list[Tensor], steps: list[Tensor]) -> None:
        torch_internals.foreach_add_(steps, 1)
        torch_internals.fused_adamw_(
            self._adamw_weights,
            [_get_gradient(weight) for weight in self._adamw_weights],
            first_moments,
            second_moments,
            [],
            steps,
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _compute_kernel_updates(self, shape: torch.Size, directions: list[Tensor]) -> Iterable[Tensor]:
        """Return a matrix with singular values of about 1 for each kernel of `shape`, from its flattened momentum."""
        return orthogonalise_matrices(torch.stack(directions), self.dtype).unbind()


class Shampoo(Muon):
    """One-sided Shampoo: whitens the momentum by the gradients' running covariance along each kernel's shorter side.

    The covariance changes slowly, so its inverse square root is recomputed only every `_PRECONDITIONER_INTERVAL`
    steps. On a CPU a step therefore costs far less than Muon's.
    """

    def __init__(self, weights: Iterable[Tensor], kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        kernels = list(kernels)
        super().__init__(weights, kernels, lr, weight_decay)
        for kernel in kernels:
            size = min(kernel.flatten(1).shape)
            self.state[kernel] |= {name: kernel.new_zeros(size, size) for name in ("covariance", "whitening")}
        self._kernels = kernels
        self._preconditioners = self._group_state_by_shape("whitening")

    @torch.no_grad()
    def _update_preconditioners(self) -> None:
        is_warmup = self.step_count < _PRECONDITIONER_INTERVAL
        if not is_warmup and self.step_count % 2:
            return
        for kernel in self._kernels:
            state = self.state[kernel]
            gradient = _get_gradient(kernel).flatten(1)
            if gradient.shape[0] > gradient.shape[1]:
                gradient = gradient.T
            state["covariance"].addmm_(gradient, gradient.T, beta=_COVARIANCE_DECAY)
            if is_warmup or self.step_count % _PRECONDITIONER_INTERVAL == 0:
                normalized = state["covariance"] / state["covariance"].trace()
                # `eigh` must not fail on NaN: the training loop reports a run that has diverged.
                eigenvalues, eigenvectors = torch.linalg.eigh(normalized.nan_to_num_(0, 0, 0))
                inverse_roots = (eigenvalues.clamp_min(0) + _EIGENVALUE_EPSILON).rsqrt()
                state["whitening"].copy_(eigenvectors * inverse_roots @ eigenvectors.T)

    def _compute_kernel_updates(self, shape: torch.Size, directions: list[Tensor]) -> Iterable[Tensor]:
        updates = []
        for direction, whitening in zip(directions, self._preconditioners[shape], strict=True):
            update = direction @ whitening if direction.shape[0] > direction.shape[1] else whitening @ direction
            updates.append(update.mul_(len(whitening) ** 0.5 / update.norm().clamp_min(1e-30)))
        return updates


def build_optimizer(settings: TrainSettings, network: nn.Module, precision: str) -> Muon:
    """Return the optimizer that `settings.optimizer` names. `precision` is that of training, "fp32" or "bf16"."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    kernels = [weight for weight in weights if weight.ndim == 4 and settings.optimizer != "adamw"]
    optimizer_class = Shampoo if settings.optimizer == "shampoo" else Muon
    optimizer = optimizer_class(weights, kernels, settings.learning_rate, settings.weight_decay)
    optimizer.dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return optimizer
