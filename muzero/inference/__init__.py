"""Inference with a frozen copy of the network: in floats or int8, called directly or as a CUDA graph."""

from muzero.inference.frozen import FrozenNetwork, select_inference_precision
from muzero.inference.staging import StagedCall

__all__ = ["FrozenNetwork", "StagedCall", "select_inference_precision"]
