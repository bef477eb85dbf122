"""Metadata from file names, and the feature store as an xarray Dataset."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

import lhcml_dist
from lhcml_dist.formats.obsbox import parse_trigger_name
from tests.support.obsbox import run_obsbox
from tests.support.reference_implementations import compute_pandas_envelopes


@pytest.mark.parametrize(
    ("name", "fill", "pickup", "utc"),
    [
        ("MD754_ADTObsBox_20151105_102511_156821.h5", None, None, "2015-11-05T09:25:11.156821"),
        ("07467_Inst_B1H_Q7_20181123_12h51m14s.h5", 7467, "Q7", "2018-11-23T11:51:14"),
        ("B2V_Q10_20220723_14h32m47s402841us.h5", None, "Q10", "2022-07-23T12:32:47.402841"),
        ("B1H_Q7_20181028_02h30m00s.h5", None, "Q7", "2018-10-28T01:30:00"),
        ("B1H_Q7_20181345_02h30m00s.h5", None, "Q7", None),
        ("mine.h5", None, None, None),
    ],
)
def test_file_name_gives_fill_pickup_and_utc_time(name, fill, pickup, utc):
    modified_ns = int(datetime(2018, 10, 28, 1, 31, tzinfo=UTC).timestamp() * 1e9)
    parsed = parse_trigger_name(name, modified_ns)
    assert (parsed.fill, parsed.pickup, parsed.time) == (fill, pickup, utc and datetime.fromisoformat(f"{utc}Z"))


def test_store_opens_in_xarray_with_metadata(rng):
    Path("raw").mkdir()
    positions = rng.normal(900, [[[10]], [[30]]], (2, 2048, 3640)).astype(">i2") * (np.arange(3640) % 1000 == 7)
    with h5py.File("raw/ADTObsBox_20151105_102511_156821.h5", "w") as file:
        file["B2/horizontal"], file["B2/vertical"] = positions
    with h5py.File("raw/07467_Inst_B1H_Q7_20181123_12h51m14s.h5", "w") as file:
        file["B1/horizontal"] = np.zeros((1024, 3564), np.int16)
    modification_times = {path: path.stat().st_mtime_ns for path in Path("raw").iterdir()}
    summary, tables = run_obsbox("raw", report=True)
    assert modification_times == {path: path.stat().st_mtime_ns for path in Path("raw").iterdir()}
    assert tables["triggers"][["beam", "plane", "bunches"]].to_numpy().tolist() == [
        [1, "H", 0],
        [2, "H", 4],
        [2, "V", 4],
    ]
    assert summary["verdict"].startswith("All quiet")
    assert set(lhcml_dist.load_detector("out").models) == {"B2H", "B2V"}
    store = lhcml_dist.open_features("out")
    assert store["features"].dims == ("series", "feature")
    assert store["slot"].values.tolist() == [7, 1007, 2007, 3007] * 2
    vertical = store.isel(series=store["plane"] == "V")["features"].sel(feature="mean")
    np.testing.assert_allclose(vertical, compute_pandas_envelopes(positions[1], 16).mean(), rtol=1e-5)
    segments = xarray.open_datatree("out/features.zarr", engine="zarr", consolidated=False).children.values()
    assert sorted(segment.sizes["series"] for segment in segments) == [0, 8]


def test_later_stages_need_no_raw_files(trigger_directory):
    expected = run_obsbox(trigger_directory).tables["anomalies"]
    assert run_obsbox(trigger_directory).summary["units"]["computed"] == 0
    shutil.rmtree(trigger_directory)
    pd.testing.assert_frame_equal(run_obsbox("out/features.zarr", "second").tables["anomalies"], expected)


def test_features_of_deleted_files_open_from_previous(trigger_directory):
    run_obsbox(trigger_directory, until="detect")
    (trigger_directory / "t0.h5").unlink()
    summary, _ = run_obsbox(trigger_directory, detector="out", until="features")
    assert "1 files of the last run" in summary["notes"][0]
    assert run_obsbox("out/previous/1", "second", detector="out", until="detect").summary["anomalies"] == 6
    assert lhcml_dist.open_features("out/previous/1").sizes["series"] == 72


def test_earlier_results_open_after_force_has_moved_the_store(trigger_directory):
    run_obsbox(trigger_directory, until="features")
    (trigger_directory / "t0.h5").unlink()
    run_obsbox(trigger_directory, until="features")
    (trigger_directory / "t1.h5").unlink()
    assert run_obsbox(trigger_directory, until="features", force=True).summary["units"]["computed"] == 4
    for path, series_count in [("out/previous/1", 72), ("out/previous/2", 60)]:
        assert lhcml_dist.open_features(path).sizes["series"] == series_count
        assert run_obsbox(path, "second", until="features").summary["series"] == series_count
