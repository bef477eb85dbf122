import numpy as np
import pytest

from lhcml_dist.learn.traces.spikes import FEATURES, PAPER_FEATURES, WINDOW_SECONDS, compute_features


def test_paper_features_recover_the_parameters_of_a_truncated_decay():
    window = 2 + (WINDOW_SECONDS >= 0) * (30 * np.exp(-3 * WINDOW_SECONDS.clip(min=0)) + 1.5)
    window[-200:] = np.nan
    features = dict(zip(FEATURES, compute_features(window[None], np.array([4.2]))[0], strict=True))
    assert len(features) == 14
    assert [features[name] for name in PAPER_FEATURES] == pytest.approx([31.5, 30, 3, 3.5, 4.2], rel=0.03)
