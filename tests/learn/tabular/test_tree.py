"""Decision trees: agreement with scikit-learn, and thresholds in double precision."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import lhcml_dist
from tests.support.tabular_models import RUN_OPTIONS, fit_and_predict, simulate_classes


@pytest.mark.parametrize(
    ("tree_class", "params"),
    [
        (DecisionTreeClassifier, {}),
        (DecisionTreeRegressor, {"min_samples_leaf": 10, "min_impurity_decrease": 30.0}),
        (DecisionTreeRegressor, {"min_samples_leaf": 10, "ccp_alpha": 0.1, "criterion": "poisson"}),
    ],
)
def test_tree_matches_scikit_learn_with_missing_values(rng, tree_class, params):
    x, y, probabilities = simulate_classes(rng, 500, 3)
    x[rng.random(x.shape) < [0, 0.2, 0.2, 0]], x[300::9, 0] = np.nan, np.nan
    y, class_count = (y, 3) if tree_class is DecisionTreeClassifier else (200 * probabilities[:, 0], 0)
    expected = tree_class(random_state=0, **params).fit(x[:300], y[:300]).predict(x[300:])
    labels = fit_and_predict("dt", params, x[:300], y[:300], class_count, x[300:])["labels"]
    np.testing.assert_allclose(labels, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["dt", "rf", "gb"])
def test_trees_resolve_small_pressures_beside_large_ones(rng, name):
    pressure = np.concatenate([rng.uniform(1e-11, 2e-11, 99), rng.uniform(4e-11, 5e-11, 100), [1000]])
    table = pd.DataFrame({"pressure": pressure, "label": pressure > 3e-11})
    assert lhcml_dist.run("cv", data=table, models=name, repeats=1, **RUN_OPTIONS).summary["best_score"] == 1
