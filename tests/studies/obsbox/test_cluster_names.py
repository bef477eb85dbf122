import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from tests.support.obsbox import run_obsbox


def merge_truth(tables, simulation_directory):
    return tables["anomalies"].merge(pd.read_csv(simulation_directory / "truth.csv"), on=["file", "slot"])


def test_names_persist_and_label_new_anomalies(simulation_directory, feature_store):
    anomalies = merge_truth(run_obsbox(feature_store).tables, simulation_directory)
    label = anomalies.loc[anomalies["kind"] == "ac_dipole", "cluster"].iloc[0]
    path, entry = Path("out/names.yaml"), f"- name:\n  seen_as: cluster {label},"
    path.write_text(path.read_text().replace(entry, entry.replace("name:", "name: AC <dipole>  # from the logbook")))
    assert "Recognised: AC <dipole>" in run_obsbox(feature_store).summary["verdict"]
    assert path.read_text().count("- name:") == 5
    assert "# from the logbook" in path.read_text()

    settings = {"triggers": 5, "bunches": 8, "unstable": 1, "seed": 9}
    new_directory = write_simulation("obsbox", Path("new"), settings).parent
    tables = run_obsbox(new_directory / "triggers", "second", names=shutil.copy(path, "copy.yaml")).tables
    anomalies = merge_truth(tables, new_directory)
    assert anomalies["kind"].nunique() == 5
    expected = np.where(anomalies["kind"] == "ac_dipole", "AC <dipole>", "")
    assert anomalies["name"].fillna("").tolist() == expected.tolist()

    path.write_text("- name: [invalid")
    with pytest.raises(lhcml_dist.InputError, match=r"names\.yaml, line"):
        run_obsbox(feature_store)
    assert path.read_text() == "- name: [invalid"
