import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.studies.obsbox.signals import generate_quiet_positions
from tests.support.obsbox import OSCILLATION, TIME, TURN_COUNT, run_obsbox, write_positions


def test_saved_detector_scores_new_files_and_buffers(simulation_directory, rng):
    positions = generate_quiet_positions(rng, 10, TURN_COUNT)
    positions[[2, 3]] += 400 * OSCILLATION * np.exp((TIME - 1) / 0.1)
    write_positions("new/a.h5", positions)
    write_positions("new/b.h5", positions, "B2/vertical")
    summary, tables = run_obsbox("new", detector=simulation_directory / "fitted")
    assert "no model for B2V" in summary["notes"][0]
    detector = lhcml_dist.load_detector(simulation_directory / "fitted")
    flagged = detector.judge(positions.T.round(), beam=1, plane="horizontal").query("anomalous")
    assert flagged["slot"].tolist() == [2, 3]
    np.testing.assert_allclose(flagged["score"], tables["anomalies"].query("file == 'a.h5'")["score"], rtol=1e-5)
    np.testing.assert_allclose(flagged["growth_time_s"], 0.1 * TURN_COUNT / 11245.5, rtol=0.1)
    with pytest.raises(lhcml_dist.InputError, match="B1H"):
        detector.judge(positions.T, beam=2)


def test_detector_saved_from_an_oscillating_beam_keeps_its_window_and_sensitivity(rng):
    write_positions("raw/one.h5", rng.normal(500, 10, (40, TURN_COUNT)) + 500 * OSCILLATION)
    assert run_obsbox("raw", window=4).tables["anomalies"]["slot"].tolist() == list(range(40))
    positions = rng.normal(500, 10, (20, TURN_COUNT))
    positions[3] += 60 * OSCILLATION * (TIME > 0.9)
    assert lhcml_dist.load_detector("out").judge(positions.T).query("anomalous")["slot"].tolist() == [3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 50}, "threshold has no effect"),
        ({"method": "paper"}, "the detector is of method=excursion"),
        ({"window": 8}, "window=8, but the stored features have 16"),
    ],
)
def test_settings_that_conflict_with_a_saved_detector_are_rejected(feature_store, settings, message):
    with pytest.raises(lhcml_dist.InputError, match=message):
        run_obsbox(feature_store, detector=feature_store.parent, **settings)


def test_format_1_isolation_forest_gives_the_same_scores(feature_store):
    """The frozen samples have no detector of method=paper."""
    expected = run_obsbox(feature_store, method="paper", contamination=0.05, until="detect").tables["anomalies"]
    model = lhcml_dist.load_detector("out").models["B1H"]
    members = {f"B1H.{name}": getattr(model, name) for name in ("mean", "axes", "links", "values", "threshold")}
    np.savez("format_1.npz", method="paper", window=16, format_version=1, contamination=0.05, **members)
    actual = run_obsbox(feature_store, "applied", detector="format_1.npz", until="detect").tables["anomalies"]
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)


def test_artifacts_from_the_same_run_directory_stay_in_it(feature_store):
    expected = run_obsbox(feature_store).tables["anomalies"]
    run_obsbox(feature_store, detector="out", clustering="out", until="features")
    actual = run_obsbox(feature_store, detector="out", clustering="out").tables["anomalies"]
    pd.testing.assert_frame_equal(actual, expected)
