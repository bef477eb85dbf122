import numpy as np
import pytest

from lhcml_dist.learn.traces.pressure import STEP_COUNT, compute_anomaly_scores, compute_features


def test_anomaly_score_ignores_a_rise_that_follows_the_intensity():
    time = np.linspace(0, 1, STEP_COUNT)
    intensity = np.interp(time, [0, 0.1, 0.9, 0.91], [0, 1, 0.8, 0])
    normal = 1e-10 * (1 + 30 * intensity)
    heated = normal * (1 + 9 * ((time > 0.5) & (time < 0.8)))
    scores = compute_anomaly_scores(compute_features(np.log10([normal, heated]), intensity, None))
    assert scores == pytest.approx([0, 1], abs=0.1)
