"""The bias of calibrated SVM probabilities, against the true ones."""

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.learn.tabular import svm
from tests.support.tabular_models import RUN_OPTIONS, fit_and_predict, simulate_classes


def compute_calibration_error(shares, probabilities):
    """Return the mean absolute bias over the deciles of each class's predicted probability."""
    errors = np.take_along_axis(shares - probabilities, shares.argsort(0), 0)
    return np.mean([np.abs(decile.mean(0)) for decile in np.array_split(errors, 10)])


@pytest.mark.parametrize(
    ("class_count", "feature_count", "prior_step", "params", "max_free_vectors"),
    [
        (2, 4, 0, {}, 2000),
        (2, 4, 0, {"C": 0.01}, 2000),
        (2, 4, -2, {"class_weight": "balanced"}, 2000),
        (2, 30, 0, {"C": 100}, 2000),  # fits its training set perfectly
        (2, 30, 0, {"C": 100}, 10),  # calibrated by a second fit
        (4, 4, -0.3, {}, 2000),
        (3, 20, 0, {"C": 10}, 2000),
    ],
)
def test_svm_probabilities_are_calibrated(
    rng, monkeypatch, class_count, feature_count, prior_step, params, max_free_vectors
):
    monkeypatch.setattr(svm, "_MAX_FREE_VECTORS", max_free_vectors)
    x, y, probabilities = simulate_classes(rng, 4000, class_count, feature_count, prior_step)
    shares = fit_and_predict("svm", params, x[:1500], y[:1500], class_count, x[1500:])["probabilities"]
    np.testing.assert_allclose(shares.sum(1), 1)
    assert compute_calibration_error(shares, probabilities[1500:]) < 0.04
    assert np.corrcoef(shares[:, 0], probabilities[1500:, 0])[0, 1] > 0.7


@pytest.mark.parametrize(("model", "class_count"), [("svm", 2), ("sklearn.svm.SVC", 2), ("sklearn.svm.LinearSVC", 3)])
def test_saved_probabilities_are_calibrated(rng, model, class_count):
    x, y, probabilities = simulate_classes(rng, 2000, class_count)
    table = pd.DataFrame(x).add_prefix("x").assign(label=y)
    lhcml_dist.run("sweep", "out", data=table[:1000], model=model, space={"C": 0.01}, trials=1, **RUN_OPTIONS)
    shares = lhcml_dist.load_model("out").predict(table[1000:]).filter(like="p_").to_numpy()
    assert compute_calibration_error(shares, probabilities[1000:]) < 0.04
