"""The contrastive consistency loss, which makes predicted hidden states match those of the real observations."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

_INVERSE_TEMPERATURE = 10.0  # logits per unit of cosine similarity
_ACTION_INVERSE_TEMPERATURE = 30.0  # higher, since one action changes the hidden state only slightly


class InfoNCELoss(nn.Module):
    """Each predicted hidden state must identify its target among negatives, by cosine similarity.

    The first prediction must also be nearer to its target than the prediction for another action is. There is no
    projection head, so the dynamics must map back into the encoder's own space, and can be applied repeatedly.
    """

    def forward(self, predicted_states: Tensor, target_states: Tensor, negative_action_state: Tensor) -> Tensor:
        """Return the cross-entropies, [unroll, batch].

        Args:
            predicted_states: [unroll, batch, ...], the outputs of the dynamics at depths 1 to `unroll`.
            target_states: [count, batch, ...], the encoded observations at depths 0 to `unroll`, and then any further
                negatives.
            negative_action_state: [batch, ...], the prediction at depth 1 for an action that was not played.
        """
        with torch.autocast(target_states.device.type, enabled=False):
            queries = torch.cat([predicted_states, negative_action_state[None]]).flatten(2).float()
            queries = normalize(queries, dim=2).transpose(0, 1)
            # The keys are so many that dividing the dot products is cheaper than normalising them.
            keys = target_states.flatten(2).float().transpose(0, 1)
            cosines = queries @ keys.mT / torch.linalg.vector_norm(keys, dim=2).clamp_min(1e-12)[:, None]
        losses = -(_INVERSE_TEMPERATURE * cosines[:, :-1]).log_softmax(2).diagonal(1, 1, 2).T
        action_loss = softplus(_ACTION_INVERSE_TEMPERATURE * (cosines[:, -1, 1] - cosines[:, 0, 1]))
        return torch.cat([losses[:1] + action_loss, losses[1:]])
