import shutil
from pathlib import Path

import pandas as pd

import lhcml_dist
from tests.conftest import ROOT


def test_a_format_1_calibration_reproduces_its_p_values_from_the_stored_toys():
    sample = ROOT / "storage/samples/v1/nplm"
    shutil.copytree(sample / "results", "results")
    unit_paths = set(Path("results/units").iterdir())
    calibration, (test,) = (
        lhcml_dist.load_calibration("results"),
        lhcml_dist.load("results").tables["tests"].itertuples(),
    )
    assert calibration.judge(sample / "runs" / test.batch).p_value == test.p_value
    assert set(Path("results/units").iterdir()) == unit_paths

    assert calibration.judge(pd.read_csv(sample / "runs" / test.batch)[:30]).toys == 100
    assert set(Path("results/units").iterdir()) > unit_paths
