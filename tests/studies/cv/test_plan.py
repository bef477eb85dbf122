"""Results, planning and input errors of the cv study."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline

import lhcml_dist
from lhcml_dist.engines.resources import Resources
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.runner import prepare_job
from tests.support.model_selection import make_table, run_cv, score_with_scikit_learn
from tests.support.reference_implementations import create_scikit_learn_models


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
def test_an_imported_estimator_scores_as_in_scikit_learn(workers):
    name, params = "sklearn.ensemble.ExtraTreesClassifier", {"ExtraTreesClassifier": {"n_estimators": 9}}
    scores = run_cv(make_table(), models=[name, "nn"], params=params, repeats=2, workers=workers).tables["scores"]
    for metric in ("precision", "roc_auc"):
        expected = score_with_scikit_learn(ExtraTreesClassifier(9, random_state=0), make_table(), metric, 2)
        np.testing.assert_allclose(scores.loc[scores["model"] == name, metric], expected)


def test_regression_with_imported_and_built_in_models():
    frame, models = make_table(1000, 0), ["sklearn.linear_model:Ridge", "nn", "svm", "rf", "gb", "ensemble"]
    scores = run_cv(frame, models=models, metric="mae").tables["scores"]
    np.testing.assert_allclose(scores["r2"][:4], score_with_scikit_learn(Ridge(), frame, "r2", 1, RepeatedKFold))
    means = scores.groupby("model", sort=False)["r2"].mean()
    assert (means[1:] > means.iloc[0] + 0.1).all()
    assert lhcml_dist.load("out").summary["best_model"] in ("nn", "ensemble", "svm")


def test_the_ensemble_reuses_the_fits_of_its_members():
    names = ["lr", "svm", "dt"]
    run_cv(make_table(), models=names)
    summary, tables = run_cv(make_table(), models=[*names, "ensemble"])
    assert summary["units"]["computed"] == 0
    voting = VotingClassifier([(name, create_scikit_learn_models()[name]) for name in names])
    expected = score_with_scikit_learn(voting, make_table(), "accuracy")
    np.testing.assert_allclose(tables["scores"].query("model == 'ensemble'")["accuracy"], expected)


def test_groups_prevent_leakage(rng):
    fill = np.arange(600) // 15
    frame = pd.DataFrame({"fill": fill, "marker": rng.random(40)[fill], "label": rng.integers(2, size=40)[fill]})
    assert run_cv(frame, models="dt", exclude="fill").summary["best_score"] > 0.95
    assert run_cv(frame, models="dt", groups="Fill").summary["best_score"] < 0.75


def test_selection_finds_the_informative_features_despite_text_and_missing_values(rng):
    frame = make_table(1500).assign(mode=rng.choice(["ramp", "flat top"], 1500))
    frame["label"] = frame["label"].map({0: "Good", 1: "bad"})
    frame.loc[::17, "c"] = np.nan
    settings = {"models": "lr,gb", "params": {"gb": {"n_estimators": 40}}, "metric": "roc_auc", "positive": "BAD"}
    summary, tables = run_cv(frame, selection=True, learning_curves=True, report=True, **settings)
    assert sorted(summary["selected"]) == ["a", "b", "c"]
    assert summary["classes"] == ["Good", "bad"]
    assert tables["importance"].query("rank == 1")["feature"].tolist() == ["a", "a"]
    rho = tables["spearman"].query("first == 'a' and second == 'near_a'")["rho"].item()
    assert rho == pytest.approx(stats.spearmanr(frame["a"], frame["near_a"]).statistic)
    curve = tables["learning"].query("model == 'gb'")["test"]
    assert curve.iloc[-1] > curve.iloc[0] + 0.02
    assert Path("out/report.html").read_text().count("<img") == 4


def test_nested_estimators_are_seeded():
    pipeline = make_pipeline(ExtraTreesClassifier(3))
    first, second = (run_cv(make_table(), out, models=[pipeline]).tables["scores"] for out in ("first", "second"))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"label": 1}, {}, "one class only"),
        ({"label": [0] * 3 + [1] * 297}, {}, "class '0' has 3 rows, too few for folds=4"),
        ({"label": [np.nan] + [0, 1, 1] * 99 + [0, 0]}, {}, "no value in row 1"),
        ({"a": ["oops", *map(str, range(299))]}, {}, "'oops' in row 1"),
        ({"a": np.inf}, {}, "infinite"),
        ({}, {"models": "sklearn.svm.SVR"}, "not a classifier"),
        ({}, {"metric": "rmse"}, "no 'rmse' for this task"),
        ({"a": [np.nan, 1] * 150}, {"models": "sklearn.svm.SVC"}, "no missing values"),
        ({"t": range(300), "g": np.arange(300) % 8}, {"time": "t", "groups": "g"}, "overlap in time"),
        ({"fill": [1, 2] * 150}, {"groups": "fill"}, "folds=4"),
    ],
)
def test_invalid_data_is_rejected_and_leaves_no_run_directory(columns, settings, message):
    with pytest.raises(lhcml_dist.InputError, match=message):
        run_cv(make_table().assign(**columns), **settings)
    assert not Path("out").exists()


def plan_cv(gpu_count=0, **settings):
    job = load_job("cv", {"data": "table.csv", "label": "label", **settings})
    return prepare_job(job, Resources(4, 10**11, gpu_count)).plan


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "lable"}, "Did you mean 'label'?"),
        ({"groups": "fill"}, "has no column 'fill'"),
        ({"data": ["table.csv", "narrow.csv"]}, "narrow.csv has no column 'b'"),
        ({"params": {"svm": {"gama": 1}}}, "Did you mean 'gamma'?"),
        ({"params": {"svm": {"C": -1}}}, "'C' parameter"),
        ({"params": {"sv": {"C": 1}}}, "Did you mean 'svm'?"),
        ({"params": {"rf": {"max_features": "sqrt"}}}, "'max_features' parameter"),
        ({"models": "sklearn.svm.Nothing"}, "cannot import"),
        ({"models": "missing.py:Model"}, "cannot import"),
        ({"models": "sklearn.svm.SVR", "task": "classification"}, "not a classifier"),
        ({"models": "svn"}, "Did you mean 'svm'?"),
        ({"metric": "precison"}, "Did you mean 'precision'?"),
        ({"models": "dt", "device": "cuda"}, "cuda was asked for"),
    ],
)
def test_invalid_settings_are_rejected_by_the_plan(settings, message):
    make_table().to_csv("table.csv", index=False)
    make_table().drop(columns="b").to_csv("narrow.csv", index=False)
    with pytest.raises(lhcml_dist.InputError, match=re.escape(message)):
        plan_cv(**settings)


def test_the_plan_estimates_memory_without_reading_the_table(monkeypatch):
    monkeypatch.setattr("lhcml_dist.model_selection.table_input.join_tables", pytest.fail)
    make_table(1000).to_csv("table.csv", index=False)
    make_table(2000).to_parquet("second.parquet")
    extra_memory = plan_cv(data=["table.csv", "second.parquet"]).needs.driver_memory - plan_cv().needs.driver_memory
    assert extra_memory == 3 * 2000 * 6 * 8


@pytest.mark.parametrize(("models", "expected"), [("dt,gb,sklearn.svm.SVC", 0), ("dt,nn", 1), ([Ridge()], 1)])
def test_only_networks_and_user_code_request_gpus(models, expected):
    make_table().to_csv("table.csv", index=False)
    assert plan_cv(1, models=models, device="cuda").needs.gpus_per_worker == expected
