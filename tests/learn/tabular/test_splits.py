"""Folds and holdout sets: sizes, groups, time order, and a defined metric on each."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import lhcml_dist
from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.scores import compute_metrics
from lhcml_dist.learn.tabular.splits import RowStructure

SEEDS = st.integers(0, 10**6)


def make_data(y, class_count=2):
    return Dataset(np.empty((len(y), 0)), np.asarray(y), class_count)


def make_fill_table(positive_fills):
    fill = np.arange(120) // 10
    label = np.isin(fill, positive_fills).astype(int)
    return pd.DataFrame({"fill": fill, "loss": label + np.random.default_rng(0).normal(size=120), "label": label})


def run_cv(frame, **overrides):
    defaults = {"label": "label", "columns": "loss", "models": "lr", "repeats": 1, "folds": 5}
    return lhcml_dist.run("cv", "out", data=frame, report=False, workers=0, **defaults | overrides)


@pytest.mark.parametrize("metric", ["roc_auc", "recall", "precision", "f1", "neg_log_loss"])
def test_a_class_in_two_groups_gives_two_folds(metric):
    summary, tables = run_cv(make_fill_table([10, 11]), groups="fill", metric=metric, selection=True, repeats=2)
    assert summary["folds"] == 2
    assert f"used 2 folds, not 5: with more, {metric} is undefined" in " ".join(summary["notes"])
    assert tables["scores"][metric].count() == len(tables["scores"]) == 4
    assert summary["best_score"] == pytest.approx(tables["scores"][metric].mean())


def test_time_ordered_folds_without_a_class_are_merged():
    frame = make_fill_table([0, 4, 9])
    summary, tables = run_cv(frame, time="fill", metric="roc_auc")
    expected = []
    for first_fill, last_fill in ((2, 5), (6, 11)):  # of five folds of two fills, only the 2nd and 4th have positives
        train, test = frame[frame["fill"] < first_fill], frame[frame["fill"].between(first_fill, last_fill)]
        model = LogisticRegression().fit(train[["loss"]], train["label"])
        expected.append(roc_auc_score(test["label"], model.decision_function(test[["loss"]])))
    assert tables["scores"]["roc_auc"].tolist() == pytest.approx(expected)
    assert summary["best_score"] == pytest.approx(np.mean(expected))


def test_a_metric_that_is_undefined_for_every_fold_count_is_rejected():
    with pytest.raises(lhcml_dist.InputError, match="roc_auc is undefined in some folds, even with 2"):
        run_cv(make_fill_table([3]), groups="fill", metric="roc_auc")
    frame = pd.DataFrame({"loss": [*np.linspace(0, 1, 49), 100], "label": np.linspace(0, 1, 50)})
    with pytest.raises(lhcml_dist.InputError, match=r"r2 is undefined for .* in 1 of 5 folds"):
        run_cv(frame, models="sklearn.neighbors.RadiusNeighborsRegressor")  # it predicts NaN for the isolated row


def test_r2_is_not_scored_on_a_constant_label():
    frame = make_fill_table([]).assign(label=lambda frame: frame["fill"] + 0.5)
    summary, tables = run_cv(frame.assign(loss=frame["label"]), groups="fill", folds=12)
    assert summary["folds"] == 6
    assert tables["scores"]["r2"].min() > 0.99


def test_undefined_scores_are_nan_and_not_zero():
    zeros = np.zeros(4, int)
    metrics = compute_metrics(zeros, {"labels": zeros, "probabilities": np.eye(2)[zeros], "margins": zeros}, 2)
    assert np.isnan([metrics[name] for name in ("precision", "recall", "f1", "roc_auc")]).all()
    assert np.isnan(compute_metrics(np.full(3, 0.1), {"labels": np.ones(3)}, 0)["r2"])


@pytest.mark.filterwarnings("ignore:The least populated class")
@settings(max_examples=15)
@given(SEEDS, st.integers(6, 300), st.integers(2, 6))
def test_every_fold_gets_both_classes_and_whole_groups(seed, group_count, positive_count):
    rng = np.random.default_rng(seed)
    groups = np.arange(group_count).repeat(rng.integers(2, 9, group_count))
    y = np.isin(groups, rng.choice(group_count, positive_count, replace=False)) & (np.diff(groups, prepend=-1) > 0)
    for folds in RowStructure(groups).draw_folds_for_metric(make_data(y.astype(int)), 5, 2, seed, "roc_auc"):
        assert folds.fold_count == min(5, positive_count)
        assert (pd.Series(y).groupby(folds.fold_indices).nunique() == 2).all()
        assert (pd.Series(folds.fold_indices).groupby(groups).nunique() == 1).all()


@pytest.mark.parametrize("fraction", [0.01, 0.15, 0.3, 0.4, 0.5])
@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize("structure_fields", [(), ("groups",), ("time",), ("groups", "time")])
def test_the_holdout_has_the_requested_fraction(fraction, class_count, structure_fields):
    groups, y = np.arange(2000) // 10, (np.arange(2000) % 5 == 0).astype(int)
    training_rows, holdout_rows = RowStructure(**dict.fromkeys(structure_fields, groups)).split_holdout(
        make_data(y, class_count), fraction, 0
    )
    assert len(holdout_rows) == round(2000 * fraction)
    assert sorted([*training_rows, *holdout_rows]) == list(range(2000))
    assert not class_count or y[holdout_rows].mean() == pytest.approx(0.2)
    assert not structure_fields or set(groups[training_rows]).isdisjoint(groups[holdout_rows])
    assert "time" not in structure_fields or training_rows.max() < holdout_rows.min()


@given(SEEDS)
def test_a_holdout_of_uneven_groups_has_both_classes_on_both_sides(seed):
    sizes = np.random.default_rng(seed).integers(5, 50, 40)
    groups = np.arange(40).repeat(sizes)
    y = (groups < 2).astype(int)
    training_rows, holdout_rows = RowStructure(groups).split_holdout(make_data(y), 0.3, seed)
    assert set(y[training_rows]) == set(y[holdout_rows]) == {0, 1}
    assert len(holdout_rows) / len(y) == pytest.approx(0.3, abs=0.02)
