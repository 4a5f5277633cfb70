"""torch.compile, which fuses bias, addition and clipping into one pass over memory."""

from collections.abc import Callable

import torch

from muzero import torch_internals
from muzero.acceleration.fallback import execution_mode

_MAX_SHAPE_COUNT = 64  # the maximum number of input shapes for which one function is compiled


def maybe_compile[**P, T](function: Callable[P, T], enabled: bool = True) -> Callable[P, T]:
    """Return `function`, compiled for each input shape if `enabled`. It runs eagerly while `execution_mode` says so."""
    if not enabled:
        return function
    # fallback_random makes compiled code draw the same random numbers as eager code, so the two can be compared.
    compiled = torch.compile(function, fullgraph=True, dynamic=False, options={"fallback_random": True})

    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        if execution_mode.is_eager:
            return function(*args, **kwargs)
        # torch keeps these overrides for each thread, and a recompilation can happen in any self-play thread.
        torch_internals.configure_compiler(_MAX_SHAPE_COUNT)
        return compiled(*args, **kwargs)

    return call_function
