"""Every private torch API that this package uses. None has a public equivalent in all supported releases.

`tests/test_architecture.py` resolves each dotted name in this file, and reports any that a release has removed.
"""

import torch
import torch.utils._pytree

foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_lerp = torch._foreach_lerp
foreach_lerp_ = torch._foreach_lerp_
fused_adamw_ = torch._fused_adamw_
tree_map = torch.utils._pytree.tree_map


def clear_cublas_workspaces() -> None:
    """Free the workspaces that cuBLAS keeps for each stream."""
    torch._C._cuda_clearCublasWorkspaces()


def is_onednn_bf16_supported() -> bool:
    """Return whether oneDNN has native bf16 kernels for this processor."""
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def configure_compiler(min_recompile_limit: int) -> None:
    """Allow that many shapes for each compiled function, and run backward passes without autocast, in this thread."""
    import torch._dynamo.config
    import torch._functorch.config

    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, min_recompile_limit)
    torch._functorch.config.backward_pass_autocast = "off"


def pack_int8_weights(*arguments: object) -> torch.Tensor:
    """Reorder int8 convolution weights into oneDNN's layout."""
    return torch.ops.onednn.qconv_prepack(*arguments)


def convolve_int8(*arguments: object) -> torch.Tensor:
    """Run oneDNN's int8 convolution, fused with an activation."""
    return torch.ops.onednn.qconv_pointwise.default(*arguments)


def convolve_and_add_int8(*arguments: object) -> torch.Tensor:
    """Run oneDNN's int8 convolution, fused with an addition and an activation."""
    return torch.ops.onednn.qconv2d_pointwise.binary(*arguments)
