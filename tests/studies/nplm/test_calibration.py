from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.studies.nplm import reference as reference_module


@pytest.mark.parametrize("settings", [{}, {"reference_size": 500, "expected": 100}, {"sigma": None, "centres": 40}])
def test_a_loaded_calibration_reproduces_the_run(run_job, settings):
    tests = run_job(**settings).tables["tests"].set_index("batch")
    Path("reference.csv").unlink()
    calibration, unit_paths = lhcml_dist.load_calibration("out"), set(Path("out/units").iterdir())
    for name in tests.index:
        frame = pd.read_csv(f"runs/{name}")
        for batch in (f"runs/{name}", frame[["b", "a"]].rename(columns=str.upper), frame.to_numpy()):
            verdict = calibration.judge(batch)
            assert (verdict.t, verdict.p_value) == pytest.approx(tuple(tests.loc[name, ["t", "p_value"]]), rel=1e-6)
    assert set(Path("out/units").iterdir()) == unit_paths
    assert calibration.judge(frame[:50]).top_feature == "b"
    assert calibration.judge(pd.concat([frame] * 8)).p_value < 0.01
    with pytest.raises(InputError, match="no column 'b'"):
        calibration.judge(frame[["a"]])


def test_the_reference_is_hashed_once(run_job, rng, monkeypatch):
    run_job()
    calibration = lhcml_dist.load_calibration("out")
    monkeypatch.setattr(reference_module, "compute_cache_key", None)
    assert calibration.judge(rng.normal(size=(100, 2))).size == 100


def test_a_damaged_calibration_is_refused(run_job):
    run_job()
    Path("out/calibration.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"calibration\.npz is missing or damaged"):
        lhcml_dist.load_calibration("out")
