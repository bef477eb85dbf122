import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from lhcml_dist.learn.kernel.basis import build_basis


@given(st.integers(0, 10**6), st.integers(1, 6), st.floats(0.1, 20), st.sampled_from([1e-3, 1e-6, 1e-9]))
def test_the_basis_reproduces_the_kernel_matrix(seed, column_count, sigma, tolerance):
    centres = np.random.default_rng(seed).normal(size=(150, column_count)).round(1)  # rounding makes duplicates
    features = build_basis(torch.tensor(centres), sigma, tolerance).compute_features(torch.tensor(centres)).numpy()
    expected = np.exp(-cdist(centres, centres, "sqeuclidean") / (2 * sigma**2))
    assert np.abs(features @ features.T - expected).max() < 3 * tolerance
