"""Scores, folds and stacked networks against independent computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.network import Network, fit_stacked
from lhcml_dist.learn.tabular.scores import compute_metrics
from lhcml_dist.learn.tabular.splits import RowStructure


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_scores_equal_those_of_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    y, probabilities = np.arange(40) % class_count, rng.dirichlet(np.ones(class_count), 8)[rng.integers(8, size=40)]
    labels, is_binary = probabilities.argmax(1), class_count == 2
    prediction = {"labels": labels, "probabilities": probabilities, "margins": probabilities[:, -1]}
    scores = compute_metrics(y, prediction, class_count, ["neg_log_loss"])
    average = "binary" if is_binary else "macro"
    expected = metrics.precision_recall_fscore_support(y, labels, average=average, zero_division=0)[:3]
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx(expected)
    area = metrics.roc_auc_score(y, probabilities[:, 1] if is_binary else probabilities, multi_class="ovr")
    assert (scores["roc_auc"], scores["neg_log_loss"]) == pytest.approx((area, -metrics.log_loss(y, probabilities)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_stacked_network_equals_one_trained_separately(rng, device):
    xs = [rng.normal(size=(size, 2)) for size in (410, 420, 100)]
    ys = [(x[:, 0] * x[:, 1] > 0).astype(int) for x in xs]
    stack = [Network(hidden=[16, 8], device=device) for _ in xs]
    fit_stacked(stack, xs, ys)
    separate = Network(hidden=[16, 8]).fit(xs[1], ys[1])
    np.testing.assert_allclose(stack[1].predict_proba(xs[0]), separate.predict_proba(xs[0]), atol=0.02)
    assert (separate.predict(xs[0]) == ys[0]).mean() > 0.9


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_time_ordered_folds_train_on_earlier_rows_only(seed, fold_count):
    time = np.random.default_rng(seed).integers(30, size=200)
    (folds,) = RowStructure(time=time).draw_folds(
        Dataset(np.empty((200, 0)), np.arange(200) % 2, 2), fold_count, 5, seed
    )
    assert folds.fold_count == fold_count
    assert all(time[train].max() < time[test].min() for train, test in map(folds.split_rows, range(fold_count)))
