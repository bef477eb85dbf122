import numpy as np
from scipy import stats

from lhcml_dist.learn.kernel.attribution import Attribution


def test_a_shift_has_the_top_score_and_ks_matches_scipy(rng):
    reference, batch = rng.normal(size=(5000, 4)).round(1), rng.normal([0, 0, 0.5, 0], 1, (400, 4)).round(1)
    result = Attribution(reference, None).score_features(batch)
    assert result["score"][2] > 0.7 * result["score"].sum()
    np.testing.assert_allclose(result["ks"], stats.ks_2samp(reference, batch).statistic, atol=1e-12)


def test_a_correlation_with_unchanged_marginals_scores_for_both_features(rng):
    batch = rng.normal(size=(600, 4))
    batch[:, 3] = 0.7 * batch[:, 1] + np.sqrt(0.51) * batch[:, 3]
    scores = Attribution(rng.normal(size=(8000, 4)), None).score_features(batch)["score"]
    assert scores[[1, 3]].min() > 0.35 * scores.sum()
