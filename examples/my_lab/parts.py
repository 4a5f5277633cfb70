"""An example module for each `custom.*` config key. The networks are for Go, on a board of any size."""

import torch
from torch import Tensor, nn

import muzero


class NormalisedRepresentation(nn.Sequential):
    """A representation function: convolutions with group normalisation."""

    def __init__(self, shapes: muzero.Shapes, layers: int = 3) -> None:
        super().__init__()
        input_channels, channels = shapes.observation[0], shapes.latent[0]
        for _ in range(layers):
            self.extend([nn.Conv2d(input_channels, channels, 3, padding=1), nn.GroupNorm(1, channels), nn.ReLU()])
            input_channels = channels


class GatedDynamics(nn.Module):
    """A dynamics function in which a gate interpolates between the hidden state and a candidate."""

    def __init__(self, shapes: muzero.Shapes, layers: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        channels = shapes.latent[0]
        self.layers = nn.ModuleList(nn.Conv2d(channels + 1, 2 * channels, 3, padding=1) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        points = torch.arange(latent[0, 0].numel(), device=latent.device).view(latent.shape[2:])
        action_plane = points == action[:, None, None, None]  # all false for a pass
        for layer in self.layers:
            gate, candidate = layer(torch.cat([self.dropout(latent), action_plane], 1)).chunk(2, 1)
            latent = latent + gate.sigmoid() * (candidate.relu().clamp(max=6) - latent)
        return latent


class LinearPrediction(nn.Module):
    """A prediction function that returns policy logits, and the value before its tanh."""

    def __init__(self, shapes: muzero.Shapes) -> None:
        super().__init__()
        self.points, self.board = nn.Conv2d(shapes.latent[0], 1, 1), nn.Linear(shapes.latent[0], 2)

    def forward(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        pass_logit, value = self.board(latent.mean((2, 3))).split(1, 1)
        return torch.cat([self.points(latent).flatten(1), pass_logit], 1), value[:, 0]


class Smoothness(nn.Module):
    """Penalises the change of the hidden state in each unroll step. AlphaZero has no unroll, so its loss is 0."""

    def __init__(self, shapes: muzero.Shapes, power: float = 2.0) -> None:
        super().__init__()
        self.power = power

    def forward(self, latents: Tensor, batch: muzero.Batch[Tensor]) -> Tensor:
        differences = latents.diff(dim=0).abs().pow(self.power).flatten(2).mean(2)
        return (differences * batch.played.T[1:]).sum() / batch.played.sum()
