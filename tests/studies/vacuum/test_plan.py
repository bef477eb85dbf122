from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.engines.resources import GB, Resources
from lhcml_dist.studies.base import find_study
from lhcml_dist.studies.vacuum import training
from lhcml_dist.studies.vacuum.settings import VacuumSettings

RUN_OPTIONS = {"workers": 0, "report": False}


def test_planning_rejects_labels_without_a_fill_column(fill_paths):
    settings = VacuumSettings(data=fill_paths, labels=pd.DataFrame({"gauge": ["VG.1.PR"], "label": [1]}))
    with pytest.raises(lhcml_dist.InputError, match="no column 'fill'"):
        find_study("vacuum").plan(settings, Resources(2, 8 * GB))


def test_a_model_trained_with_the_intensity_requires_it(simulation_directory, fill_paths, monkeypatch):
    monkeypatch.setattr(training, "_ENSEMBLE_MEMBERS", ("lr", "svm"))
    lhcml_dist.run(simulation_directory / "job.yaml", "model", workers=0)
    assert "Validation" in Path("model/report.html").read_text()
    pd.read_csv(fill_paths[0], index_col=0).filter(like=".PR").to_csv("fill_1.csv")
    with pytest.raises(lhcml_dist.InputError, match="needs the beam's intensity, which fill 1 lacks"):
        lhcml_dist.run("vacuum", data="fill_1.csv", model="model", **RUN_OPTIONS)
    assert (
        "without the beam's intensity" in lhcml_dist.run("vacuum", data="fill_1.csv", **RUN_OPTIONS).summary["notes"][0]
    )
