"""Sweeps over a model's hyperparameters."""

from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.runner import prepare_local_job
from tests.support.model_selection import get_trials_without_timing, make_table, run_sweep


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_extending_a_sweep_computes_only_the_new_trials(sampler):
    settings = {"data": make_table(), "label": "label", "model": "svm", "sampler": sampler}
    short, extended = run_sweep(trials=14, **settings), run_sweep(trials=24, **settings)
    trials, fresh_trials = map(get_trials_without_timing, (extended, run_sweep("fresh", trials=24, **settings)))
    pd.testing.assert_frame_equal(trials[:14], get_trials_without_timing(short))
    pd.testing.assert_frame_equal(trials, fresh_trials)
    assert 10 <= extended.summary["units"]["computed"] <= 12  # a new best trial is scored and refitted
    assert extended.summary["trials"]["pruned"] > 5


@pytest.mark.ray
def test_trials_do_not_depend_on_the_worker_count():
    settings = {"data": make_table(), "label": "label", "model": "gb", "trials": 14, "folds": 3}
    parallel, inline = run_sweep("parallel", workers=2, **settings), run_sweep("inline", **settings)
    pd.testing.assert_frame_equal(get_trials_without_timing(parallel), get_trials_without_timing(inline))


def test_the_holdout_set_has_the_requested_fraction():
    summary, _ = run_sweep(data=make_table(500), label="label", model="lr", trials=1, holdout=0.4)
    assert "on 200 rows that the search never saw" in summary["verdict"]


def test_a_changed_declared_input_invalidates_a_users_estimator():
    settings = {"model": "sklearn.naive_bayes.GaussianNB", "space": {"var_smoothing": 1e-9}, "trials": 1}
    for content in ("first", "second"):
        Path("weights.bin").write_text(content)
        summary, _ = run_sweep(data=make_table(), label="label", inputs="weights.bin", **settings)
        assert summary["units"]["reused"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "gb", "space": {"num_leafs": [2]}}, "Did you mean 'num_leaves'"),
        ({"model": "svm", "space": {"C": {"low": 0, "high": 1, "log": True}}}, "above 0 with log"),
        ({"model": "svm", "space": {"C": {"min": 1, "high": 2}}}, "unknown key 'min'"),
        ({"model": "svm", "space": {"kernel": ["rfb", "polyy"]}}, "'kernel' parameter"),
        ({"model": "sklearn.svm.SVC"}, "space is missing"),
        ({"model": "svm", "time": "hour"}, "has no column 'hour'"),
    ],
)
def test_invalid_settings_are_rejected_without_reading_the_table(monkeypatch, settings, message):
    monkeypatch.setattr("lhcml_dist.model_selection.table_input.join_tables", pytest.fail)
    make_table().to_csv("table.csv", index=False)
    with pytest.raises(lhcml_dist.InputError, match=message):
        prepare_local_job(load_job("sweep", {"data": "table.csv", "label": "label", **settings}))
