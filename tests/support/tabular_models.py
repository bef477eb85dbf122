"""Helpers for the tests of the built-in tabular models."""

import numpy as np
from scipy.special import softmax

from lhcml_dist.learn.tabular.models import Dataset, Recipe, fit_pipelines, predict

RUN_OPTIONS = {"label": "label", "folds": 2, "report": False, "workers": 0}


def fit_and_predict(name, params, x, y, class_count, test_x):
    return predict(fit_pipelines(Recipe(name, params), [Dataset(x, y, class_count)], [0])[0], test_x, class_count)


def simulate_classes(rng, row_count, class_count, feature_count=4, prior_step=0.0):
    """Return features, labels and the true class probabilities."""
    x = rng.normal(size=(row_count, feature_count))
    probabilities = softmax(1.3 * x[:, :class_count] + prior_step * np.arange(class_count), axis=1)
    return x, (rng.random((row_count, 1)) > probabilities.cumsum(1)).sum(1), probabilities
