"""torch.compile and CUDA graphs, each verified against eager execution before its first use."""

from muzero.acceleration.compilation import maybe_compile
from muzero.acceleration.fallback import execution_mode
from muzero.acceleration.self_check import AcceleratedFunction
from muzero.acceleration.static_inputs import StaticInputRunner

__all__ = ["AcceleratedFunction", "StaticInputRunner", "execution_mode", "maybe_compile"]
