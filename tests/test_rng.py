import numpy as np
import pytest

from helpers import make_rng_keys
from muzero import rng


def test_splitmix_matches_known_values():
    assert rng.derive_keys(1234567, [0, 1]).tolist() == [6457827717110365317, 3203168211198807973]


def test_different_paths_give_distinct_keys():
    keys = [rng.derive_keys(seed, rank, np.arange(100)) for seed in range(10) for rank in range(10)]
    assert len(np.unique(keys)) == 10_000


def test_categorical_samples_are_proportional_to_weights():
    samples = rng.sample_categorical(make_rng_keys(8000), np.tile([0, 1, 0, 3, 0], (8000, 1)))
    assert np.bincount(samples) == pytest.approx([0, 2000, 0, 6000], rel=0.06)


@pytest.mark.parametrize("shape", [0.3, 2.0])
def test_gamma_samples_match_numpy_quantiles(shape):
    samples = [rng.sample_gamma(key, shape) for key in make_rng_keys(20_000)]
    numpy_samples = np.random.default_rng(0).gamma(shape, size=10**6)
    quantile_levels = [0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
    assert [np.mean(samples < threshold) for threshold in np.quantile(numpy_samples, quantile_levels)] == pytest.approx(
        quantile_levels, abs=0.012
    )
