"""Inputs and short runs for the tests of cv and sweep."""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import lhcml_dist
from lhcml_dist.model_selection.simulate import simulate_table
from lhcml_dist.runtime import libraries

_RUN_OPTIONS = {"report": False, "workers": 0}


def make_table(row_count=300, class_count=2):
    return simulate_table(row_count, class_count, 0)[0]


def run_cv(data, out="out", **settings):
    defaults = {"label": "label", "repeats": 1, "folds": 4, **_RUN_OPTIONS}
    return lhcml_dist.run("cv", out, data=data, **defaults | settings)


def run_sweep(out="out", **settings):
    return lhcml_dist.run("sweep", out, **_RUN_OPTIONS | settings)


def get_trials_without_timing(result):
    return result.tables["trials"].drop(columns="seconds")


def write_cv_job(frame, **settings):
    """Write a cv job on `frame`, and return the settings of a grid search over it."""
    frame.to_csv("table.csv", index=False)
    job = {"study": "cv", "data": "table.csv", "label": "label", "models": "lr", "repeats": 1, "folds": 3}
    Path("job.yaml").write_text(json.dumps(job | settings))
    return {"job": "job.yaml", "metric": "best_score", "sampler": "grid"}


def score_with_scikit_learn(estimator, frame, scoring, repeat_count=1, splitter_class=RepeatedStratifiedKFold):
    """Return the scores on the folds that `run_cv` uses."""
    folds = splitter_class(n_splits=4, n_repeats=repeat_count, random_state=0)
    return cross_val_score(estimator, frame.drop(columns="label").to_numpy(), frame["label"], cv=folds, scoring=scoring)


@contextmanager
def simulate_upgrade(upgraded_module):
    """Report another installed version of one library."""
    read_version = libraries._read_installed_version
    with mock.patch.object(
        libraries, "_read_installed_version", lambda module: "99" if module == upgraded_module else read_version(module)
    ):
        yield
