"""Gated dense modules for a vector hidden state, with layer normalisation after every block."""

from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from muzero.networks.layers import Linear


def normalize_features(x: Tensor) -> Tensor:
    """Apply layer normalisation, without learned parameters, over the last axis of `x`."""
    return layer_norm(x, x.shape[-1:])


class DenseBlock(nn.Module):
    """A residual SwiGLU block, initialised to the identity. Its gates multiply features, to compare two positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Linear(width, 2 * width)
        self.second = Linear(width, width, gain=0)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Transform `x`, [batch, width]. `addend`, [batch, 2 * width], is added to the first layer's output."""
        gate, features = self.first(x, addend).chunk(2, 1)
        return normalize_features(self.second(silu(gate) * features, x))


class DenseTower(nn.Module):
    """Maps a feature vector to a hidden state. Unlike a `ResidualTower`, it cannot have dead units."""

    def __init__(self, in_features: int, width: int, block_count: int) -> None:
        super().__init__()
        self.first = Linear(in_features, width)
        self.blocks = nn.Sequential(*(DenseBlock(width) for _ in range(block_count)))

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return self.blocks(normalize_features(self.first(x, addend)))


class DenseDynamics(nn.Module):
    """Maps a hidden state and an action to the next hidden state.

    `action_bias` embeds each action as a bias of the first block, with 2 * `width` features.
    """

    def __init__(self, width: int, action_bias: nn.Module, block_count: int) -> None:
        super().__init__()
        self.action_bias = action_bias
        self.first = DenseBlock(width)
        self.remaining_blocks = nn.Sequential(*(DenseBlock(width) for _ in range(block_count - 1)))

    def forward(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        return self.remaining_blocks(self.first(hidden_state, self.action_bias(action)))
