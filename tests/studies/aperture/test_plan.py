from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.base import find_study
from tests.support.beam_studies import make_aperture_table


def test_simulated_outliers_and_curves_are_recovered():
    summary, tables = lhcml_dist.run(write_simulation("aperture", Path("sim"), {"studies": 8, "curves": 12}), workers=0)
    confusion = tables["confusion"].set_index("detector")
    assert confusion["found"]["checked"] >= 0.9 * len(pd.read_csv("sim/truth.csv"))
    assert confusion["false"]["checked"] <= 5 < confusion["false"]["svm"] + confusion["false"]["dbscan"]
    assert (summary["curves"], len(tables["learning"])) == (12, 6)
    assert summary["error"] < 0.02
    assert summary["coverage"] > 0.8


def test_plan_rejects_a_truth_table_without_angles(rng):
    Path("truth.csv").write_text("seed,da\n1,12\n")
    study = find_study("aperture")
    with pytest.raises(InputError, match="no column 'angle'"):
        study.plan(study.settings(files=make_aperture_table(rng), truth="truth.csv"), Resources(1, 8 * 10**9))
