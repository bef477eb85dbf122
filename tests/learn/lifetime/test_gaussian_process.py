import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from lhcml_dist.learn.lifetime.gaussian_process import fit_process


def test_predictions_match_scikit_learn(rng):
    x, test_x = rng.random((2, 120, 2))
    y = np.sin(6 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 120)
    process = fit_process(x, y, np.arange(120))
    kernel = float(process.signal_variance) * kernels.Matern(process.length_scales, nu=2.5)
    reference = GaussianProcessRegressor(kernel, alpha=process.noise_variance, optimizer=None).fit(x, y - y.mean())
    np.testing.assert_allclose(
        process.predict(test_x), np.add(reference.predict(test_x, return_std=True), [[y.mean()], [0]]), atol=1e-3
    )
    assert process.noise_variance**0.5 == pytest.approx(0.1, rel=0.25)
