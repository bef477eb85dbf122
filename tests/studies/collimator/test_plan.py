from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.engines.resources import GB, Resources
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.studies.base import find_study
from lhcml_dist.studies.collimator import training

RUN_OPTIONS = {"workers": 0, "report": False}
SMALL_TRAINING = {"method": "paper", "repeats": 1, "folds": 2, "align": 0, **RUN_OPTIONS}


@pytest.fixture(scope="module")
def training_result(simulation_directory):
    return lhcml_dist.run(simulation_directory / "job.yaml", trials=1, **SMALL_TRAINING)


@pytest.fixture
def plain_table(simulation_directory):
    log = pd.read_parquet(simulation_directory / "logs/TCSG.A1L7.B1.parquet")
    log = log.set_axis(["Loss", "left", "right"], axis=1).astype(float).head(15_400)  # the first 11 stops
    log.set_axis(pd.to_datetime(log.index)).to_csv("TCSG.A1L7.B1.csv", index_label="time", sep=";")
    return "TCSG.A1L7.B1.csv"


def plan_job(simulation_directory, **overrides):
    settings = load_job(simulation_directory / "job.yaml", {}).settings.model_copy(update=overrides)
    return find_study("collimator").plan(settings, Resources(2, 8 * GB))


def test_every_model_is_tuned_and_compared(training_result):
    summary, tables = training_result
    assert set(tables["scores"]["model"]) == {"lr", "nn", "svm", "dt", "rf", "gb", "ensemble"}
    assert all(summary["params"].values())


def test_a_saved_model_scores_a_plain_table_like_the_export(simulation_directory, training_result, plain_table):
    inputs = {"model": simulation_directory / "results", "beam": simulation_directory / "beam.csv"}
    actual = lhcml_dist.run("collimator", data=plain_table, **inputs, **RUN_OPTIONS).tables["spikes"]
    expected = training_result.tables["spikes"].query("collimator == 'TCSG.A1L7.B1'").head(11)
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-6)


def test_a_saved_model_aligns_without_data(simulation_directory, training_result):
    summary, tables = lhcml_dist.run("collimator", model=simulation_directory / "results", align=1, **RUN_OPTIONS)
    assert set(tables) == {"alignment", "campaigns"}
    assert summary["verdict"].startswith("In simulation")


def test_labels_that_match_no_stop_are_rejected(plain_table):
    Path("labels.csv").write_text("time,label\n2011-01-01 00:00:00,yes\n")
    with pytest.raises(lhcml_dist.InputError, match="no label lies within"):
        lhcml_dist.run("collimator", "out", data=plain_table, labels="labels.csv", **RUN_OPTIONS)
    assert not Path("out/summary.json").exists()


def test_planning_does_not_parse_the_logs(simulation_directory):
    Path("damaged.parquet").write_text("not Parquet")
    assert set(plan_job(simulation_directory, data="damaged.parquet").inputs) == {"data", "labels", "beam"}


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("labels", "collimator,label\nTCP,1\n", "no column 'time'"),
        ("beam", "collimator,center\nTCP,0.1\n", "no column 'sigma'"),
        ("data", "loss,left\n1,2\n", "no column of times"),
    ],
)
def test_planning_rejects_a_missing_column(simulation_directory, key, content, message):
    Path("table.csv").write_text(content)
    with pytest.raises(lhcml_dist.InputError, match=message):
        plan_job(simulation_directory, **{key: "table.csv"})


def test_planning_rejects_a_model_that_needs_beam(simulation_directory, training_result):
    with pytest.raises(lhcml_dist.InputError, match="beam is missing"):
        plan_job(simulation_directory, model=simulation_directory / "results", labels=None, beam=None)


def test_simultaneous_stops_stay_on_one_side_of_every_split(simulation_directory, monkeypatch):
    Path("logs").mkdir()
    for path in (simulation_directory / "logs").iterdir():  # mirror the left jaw, so that both always stop together
        log = pd.read_parquet(path)
        log.iloc[:, 2] = -log.iloc[:, 1]
        log.to_parquet(Path("logs", path.name))
    cross_validate, calls = training.cross_validate, []

    def record_folds(work, problem, recipes, repeats, *arguments):
        calls.append((problem.data.x[:, problem.encoding.columns.index("height")], repeats[0].fold_indices))
        return cross_validate(work, problem, recipes, repeats, *arguments)

    monkeypatch.setattr(training, "cross_validate", record_folds)
    monkeypatch.setattr(training, "DEFAULT_MODELS", ("lr", "dt"))
    inputs = {"data": "logs", "labels": simulation_directory / "truth.csv"}
    _, tables = lhcml_dist.run("collimator", trials=0, holdout=0.4, **inputs, **SMALL_TRAINING)
    heights, fold_indices = calls[0]
    assert (pd.Series(fold_indices).groupby(heights).agg(["size", "nunique"]) == [2, 1]).all(axis=None)
    assert len(tables["holdout"]) == pytest.approx(0.4 * tables["spikes"]["label"].count(), abs=1)
