"""Incremental extraction, invalid files, and recovery from a killed driver."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

import lhcml_dist
from tests.conftest import ROOT
from tests.support.obsbox import run_obsbox, write_positions
from tests.support.processes import (
    assert_loopback_only,
    build_trace_prefix,
    filter_running,
    get_listening_addresses,
    is_loopback,
    start_command,
    wait_until,
)


def get_segment_mtimes():
    return {path: path.stat().st_mtime_ns for path in Path("out/features.zarr").glob("*/**/*") if path.is_file()}


def test_store_is_append_only(trigger_directory):
    assert run_obsbox(trigger_directory, until="features").summary["units"]["computed"] == 6
    mtimes = get_segment_mtimes()
    assert len(mtimes) == 7 * 6
    shutil.copy("raw/t5.h5", "raw/added.h5")
    shutil.copy("raw/t5.h5", "raw/t0.h5")
    Path("raw/t1.h5").unlink()
    assert run_obsbox(trigger_directory, until="features").summary["units"] == {"computed": 2, "reused": 4, "failed": 0}
    assert mtimes.items() <= get_segment_mtimes().items()
    run_obsbox(trigger_directory, "fresh", until="features")
    xarray.testing.assert_identical(lhcml_dist.open_features("out"), lhcml_dist.open_features("fresh"))


def test_format_1_segments_are_reused_without_reading_their_files():
    """The inputs are placeholders with the recorded size and modification time. Reading one would fail."""
    sample = ROOT / "storage/samples/v1/obsbox/results"
    shutil.copytree(sample, "out")
    for metadata_path in Path("out/features.zarr").glob("*/zarr.json"):
        metadata = json.loads(metadata_path.read_text())
        for file in metadata["attributes"]["files"]:
            path = Path("raw", file["path"].partition("/triggers/")[2]).absolute()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bytes(file["size"]))
            os.utime(path, ns=(file["modified_ns"], file["modified_ns"]))
            file["path"] = str(path)
        metadata_path.write_text(json.dumps(metadata))
    assert run_obsbox("raw", until="features").summary["units"] == {"computed": 0, "reused": 3, "failed": 0}
    xarray.testing.assert_identical(lhcml_dist.open_features("out"), lhcml_dist.open_features(sample))


def test_damaged_segment_is_detected_and_rewritten(trigger_directory):
    expected = run_obsbox(trigger_directory).tables["anomalies"]
    next(Path("out/features.zarr").glob("*/features/c*")).unlink()
    with pytest.raises(lhcml_dist.InputError, match="damaged"):
        lhcml_dist.open_features("out")
    pd.testing.assert_frame_equal(run_obsbox(trigger_directory).tables["anomalies"], expected)


def test_invalid_files_are_set_aside_and_retried(trigger_directory):
    valid_bytes = Path("raw/t0.h5").read_bytes()
    Path("raw/truncated.h5").write_bytes(valid_bytes[: len(valid_bytes) // 2])
    Path("raw/empty.h5").touch()
    Path("raw/link.h5").symlink_to("missing")
    write_positions("raw/other.h5", np.ones((3, 999)), "something/else")
    write_positions("raw/short.h5", np.ones((3, 20)))
    for name in ("partial", "corrupt"):
        with h5py.File(f"raw/{name}.h5", "w") as file:
            dataset = file.create_dataset("B1/horizontal", (4096, 64), "i2", chunks=(128, 64), compression="gzip")
            dataset[: 1000 if name == "partial" else None] = 5
            dataset.id.write_direct_chunk((0, 0), b"invalid")
    summary, _ = run_obsbox(trigger_directory)
    reasons = {entry["input"].removesuffix(".h5"): entry["reason"] for entry in summary["set_aside"]}
    expected = {"truncated": "is truncated", "empty": "not an HDF5", "link": "No such file", "other": "no dataset"}
    expected |= {"short": "20 turns", "partial": "half-written", "corrupt": "damaged"}
    assert reasons.keys() == expected.keys()
    assert all(phrase in reasons[name] for name, phrase in expected.items()), reasons
    assert summary["anomalies"] == 6
    Path("raw/truncated.h5").write_bytes(valid_bytes)
    assert run_obsbox(trigger_directory).summary["anomalies"] == 7
    with pytest.raises(lhcml_dist.InputError, match=r"none of the 1 could be read.*empty\.h5"):
        run_obsbox("raw/empty.h5", "other")


@pytest.mark.dask
def test_dask_run_connects_only_to_loopback_and_exits_with_3_for_an_invalid_file(trigger_directory):
    Path("raw/empty.h5").touch()
    arguments = "run", "obsbox", "files=raw", "until=features", "--workers", 1
    with start_command(*arguments, prefix=build_trace_prefix("calls.log")) as process:
        assert process.wait() == 3, process.stderr.read()
    assert_loopback_only("calls.log")


@pytest.mark.dask
def test_killed_driver_loses_only_running_units(trigger_directory):
    for index in range(234):
        os.link(f"raw/t{index % 6}.h5", f"raw/copy{index}.h5")
    with start_command("run", "obsbox", "files=raw", "--out", "out", "--workers", 2) as process:
        wait_until(lambda: len(list(Path("out/features.zarr").glob("[!.]*/"))) >= 2)
        children, addresses = process.children(recursive=True), get_listening_addresses(process)
        process.kill()
    assert addresses
    assert all(is_loopback(address.ip) for address in addresses), addresses
    wait_until(lambda: not filter_running(children), 60)
    # The script has no __main__ guard, so a worker that imported it would print again.
    script = "import lhcml_dist\nprint('once')\nlhcml_dist.run('obsbox', 'out', files='raw', workers=1, report=False)"
    Path("resume.py").write_text(script)
    completed = subprocess.run([sys.executable, "resume.py"], capture_output=True, text=True, timeout=200, check=True)
    assert completed.stdout == "once\n"
    assert "distributed" not in completed.stderr
    resumed, fresh = lhcml_dist.load("out"), run_obsbox(trigger_directory, "fresh")
    assert resumed.summary["engine"] == "dask"
    assert resumed.summary["units"]["reused"] >= 2
    pd.testing.assert_frame_equal(resumed.tables["anomalies"], fresh.tables["anomalies"], rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.dask)])
def test_gpu_features_match_cpu(trigger_directory, workers):
    if workers:
        pytest.importorskip("dask_cuda")
    for device in ("cpu", "cuda"):
        run_obsbox(trigger_directory, device, device=device, workers=workers, until="features")
    xarray.testing.assert_allclose(*map(lhcml_dist.open_features, ("cpu", "cuda")), rtol=3e-3, atol=1e-3)
