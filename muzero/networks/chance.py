"""Stochastic MuZero's chance codes (Antonoglou et al. 2022): discrete outcomes that are learned without labels.

An action leads to an *afterstate*, and a chance code leads from there to the next hidden state. One dynamics function
computes both steps.
"""

import torch
from torch import Tensor, nn

from muzero.networks.heads import HeadFeatures, OutputLayer
from muzero.networks.layers import Conv
from muzero.networks.network import ChanceModel, ChanceStep


class ChanceEncoder(ChanceModel):
    """The prior over `code_count` chance codes given an afterstate, and the posterior given the real transition.

    `discount` is that of a transition for which the network predicts none.
    """

    def __init__(self, latent_shape: tuple[int, ...], width: int, code_count: int, discount: float) -> None:
        super().__init__()
        self._discount = discount
        self.prior_features = HeadFeatures(latent_shape, width)
        self.prior_logits = OutputLayer(width, code_count)
        self.encoder_features = HeadFeatures(latent_shape, width)
        self.hidden = Conv(2 * width + 2, width, kernel=1)
        self.code_logits = nn.Linear(width, code_count)

    def forward(self, afterstate: Tensor) -> Tensor:
        return self.prior_logits(self.prior_features(afterstate))

    def encode_transition(self, afterstate: Tensor, next_state: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        features = self.encoder_features(torch.cat([afterstate.detach(), next_state.to(afterstate.dtype)])).chunk(2)
        edge_features = torch.stack([reward.asinh(), discount.sign()], 1).to(features[0].dtype)
        return self.code_logits(self.hidden(torch.cat([*features, edge_features], 1))).float()

    def sample_step(self, afterstate: Tensor, next_state: Tensor, reward: Tensor, discount: Tensor) -> ChanceStep:
        posterior_logits = self.encode_transition(afterstate, next_state, reward, discount)
        return ChanceStep(afterstate, posterior_logits, sample_straight_through(posterior_logits))

    def add_chance_nodes(
        self, hidden_state: Tensor, action: Tensor, logits: Tensor, reward: Tensor, discount: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        # A player's action leads to an afterstate, with reward 0 and discount 1, in which only codes are legal.
        is_afterstate = action < logits.shape[1]
        code_logits = self(hidden_state).masked_fill(~is_afterstate[:, None], -torch.inf)
        logits = torch.cat([logits.masked_fill(is_afterstate[:, None], -torch.inf), code_logits], 1)
        discount = torch.where(is_afterstate, 1.0, self._discount if discount is None else discount)
        return logits, reward * ~is_afterstate, discount


def sample_straight_through(logits: Tensor) -> Tensor:
    """Sample a one-hot code from each row of `logits`, [batch, codes], with the gradient of the probabilities."""
    probs = logits.softmax(1)
    noisy_probs = probs.detach() / torch.empty_like(probs).exponential_()
    return torch.zeros_like(probs).scatter_(1, noisy_probs.argmax(1, keepdim=True), 1.0) + probs - probs.detach()
