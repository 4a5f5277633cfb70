"""The root's prior: the model's policy after the legal action mask, the temperature and clamping."""

import numpy as np

from muzero.envs import ActionSpace
from muzero.errors import MuZeroError
from muzero.search.interface import SearchSettings


def compute_root_logits(
    logits: np.ndarray, legal_mask: np.ndarray, settings: SearchSettings, action_space: ActionSpace
) -> tuple[np.ndarray, np.ndarray]:
    """Return the root's logits and the mask of the entries that search may select, both [batch, entry_count].

    A logit of -inf excludes its entry, unless that would leave a factor without a value. Logits outside the returned
    mask are arbitrary.
    """
    min_logit = logits.min()
    if np.isnan(min_logit):
        raise MuZeroError(
            "the model predicted a root policy logit that is not a number; expected a finite value or -inf."
        )
    if min_logit == -np.inf:
        supported_mask = legal_mask & (logits > -np.inf)
        legal_mask = np.where(action_space.reduce_factors(np.logical_or, supported_mask), supported_mask, legal_mask)
        logits = np.where(supported_mask, logits, 0)
    logits = logits / np.float32(settings.root_temperature)
    if settings.prior_range is not None:  # so that search can still override a confident policy
        max_logits = action_space.reduce_factors(np.maximum, np.where(legal_mask, logits, -np.inf))
        logits = np.maximum(logits, max_logits - settings.prior_range)
    return logits, legal_mask
