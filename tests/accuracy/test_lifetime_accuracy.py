"""The lifetime study against simulated truth and real LHC intensities."""

import numpy as np
import pandas as pd
import pytest
import tfs

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.lifetime.simulate import KNOB_NAMES, NOMINAL_SETTINGS, SimulatedMachine
from tests.support.beam_studies import run_lifetime


@pytest.fixture(scope="module")
def simulated_job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lifetime") / "simulation"
    return write_simulation("lifetime", directory, {"fills": 20, "scans": 14, "points": 20})


@pytest.mark.parametrize("method", ["process", "paper"])
def test_the_proposal_improves_a_simulated_machine(simulated_job, method):
    summary, tables = lhcml_dist.run(simulated_job, "out", method=method, folds=2, workers=0)
    machine, rows = SimulatedMachine.draw_random(0), tables["lifetimes"]
    assert len(rows) == 20 * 5 + 14 * 20
    assert np.log(rows["lifetime"] / machine.compute_lifetime(rows[KNOB_NAMES].to_numpy())).abs().median() < 0.12
    assert (rows["second"] > summary["limit"]).tolist() == machine.is_unstable(rows[KNOB_NAMES].to_numpy()).tolist()
    point = np.array([[summary["proposal"][name] for name in KNOB_NAMES]])
    assert machine.compute_lifetime(point) > 1.2 * machine.compute_lifetime(NOMINAL_SETTINGS[None])
    assert method == "paper" or not machine.is_unstable(point)


def test_real_intensities_agree_with_a_direct_calculation(public_data):
    directory = public_data / "accelerator"
    trace = tfs.read(directory / "timber/intensity/md3312_intensity.tfs")
    times = pd.to_datetime(trace["TIME"], format="%Y_%m_%d@%H_%M_%S_%f", utc=True)
    rows = run_lifetime([directory / "timber/intensity", directory / "timber/tune"], window=120).tables["lifetimes"]
    for row in rows.itertuples():
        is_in_window = times.between(row.start, row.end)
        slope = np.polyfit(
            (times[is_in_window] - row.start).dt.total_seconds() / 3600, np.log(trace["INTENSITY"][is_in_window]), 1
        )[0]
        assert row.loss_rate == pytest.approx(-slope, abs=1e-6)
    assert (rows["end"] - rows["start"]).sum() > 0.9 * (times.max() - times.min())
    assert 4 <= rows["BBQX"].count() <= 6
    fills = pd.read_csv(directory / "fills/fill_summary_2016.csv")
    by_fill = fills.groupby("fill")
    log_decay = np.log(fills["intensity_b2"] / by_fill["intensity_b2"].shift(-1))
    expected = (-by_fill["unix_s"].diff(-1) / 3600 / log_decay).set_axis(fills["unix_s"])
    rows = (
        run_lifetime(directory / "fills", beam=2, mode=["stable_beams", "sb+*"], report=True)
        .tables["lifetimes"]
        .dropna(subset="lifetime")
    )
    np.testing.assert_allclose(rows["lifetime"], expected[rows["start"].astype("int64") // 10**9], rtol=1e-6)
    assert len(rows) > 0.98 * expected[fills["moment"].str.match("sb|stable").to_numpy()].between(2, np.inf).sum()
