"""Whole runs on simulated triggers, compared with their ground truth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from lhcml_dist.studies.obsbox.signals import generate_quiet_positions
from tests.support.obsbox import OSCILLATION, TIME, TURN_COUNT, run_obsbox, write_positions


def test_simulated_events_are_detected_measured_and_clustered(simulation_directory, feature_store):
    summary, tables = run_obsbox(feature_store, report=True)
    truth = pd.read_csv(simulation_directory / "truth.csv")
    merged = truth.merge(tables["anomalies"], "outer", ["file", "slot"], suffixes=("_true", ""))
    assert merged[["kind", "score"]].notna().all(axis=None)
    assert adjusted_rand_score(merged["kind"], merged["cluster"]) == 1
    assert (merged["growth_time_s"] / merged["growth_time_s_true"]).dropna().between(0.75, 1.35).all()
    plateaus = merged[merged["kind"].isin(["saturating", "ac_dipole"])]
    np.testing.assert_allclose(plateaus["peak"], plateaus["peak_true"], rtol=0.1)
    assert tables["triggers"]["anomalous"].sum() == summary["anomalous_triggers"] == 17
    assert Path("out/report.html").read_text().count("<img") == 8


def test_paper_method_flags_the_contamination_fraction_and_its_artifacts_reproduce_it(feature_store):
    summary, tables = run_obsbox(feature_store, method="paper", contamination=0.05, report=True)
    assert summary["anomalies"] == pytest.approx(0.05 * summary["series"], abs=1)
    assert "sklearn" in summary["algorithm_versions"]
    applied = run_obsbox(feature_store, "applied", detector="out", clustering="out")
    pd.testing.assert_frame_equal(applied.tables["anomalies"], tables["anomalies"], rtol=1e-12)


@pytest.mark.parametrize("unstable_count", [1, 18, 20])
def test_single_file_gives_onsets_for_any_number_of_unstable_bunches(rng, unstable_count):
    positions = generate_quiet_positions(rng, 20, TURN_COUNT)
    positions[:unstable_count] += 60 * OSCILLATION * (TIME > 0.9)
    write_positions("raw/one.h5", positions)
    anomalies = run_obsbox("raw/one.h5").tables["anomalies"]
    assert anomalies["slot"].tolist() == list(range(unstable_count))
    np.testing.assert_allclose(anomalies["onset_turn"], 0.9 * TURN_COUNT, atol=200)
