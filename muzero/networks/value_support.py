"""Representations of a scalar value or reward as a head's outputs, and the losses that train them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

_EPSILON = 0.001
_MIN_UNIT = 1e-30
# These are tensors, since converting a Python number takes longer than the arithmetic on a small batch.
_HALF, _QUARTER, _TWO = (torch.tensor(x, device="cpu") for x in (0.5 + _EPSILON, (0.5 + _EPSILON) ** 2, 2.0))


class ValueSupport(nn.Module):
    """The base of mappings between a head's raw `output` and a scalar value or reward."""

    def decode_value(self, output: Tensor) -> Tensor:
        """Return the scalar that `output` represents, for each sample."""
        raise NotImplementedError

    def compute_loss(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the loss of `output` against the scalar `target`, for each sample."""
        raise NotImplementedError

    def compute_error(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the distance of `output` from the scalar `target`, for each sample, independent of the unit."""
        raise NotImplementedError

    def get_unit_size(self) -> float:
        """Return the magnitude of a typical reward, or 0 until one has been observed."""
        return 1.0

    def normalize_value(self, value: Tensor) -> Tensor:
        """Return `value` divided by the unit."""
        return value

    def is_compatible_with(self, other: "ValueSupport") -> bool:
        """Return whether a head that was trained with `other` has the same meaning here, given the same unit."""
        return type(other) is type(self)


def compute_tanh_loss(output: Tensor, target: Tensor) -> Tensor:
    """Return the elementwise cross-entropy of the expected result tanh(`output`) against `target`, from -1 to 1.

    Unlike that of the squared error, its gradient does not saturate.
    """
    return binary_cross_entropy_with_logits(2 * output, (target + 1) / 2, reduction="none")


class TanhValue(ValueSupport):
    """One output for each sample, whose tanh is a game result from -1 to 1."""

    def decode_value(self, output: Tensor) -> Tensor:
        return output.tanh()

    def compute_loss(self, output: Tensor, target: Tensor) -> Tensor:
        return compute_tanh_loss(output, target)

    def compute_error(self, output: Tensor, target: Tensor) -> Tensor:
        return (output.tanh() - target).abs()


def transform_value(x: Tensor) -> Tensor:
    """Apply MuZero's value transform, h(x) = sign(x) (sqrt(|x| + 1) - 1) + 0.001 x."""
    return x / ((x.abs() + 1).sqrt() + 1) + _EPSILON * x


def inverse_transform_value(y: Tensor) -> Tensor:
    """Invert `transform_value` without a subtraction, since the paper's formula loses small values to cancellation."""
    root = y / torch.add(_QUARTER, y.abs(), alpha=_EPSILON).sqrt_().add(_HALF)  # sqrt(|x| + 1) - 1, with x's sign
    return root.abs().add_(_TWO).mul_(root)


class CategoricalSupport(ValueSupport):
    """A categorical distribution over bins of `transform_value(value / unit)`, as in MuZero.

    Args:
        bin_count: The number of bins, and so of a head's logits.
        support: The bin centers range from -`support` to `support`.
        linear_range: If set, the bins are evenly spaced up to about this magnitude, and geometrically beyond it, since
            a value is only as precise as its bins are narrow. Otherwise all are evenly spaced.
        max_abs_return: The bound of the returns, if it is known, which is then the unit. Otherwise training sets that.
    """

    bin_centers: Tensor
    hl_gauss_sigma = 0.0  # the standard deviation of an HL-Gauss target, in bins; 0 for two-hot targets

    def __init__(
        self, bin_count: int, support: float, linear_range: float | None = None, max_abs_return: float | None = None
    ) -> None:
        super().__init__()
        self.bin_count = bin_count
        self.is_bounded = max_abs_return is not None
        self.max_value = inverse_transform_value(torch.tensor(support, device="cpu")).item()  # in units
        self.unit = nn.Parameter(torch.tensor(max_abs_return or 0.0), requires_grad=False)
        positions = torch.linspace(-1, 1, bin_count)
        if linear_range:
            bin_centers = linear_range * (positions * math.asinh(support / linear_range)).sinh()
        else:
            bin_centers = support * positions
        self.register_buffer("bin_centers", bin_centers, persistent=False)

    @classmethod
    def from_settings(
        cls, bin_count: int | None, support: float | None, linear_range: float | None, max_abs_return: float | None
    ) -> "CategoricalSupport":
        """Build a support, with defaults for the arguments that are None.

        If `max_abs_return` is known, the default bins are a loss, a draw and a win.
        """
        if max_abs_return is not None:
            support = support or transform_value(torch.tensor(1.0, device="cpu")).item()
            return cls(bin_count or 3, support, linear_range, max_abs_return)
        if support:
            return cls(bin_count or 51, support, linear_range)
        return cls(bin_count or 51, 7.0, linear_range or 0.3)

    def decode_value(self, output: Tensor) -> Tensor:
        return self.unit * inverse_transform_value(self._compute_expectation(output))

    def compute_loss(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the cross-entropy against the two-hot encoding of `target`, or its HL-Gauss encoding if that is on."""
        transformed_target = self._transform_target(target).contiguous()
        log_probs = output.float().log_softmax(-1)
        upper_index = torch.bucketize(transformed_target, self.bin_centers).clamp(1, self.bin_count - 1)
        two_hot_indices = torch.stack([upper_index - 1, upper_index], -1)
        lower_center, upper_center = self.bin_centers[two_hot_indices].unbind(-1)
        upper_weight = ((transformed_target - lower_center) / (upper_center - lower_center)).clamp(0, 1)
        if not self.hl_gauss_sigma:
            lower_log_prob, upper_log_prob = log_probs.gather(-1, two_hot_indices).unbind(-1)
            return -torch.lerp(lower_log_prob, upper_log_prob, upper_weight)
        distances = torch.arange(self.bin_count, device=target.device) - (upper_index - 1 + upper_weight)[..., None]
        # The clamp avoids denormal numbers, which are slow.
        hl_gauss_target = distances.square_().mul_(-0.5 / self.hl_gauss_sigma**2).clamp_min_(-30).softmax(-1)
        return -(hl_gauss_target * log_probs).sum(-1)

    def compute_error(self, output: Tensor, target: Tensor) -> Tensor:
        return (self._compute_expectation(output) - self._transform_target(target)).abs()

    def get_unit_size(self) -> float:
        return self.unit.item()

    def normalize_value(self, value: Tensor) -> Tensor:
        return value / self.unit.clamp_min(_MIN_UNIT)

    def is_compatible_with(self, other: ValueSupport) -> bool:
        return (
            isinstance(other, CategoricalSupport)
            and other.bin_count == self.bin_count
            and other.bin_centers.allclose(self.bin_centers, 1e-3, 1e-6)
        )

    def _compute_expectation(self, output: Tensor) -> Tensor:
        return (output.float().softmax(-1) * self.bin_centers).sum(-1)

    def _transform_target(self, value: Tensor) -> Tensor:
        return transform_value(self.normalize_value(value))
