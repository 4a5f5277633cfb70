"""Initialises a network from the weights of another, which may be shallower or narrower."""

import copy
from contextlib import suppress
from fractions import Fraction

from torch import Tensor, nn
from torch.nn.functional import pad

from muzero.errors import UserError
from muzero.networks.custom import CustomModuleAdapter
from muzero.networks.layers import Conv, ResidualTower


def load_pretrained_weights(network: nn.Module, source: nn.Module, width_ratio: Fraction = Fraction(1)) -> None:
    """Copy into `network` the weights of every child module that `source` also has.

    `network` may have deeper towers, and `width_ratio` times as many channels. Its extra blocks and channels come
    first, and have zero output weights, so it computes the same function as `source`. Any other difference in shape
    raises `UserError`.
    """
    source_parts = dict(source.named_children())
    for part_name, part in network.named_children():
        if part_name in source_parts:
            _copy_module_weights(part, source_parts[part_name], part_name, width_ratio)


def _copy_module_weights(target: nn.Module, source: nn.Module, part_name: str, width_ratio: Fraction) -> None:
    if isinstance(target, CustomModuleAdapter) and isinstance(source, CustomModuleAdapter):
        with suppress(RuntimeError):  # a shape mismatch is reported below
            target.load_state_dict(source.state_dict())
    if (
        isinstance(target, Conv)
        and isinstance(source, Conv)
        and source.weight.shape[1] == target.inheritable_input_count
    ):
        source = copy.deepcopy(source)  # the extra inputs get zero weights
        extra_input_count = target.weight.shape[1] - target.inheritable_input_count
        source.weight.data = pad(source.weight.data, (0, 0, 0, 0, 0, extra_input_count))

    target_children, source_children = dict(target.named_children()), dict(source.named_children())
    extra_block_count = len(target_children) - len(source_children)
    if isinstance(target, ResidualTower) and extra_block_count >= 0:
        inherited_layers = [target[0], *list(target)[1 + extra_block_count :]]
        target_children = dict(zip(source_children, inherited_layers, strict=True))
    target_weights, source_weights = (list(module.parameters(recurse=False)) for module in (target, source))
    input_ratio = 1 if isinstance(target, Conv) and target.has_binary_input else width_ratio
    is_compatible = len(target_weights) == len(source_weights) and all(
        _is_shape_compatible(*pair, (width_ratio, input_ratio))
        for pair in zip(target_weights, source_weights, strict=True)
    )
    if target_children.keys() != source_children.keys() or not is_compatible:
        raise UserError(
            f"its {part_name} has another shape. The network may have a larger network.blocks or "
            "network.dynamics_blocks, a larger network.channels if the task supports widening, and no other change"
        )

    for target_weight, source_weight in zip(target_weights, source_weights, strict=True):
        sizes = zip(target_weight.shape, source_weight.shape, strict=True)
        trailing_slices = tuple(slice(target_size - source_size, None) for target_size, source_size in sizes)
        target_weight.data[trailing_slices[:1]] = 0
        target_weight.data[trailing_slices] = source_weight.data
    for child_name, child in target_children.items():
        _copy_module_weights(child, source_children[child_name], part_name, width_ratio)


def _is_shape_compatible(target: Tensor, source: Tensor, ratios: tuple[Fraction | int, ...]) -> bool:
    """Return whether the output and input axes of `target` are those of `source`, or `ratios` times as long."""
    axes = zip(target.shape, source.shape, (*ratios, 1, 1), strict=False)
    has_same_kernel = target.ndim == source.ndim and target.shape[2:] == source.shape[2:]
    return has_same_kernel and all(
        target_size in (source_size, source_size * ratio) for target_size, source_size, ratio in axes
    )
