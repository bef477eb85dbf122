"""The aperture study on SixDesk's output for the LHC and HL-LHC."""

from pathlib import Path

import numpy as np
import pytest
import tfs

from lhcml_dist import InputError
from tests.support.beam_studies import run_aperture


def test_points_match_sixdesk_summaries(public_data):
    directory = public_data / "accelerator/da"
    points = (
        run_aperture(directory / "dares_hllhc10").tables["points"].groupby("angle")["da"].agg(["min", "mean", "max"])
    )
    np.testing.assert_allclose(points, np.loadtxt(next(directory.glob("dares*/*.plot")), usecols=(2, 3, 4)), atol=0.006)
    assert points.index.tolist() == list(range(5, 90, 5))
    points = run_aperture(directory / "sixdesk_60seeds").tables["points"].groupby("angle")["da"].mean()
    np.testing.assert_allclose(points, tfs.read(directory / "sixdesk_60seeds/da_per_angle.tfs")["MEANALOST1"])
    for index in range(1, 17):
        name = f"DAres.job_hllhc10_test8.62.31_60.32.5.{index}"
        Path(name).write_bytes((directory / "dares_hllhc10" / name).read_bytes())
    with pytest.raises(InputError, match="last ones missing"):
        run_aperture("DAres.*")
    assert run_aperture("DAres.*", angles=17).tables["points"]["angle"].max() == 80


@pytest.mark.parametrize("column", ["dastrap", "dawtrap"])
def test_survival_curves_match_sixdeskdb_with_end_weights(public_data, column):
    """These DA.out files predate SixDeskDB's weights of 3/2 for the first and last angle, so the test adds them."""
    directory = public_data / "accelerator/da/survival_hllhc10"
    tables = run_aperture(directory, column=column).tables
    for seed, rows in tables["curves"].groupby("seed"):
        reference, actual = (rows[rows["file"] == f"seed{seed}/{name}"] for name in ("DA.out", "DAsurv.out"))
        turns, scan = reference["turns"].to_numpy() + 100, np.loadtxt(directory / f"seed{seed}/DAsurv.out")
        edge_apertures = []  # DA.out labels a row one step of 100 turns early
        for angle in (5, 85):
            _, amplitude, survived = scan[(scan[:, 0] == angle) & (scan[:, 1] > 0)].T
            edge_apertures.append(amplitude[(survived < turns[:, None]).argmax(1) - 1])
        expected = reference["da"] + np.mean(edge_apertures, 0) * 5 / 90
        if column == "dawtrap":
            expected = (
                reference["da"] ** 4 + np.mean(np.power(edge_apertures, 4), 0) * np.sin(np.pi / 18) * np.pi / 36
            ) ** 0.25
        indices = np.searchsorted(actual["turns"], turns, side="right") - 1
        np.testing.assert_allclose(actual["da"].iloc[indices], expected, atol=1e-6)
    assert tables["studies"][["seeds", "angles"]].to_numpy().tolist() == [[6, 17]]


def test_lhc_extrapolation_beats_law_2_and_ignores_turns_past_fit_turns(public_data):
    directory = public_data / "accelerator/da/lhc_da_vs_turns/HV"
    summary, tables = run_aperture(directory, fit_turns=1e5, predict_turns=1e6, report=True)
    assert summary["error"] < 0.6 * summary["model2_error"]
    assert tables["extrapolation"].groupby("case").size().tolist() == [60] * 3
    Path("truncated").mkdir()
    for file in directory.iterdir():
        rows = np.loadtxt(file)
        np.savetxt(Path("truncated", file.name), rows[rows[:, 15] <= 1e5])
    columns = ["file", "da", "low", "high"]
    assert run_aperture("truncated").tables["extrapolation"][columns].equals(tables["extrapolation"][columns])
    with pytest.raises(InputError, match="tracked to"):
        run_aperture(directory, predict_turns=1e5)
