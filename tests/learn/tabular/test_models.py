"""The built-in models: agreement with scikit-learn, and invariance to units."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import lhcml_dist
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.model_selection.settings import BUILT_IN_MODELS
from tests.support.tabular_models import RUN_OPTIONS, fit_and_predict, simulate_classes

SMALL_MODELS = {"nn": {"hidden": 8}, "rf": {"n_estimators": 10}, "gb": {"n_estimators": 10}}


@pytest.mark.parametrize(
    ("name", "params", "reference", "class_count"),
    [
        ("lr", {"C": 0.1}, LogisticRegression(alpha=10), 2),
        ("lr", {}, LogisticRegression(), 3),
        ("lr", {"alpha": 3}, Ridge(3), 0),
        ("svm", {}, SVC(), 2),
        ("svm", {"kernel": "poly", "coef0": 1}, SVC(kernel="poly", coef0=1), 4),
        ("svm", {"gamma": "auto", "break_ties": True}, SVC(gamma="auto", break_ties=True), 4),
        ("svm", {"kernel": "linear", "tol": 1e-7}, SVR(kernel="linear", tol=1e-7), 0),
        ("knn", {"n_neighbors": 4}, KNeighborsClassifier(4), 3),
        ("knn", {"weights": "distance"}, KNeighborsRegressor(weights="distance"), 0),
    ],
)
def test_predictions_match_scikit_learn(rng, name, params, reference, class_count):
    x, y, _ = simulate_classes(rng, 500, class_count or 2)
    y = y if class_count else StandardScaler().fit_transform(x[:300]).sum(1) / 2
    y = y[:300] if class_count else (y - y.mean()) / y.std()
    prediction = fit_and_predict(name, params, x[:300], y, class_count, x[300:])
    reference = make_pipeline(StandardScaler(), reference).fit(x[:300], y)
    np.testing.assert_allclose(prediction["labels"], reference.predict(x[300:]), atol=1e-5)
    if hasattr(reference, "predict_proba"):
        np.testing.assert_allclose(prediction["probabilities"], reference.predict_proba(x[300:]), atol=1e-5)


@pytest.mark.parametrize("class_count", [0, 2, 3])
@pytest.mark.parametrize("name", BUILT_IN_MODELS)
@settings(max_examples=2)
@given(
    exponents=st.lists(st.floats(-60, 60), min_size=5, max_size=5),
    offsets=st.lists(st.integers(-1000, 1000), min_size=5, max_size=5),
)
@example(exponents=[-11] * 5, offsets=[0] * 5)  # pressures in mbar
@example(exponents=[9] * 5, offsets=[1_700_000_000] * 5)  # epoch nanoseconds
def test_predictions_do_not_depend_on_units_or_offsets(name, class_count, exponents, offsets):
    rng = np.random.default_rng(class_count)
    x, y, _ = simulate_classes(rng, 200, class_count or 2, feature_count=5)
    x = (x * [300, 10, 2, 1, 1]).round()  # a regular grid has ties, and test values at midpoints
    x[:120, 4] = 3  # constant in training only
    y = y[:120] if class_count else x[:120, 0] / 300 + x[:120, 1] / 10
    x[::7, 1], x[120::5, 0] = np.nan, np.nan
    converted, params = (x + offsets) * 10.0 ** np.array(exponents), SMALL_MODELS.get(name, {})
    expected = fit_and_predict(name, params, x[:120], y, class_count, x[120:])
    actual = fit_and_predict(name, params, converted[:120], y, class_count, converted[120:])
    for key in expected:
        np.testing.assert_allclose(actual[key], expected[key], atol=1e-6)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-11, 0), (1e9, 1.7e18)])
def test_regression_does_not_depend_on_the_unit_of_the_target(rng, name, scale, offset):
    x = rng.normal(size=(200, 3))
    y, params = (100 * x[:120].sum(1)).round(), SMALL_MODELS.get(name, {})
    expected = fit_and_predict(name, params, x[:120], y, 0, x[120:])["labels"]
    actual = fit_and_predict(name, params, x[:120], y * scale + offset, 0, x[120:])["labels"]
    np.testing.assert_allclose((actual - offset) / scale, expected, atol=1e-3)


def test_a_class_that_is_absent_from_training_has_probability_zero(rng):
    x, y, _ = simulate_classes(rng, 200, 2)
    for name in ("lr", "svm", "dt", "knn"):
        prediction = fit_and_predict(name, {}, x, 2 * y, 3, x)
        assert (set(prediction["labels"]), prediction["probabilities"][:, 1].max()) == ({0, 2}, 0)


def test_units_of_another_model_version_are_not_reused(rng, monkeypatch):
    table = pd.DataFrame({"x": rng.normal(size=40), "label": np.arange(40) % 2})
    job_settings = {"data": table, "model": "dt", "trials": 1, **RUN_OPTIONS}
    with monkeypatch.context() as patch:
        patch.setattr(
            "lhcml_dist.model_selection.recipes.Recipe",
            lambda *args, **kwargs: replace(Recipe(*args, **kwargs), version=1),
        )
        lhcml_dist.run("sweep", "out", **job_settings)
    assert lhcml_dist.run("sweep", "out", **job_settings).summary["units"]["reused"] == 0
