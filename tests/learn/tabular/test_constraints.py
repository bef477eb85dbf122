"""Validation of hyperparameters."""

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from tests.support.tabular_models import RUN_OPTIONS


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        ("lr", {"C": 0}, "'C' parameter"),
        ("lr", {"C": 2, "alpha": 2}, "not both"),
        ("lr", {"solver": "fast"}, "'solver' parameter"),
        ("nn", {"hidden": [8, 0]}, "'hidden' parameter"),
        ("nn", {"learning_rate": "fast"}, "'learning_rate' parameter"),
        ("svm", {"gamma": "wide"}, "'gamma' parameter"),
        ("svm", {"kernel": "precomputed"}, "'kernel' parameter"),
        ("dt", {"max_depth": 0}, "'max_depth' parameter"),
        ("dt", {"categorical_features": [0]}, "'categorical_features' parameter"),
        ("rf", {"max_features": 1.5}, r"'max_features' parameter must be a number in \(0, 1\] or None. Got 1.5"),
        ("gb", {"num_leaves": 1}, "'num_leaves' parameter"),
        ("knn", {"n_neighbors": 2.5}, "'n_neighbors' parameter"),
        ("sklearn.ensemble.ExtraTreesClassifier", {"n_estimators": -1}, "'n_estimators' parameter"),
        ("lightgbm.LGBMClassifier", {"num_leafs": 4}, "no parameter 'num_leafs'. Did you mean 'num_leaves'"),
    ],
)
def test_invalid_hyperparameters_are_rejected_before_fitting(rng, tmp_path, model, params, message):
    table = pd.DataFrame({"x": rng.normal(size=40), "label": np.arange(40) % 2})
    with pytest.raises(lhcml_dist.InputError, match=message):
        lhcml_dist.run("cv", "out", data=table, models=model, params={model: params}, **RUN_OPTIONS)
    assert not (tmp_path / "out").exists()


def test_lightgbm_aliases_are_accepted(rng):
    table, model = pd.DataFrame({"x": rng.normal(size=40), "label": np.arange(40) % 2}), "lightgbm.LGBMClassifier"
    params = {model: {"max_bin": 15, "min_data": 2, "verbose": -1, "n_estimators": 2}}
    assert lhcml_dist.run("cv", data=table, models=model, params=params, repeats=1, **RUN_OPTIONS).summary["best_model"]
