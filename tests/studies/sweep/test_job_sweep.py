"""Sweeps over another study's job."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.runner import prepare_local_job
from lhcml_dist.studies.cv.plan import CvRun
from tests.support.model_selection import (
    get_trials_without_timing,
    make_table,
    run_sweep,
    simulate_upgrade,
    write_cv_job,
)

SINGLE_TRIAL = {"space": {"seed": [1]}, "holdout": 0}


@pytest.mark.parametrize("metric", ["r2", "rmse"])
def test_the_direction_follows_the_jobs_metric(rng, metric):
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["signal", "noise"]).assign(fill=np.arange(200) // 20)
    settings = write_cv_job(frame.assign(label=frame["signal"]), metric=metric, groups="fill", folds=5)
    summary, _ = run_sweep(space={"columns": ["noise", "signal"]}, **settings)
    assert summary["best_params"] == {"columns": "signal"}
    assert summary["best_score"] == pytest.approx(float(metric == "r2"), abs=0.1)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"holdout": 0, "space": {"folds": [2]}, "report": True}, "holdout is 0"),
        ({"space": {"data": ["table.csv"]}}, "space searches data itself"),
        ({"space": {"folds": [30]}}, "too few for folds=30"),
    ],
)
def test_a_job_without_held_out_input_has_no_best_score(settings, reason):
    summary, _ = run_sweep(**write_cv_job(make_table(200)), **settings)
    assert summary["best_score"] is None
    assert summary["search_score"] > 0.6
    assert reason in summary["notes"][0]


def test_held_out_rows_do_not_select_among_a_cv_jobs_models(rng):
    """Column a predicts the label in the searched rows; in the held-out rows, the constant model is better."""
    frame = pd.DataFrame({"a": rng.normal(size=200), "order": np.arange(200)})
    frame["label"] = np.where(frame["order"] < 160, frame["a"], rng.normal(size=200))
    best_scores = []
    for models in (["dt", "sklearn.dummy.DummyRegressor"], "dt"):
        settings = write_cv_job(frame, models=models, metric="r2", time="order")
        best_scores.append(run_sweep(space={"seed": [1]}, **settings).summary["best_score"])
    assert best_scores[0] == best_scores[1] < 0


def test_the_plan_does_not_read_the_jobs_table(monkeypatch):
    monkeypatch.setattr("lhcml_dist.formats.tables.read_table", pytest.fail)
    prepare_local_job(load_job("sweep", {"space": {"folds": [2, 3]}, **write_cv_job(make_table())}))


def test_a_changed_input_invalidates_only_the_trials_that_name_it():
    settings = {"space": {"data": ["table.csv", "second.csv", "missing.csv"]}, **write_cv_job(make_table())}
    make_table(200).to_csv("second.csv", index=False)
    run_sweep(**settings)
    make_table(100).to_csv("second.csv", index=False)
    resumed, fresh = run_sweep(**settings), run_sweep("fresh", **settings)
    pd.testing.assert_frame_equal(get_trials_without_timing(resumed), get_trials_without_timing(fresh))
    assert resumed.tables["trials"]["state"].tolist() == ["complete", "complete", "failed"]
    assert (resumed.summary["units"]["computed"], resumed.summary["units"]["reused"]) == (1, 1)
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert [Path(entry["path"]).name for entry in manifest["inputs"]["data"]] == ["table.csv", "second.csv"]


def test_a_trial_is_recomputed_when_the_jobs_estimator_reads_a_changed_file():
    Path("job_model.py").write_text(
        "import numpy, sklearn.tree\n"
        "def make(): return sklearn.tree.DecisionTreeClassifier(max_depth=int(numpy.loadtxt('depth.txt')))"
    )
    settings, scores = write_cv_job(make_table(), models="job_model.py:make"), set()
    for depth in ("1", "5"):
        Path("depth.txt").write_text(depth)
        scores.add(run_sweep(**SINGLE_TRIAL, **settings).summary["search_score"])
    assert len(scores) == 2


@pytest.mark.parametrize(("library", "expected_count"), [("torch", 0), ("sklearn", 1)])
def test_an_upgrade_invalidates_the_trials_that_used_the_library(library, expected_count):
    settings = write_cv_job(make_table()) | SINGLE_TRIAL
    run_sweep(**settings)
    with simulate_upgrade(library):
        assert run_sweep(**settings).summary["units"]["computed"] == expected_count


def test_the_notes_of_the_job_and_of_its_reader_are_reported():
    frame = make_table().assign(run_number=7)
    settings = write_cv_job(frame)
    Path("table.csv").write_text("Exported by the logger\n" + frame.to_csv(index=False))
    for _ in ("fresh", "resumed"):
        reader_note, job_note = run_sweep(space={"seed": [1]}, **settings).summary["notes"]
        assert reader_note.startswith("table.csv: ")
        assert job_note.startswith("the job: left out run_number")


def test_a_trial_that_set_an_input_aside_is_reported_and_retried(monkeypatch):
    settings, execute = write_cv_job(make_table()) | SINGLE_TRIAL, CvRun.execute

    def execute_with_io_error(run):
        run.set_aside["extra.csv"] = "Input/output error"
        return execute(run)

    with monkeypatch.context() as patch:
        patch.setattr(CvRun, "execute", execute_with_io_error)
        assert run_sweep(**settings).summary["set_aside"] == [{"input": "extra.csv", "reason": "Input/output error"}]
    assert run_sweep(**settings).summary["set_aside"] == []


def test_a_trial_fails_if_the_job_file_changed_after_its_key_was_computed(monkeypatch):
    settings, execute = write_cv_job(make_table()), CvRun.execute

    def edit_job_and_execute(run):
        Path("job.yaml").write_text(Path("job.yaml").read_text().replace('"lr"', '"dt"'))
        return execute(run)

    monkeypatch.setattr(CvRun, "execute", edit_job_and_execute)
    trials = run_sweep(space={"seed": [1, 2]}, holdout=0, **settings).tables["trials"]
    assert trials["state"].tolist() == ["complete", "failed"]
    assert "job.yaml was changed during the run" in trials["error"][1]
