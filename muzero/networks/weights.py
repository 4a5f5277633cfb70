"""A module's weights as arrays, under the names that stored files use."""

import torch
from torch import nn

from muzero.formats import Arrays, get_stored_weight_name


def export_weights(module: nn.Module) -> Arrays:
    """Return the `state_dict` of `module` as arrays on the host, by stored name."""
    return {get_stored_weight_name(module, name): tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def get_weight_shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the shape of each weight of `module`, by stored name."""
    return {get_stored_weight_name(module, name): tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def import_weights(module: nn.Module, weights: Arrays) -> None:
    """Load `weights`, by stored name, into `module`. A missing or unexpected name raises `RuntimeError`."""
    names = {get_stored_weight_name(module, name): name for name in module.state_dict()}
    module.load_state_dict({names.get(name, name): torch.tensor(array) for name, array in weights.items()})
