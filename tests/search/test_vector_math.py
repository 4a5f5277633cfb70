"""The vectorised arithmetic of search, against torch and plain Python."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from muzero.search import vector_math

logit_lists = st.lists(st.floats(-100, 100, width=32) | st.just(-np.inf), min_size=1, max_size=362)


@given(logit_lists)
def test_softmax_matches_torch_and_keeps_legal_actions_positive(values):
    row = np.array([*values, 0], np.float32)
    expected, is_legal = torch.tensor(row).double().softmax(0).numpy(), row > -np.inf
    vector_math.apply_softmax(row)
    np.testing.assert_allclose(row, expected, rtol=1e-5, atol=1e-30)
    assert np.array_equal(row > 0, is_legal)


@given(logit_lists, st.integers(0, 2**32))
def test_masked_argmax_returns_the_first_maximum(values, seed):
    scores = np.array(values, np.float32) + 0  # without negative zeros
    mask = np.random.default_rng(seed).integers(2, size=len(values)).astype(np.float32)
    assert vector_math.find_masked_argmax(scores, mask) == max(np.flatnonzero(mask), key=scores.__getitem__, default=-1)
