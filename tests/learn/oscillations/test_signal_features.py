import numpy as np
import pytest

from lhcml_dist.learn.oscillations.feature_names import PAPER_FEATURES
from lhcml_dist.learn.oscillations.signal_features import compute_features
from tests.support.reference_implementations import compute_pandas_envelopes, compute_tsfresh_features


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("point_count", [40, 409, 4096])
def test_paper_features_match_tsfresh(rng, device, point_count):
    positions = rng.normal(500, 13, (16 * point_count, 4))
    positions[:, 1] += 900 * np.exp(np.linspace(-9, 0, len(positions))) * np.sin(2 * np.arange(len(positions)))
    positions[100:, 2] += 300
    envelope = compute_pandas_envelopes(positions, 16)
    features, downsampled = compute_features(envelope.T.to_numpy(np.float32).copy(), 16, device)
    np.testing.assert_allclose(
        features[:, : len(PAPER_FEATURES)], compute_tsfresh_features(envelope), rtol=2e-4, atol=1e-4
    )
    np.testing.assert_allclose(downsampled[0].mean(), envelope[0].mean(), rtol=0.04)
    assert downsampled[2].max() < 30
