"""Spike classification and automatic alignment, against the simulated truth."""

import pytest

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.collimator import training


@pytest.fixture(scope="module")
def job_path(tmp_path_factory):
    return write_simulation("collimator", tmp_path_factory.mktemp("collimator"), {"stops": 700})


@pytest.fixture(scope="module")
def result(job_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_TUNING_FOLD_COUNT", 2)  # feature selection takes most of the time
        return lhcml_dist.run(job_path, repeats=1, folds=4, trials=0, align=2, workers=0)


def test_every_stop_is_detected_and_classified_with_high_precision(result):
    summary, tables = result
    assert summary["stops"] == tables["spikes"]["label"].count() == 700
    assert summary["precision"] > 0.95
    assert summary["recall"] > 0.88


def test_alignment_is_accurate_and_faster_in_parallel(job_path, result):
    sequential, parallel = result.summary["alignment"]
    errors = result.tables["alignment"]
    assert parallel["minutes"] < 0.85 * sequential["minutes"]
    assert errors["centre_error_um"].abs().median() < 15
    assert errors["angle_error_urad"].abs().median() < 50
    assert errors["sigma_error"].abs().median() < 0.03
    assert "Simulated alignment" in (job_path.parent / "results/report.html").read_text()
