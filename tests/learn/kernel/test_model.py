"""The solver against a dense Newton fit written from the definition."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import expit

from lhcml_dist.learn.kernel.basis import build_basis
from lhcml_dist.learn.kernel.draws import RowSamples
from lhcml_dist.learn.kernel.model import KernelModel

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def compute_kernel(x, y, sigma):
    return np.exp(-cdist(x, y, "sqeuclidean") / (2 * sigma**2))


def compute_dense_t(reference, weights, batch, centres, sigma, ridge, step_count):
    k = compute_kernel(np.vstack([reference, batch]), centres, sigma)
    y = np.arange(len(k)) >= len(reference)
    w, penalty = np.append(weights, np.ones(len(batch))), ridge * compute_kernel(centres, centres, sigma)
    alpha = np.zeros(len(centres))
    for _ in range(step_count):
        p = expit(k @ alpha)
        alpha -= np.linalg.solve((k.T * (w * p * (1 - p))) @ k + penalty, k.T @ (w * (p - y)) + penalty @ alpha)
    f = k @ alpha
    return 2 * (f[y].sum() - weights @ np.expm1(f[~y]))


def build_model(events, size, centres, weights=None, cache_features=True, device="cpu"):
    basis = build_basis(torch.tensor(centres, device=device), 0.9, 1e-12)
    weights = None if weights is None else torch.tensor(weights, device=device)
    return KernelModel(basis, torch.tensor(events, device=device), size, weights, cache_features=cache_features)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache_features", [True, False])
@pytest.mark.parametrize("converged", [False, True])
@pytest.mark.parametrize("expected", [None, 130.0])
def test_weighted_fit_matches_the_definition(rng, device, cache_features, converged, expected):
    reference, batch, centres = rng.normal(size=(3000, 3)), rng.normal(0.3, 1, (150, 3)), rng.normal(size=(40, 3))
    weights = rng.uniform(0.2, 2, 3000)
    model = build_model(reference, 3000, centres, weights, cache_features, device)
    t, _ = model.fit(torch.tensor(batch, device=device), 0.05, expected, converged=converged)
    scaled = weights * (expected or 150) / weights.sum()
    assert t == pytest.approx(
        compute_dense_t(reference, scaled, batch, centres, 0.9, 0.05, 30 if converged else 1), rel=1e-4
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache_features", [True, False])
@pytest.mark.parametrize("converged", [False, True])
@pytest.mark.parametrize("size", [30, 450])
def test_toys_are_removed_from_the_reference_for_their_fit(rng, device, cache_features, converged, size):
    events, centres = rng.normal(size=(600, 2)), rng.uniform(-3, 3, (15, 2))
    samples = [rng.choice(600, size + extra, replace=False) for extra in (0, 7, -3)]
    actual = build_model(events, 600, centres, cache_features=cache_features, device=device).compute_statistics(
        RowSamples.from_arrays(samples, device), 0.1, converged=converged
    )
    for t, rows in zip(actual, samples, strict=True):
        remaining = np.delete(events, rows, axis=0)
        weights = np.full(len(remaining), len(rows) / len(remaining))
        assert t == pytest.approx(
            compute_dense_t(remaining, weights, events[rows], centres, 0.9, 0.1, 30 if converged else 1), 1e-3
        )


def test_a_toy_is_independent_of_its_group(rng):
    events = rng.normal(size=(4000, 2))
    model = build_model(events, 2000, events[:50])
    samples = [2000 + rng.choice(2000, size, replace=False) for size in (50, 0, 90, 1)]
    separate_t = [model.compute_statistics(RowSamples.from_arrays([sample]), 0.05, 60.0)[0] for sample in samples]
    np.testing.assert_allclose(
        model.compute_statistics(RowSamples.from_arrays(samples), 0.05, 60.0), separate_t, rtol=1e-8
    )
