"""The exported arrays, compared with a scikit-learn pipeline."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lhcml_dist.learn.oscillations.isolation import IsolationModel, compute_explained_variance


@pytest.fixture
def features(rng):
    """Correlated columns, one of them constant and one with missing values."""
    values = rng.lognormal(size=(3000, 6)) @ rng.normal(size=(6, 6))
    values[:, 4] = 7
    values[::50, 5] = np.nan
    return values


def test_fitted_and_exported_scores_match_scikit_learn(features):
    forest = IsolationForest(contamination=0.01, random_state=4)
    pipeline = make_pipeline(StandardScaler(), SimpleImputer(), PCA(3), forest).fit(features[:2000])
    fitted = IsolationModel.fit(features[:2000], 3, 0.01, seed=4)
    for model in (fitted, replace(fitted, estimator=None)):
        scores = model.compute_scores(features)
        np.testing.assert_allclose(scores, -pipeline.score_samples(features), rtol=1e-12)
        np.testing.assert_array_equal(scores > model.threshold, pipeline.predict(features) == -1)


def test_explained_variance_matches_scikit_learn(features):
    pca = make_pipeline(StandardScaler(), SimpleImputer(), PCA()).fit(features)[-1]
    np.testing.assert_allclose(compute_explained_variance(features), pca.explained_variance_ratio_, atol=1e-12)


@pytest.mark.parametrize(("distinct_count", "copy_count"), [(1, 1), (1, 9), (2, 1), (20, 10)])
def test_few_or_duplicate_rows_are_flagged_equally_after_export(features, distinct_count, copy_count):
    features = features[:distinct_count].repeat(copy_count, axis=0)
    fitted = IsolationModel.fit(features, 4, 0.07, seed=0)
    expected, actual = fitted.compute_scores(features), replace(fitted, estimator=None).compute_scores(features)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    np.testing.assert_array_equal(actual > fitted.threshold, expected > fitted.threshold)
    assert fitted.compute_scores(features[:0]).shape == (0,)
