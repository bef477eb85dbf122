"""The ranking of vacuum gauges, against the simulated truth and on a real export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation

RUN_OPTIONS = {"workers": 0, "report": False}


@pytest.fixture(scope="module")
def job_path(tmp_path_factory):
    return write_simulation("vacuum", tmp_path_factory.mktemp("vacuum"), {"fills": 5, "gauges": 70, "heated": 0.25})


def compute_auc(result, job_path):
    gauges = result.tables["gauges"][["fill", "gauge", "score"]]
    labelled = pd.read_csv(job_path.parent / "truth.csv", dtype={"fill": str}).merge(gauges)
    assert len(labelled) == len(gauges)
    return roc_auc_score(labelled["label"], labelled["score"])


def test_the_ensemble_outperforms_the_paper_and_generalizes_to_new_fills(job_path):
    ensemble = lhcml_dist.run(job_path, "ensemble", folds=3, **RUN_OPTIONS)
    paper = lhcml_dist.run(job_path, "paper", method="paper", folds=3, trials=1, **RUN_OPTIONS)
    assert ensemble.summary["recall"] > 0.88
    assert compute_auc(ensemble, job_path) > max(0.95, compute_auc(paper, job_path))
    test_job_path = write_simulation("vacuum", Path("test"), {"fills": 2, "seed": 5})
    result = lhcml_dist.run("vacuum", data=test_job_path.parent / "fills", model="ensemble", folds=3, **RUN_OPTIONS)
    assert compute_auc(result, test_job_path) > 0.93
    assert result.tables["gauges"]["rank"].tolist() == list(range(1, 91)) * 2


def test_heated_gauges_rank_high_without_labels(job_path):
    assert compute_auc(lhcml_dist.run("vacuum", data=job_path.parent / "fills", **RUN_OPTIONS), job_path) > 0.85


def test_a_sweep_has_high_precision_on_held_out_fills(job_path):
    search = {"metric": "precision", "space": {"recall": [0.8]}, "sampler": "grid", "holdout": 0.4}
    summary, _ = lhcml_dist.run("sweep", job=job_path, **search, **RUN_OPTIONS)
    assert summary["higher_is_better"]
    assert summary["best_score"] > 0.7
    assert "on 140 labels" in summary["verdict"]


def test_scores_of_the_real_export_correlate_with_the_pressure_range(public_data):
    path = public_data / "accelerator/timber/vacuum/background_vacuum.csv"
    log_pressures = np.log10(pd.read_csv(path, index_col=0))
    scores = lhcml_dist.run("vacuum", data=path, workers=0).tables["gauges"].set_index("gauge")["score"]
    assert len(scores) == 6
    assert scores.corr(log_pressures.max() - log_pressures.min()) > 0.9
