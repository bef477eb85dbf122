"""The bpm study on measured LHC and SuperKEKB data."""

import h5py
import numpy as np
import pytest
import tfs

from lhcml_dist import InputError
from lhcml_dist.formats.kicks import read_turns
from lhcml_dist.formats.sources import Source
from tests.support.kicks import (
    get_fault_flags,
    inject_faults,
    list_faults,
    run_bpm,
    run_bpm_on_kick,
    score_detection,
)


def test_the_real_doros_file_is_read(public_data, monkeypatch):
    path = public_data / "doros/test_doros.h5"
    planes = read_turns(Source(path.name, path))
    with h5py.File(path) as file:
        for turns, dataset in zip(planes, ("hor", "ver"), strict=True):
            expected = [file[name][f"{dataset}OscillationData"][:] for name in turns.names]
            np.testing.assert_array_equal(turns.positions, expected)
    monkeypatch.setattr("lhcml_dist.formats.kicks.read_turns", lambda source: planes)  # parsing takes seconds
    with pytest.raises(InputError, match="beam 1 has 2 working monitors of 2"):
        run_bpm(path)


def test_a_real_kick_keeps_its_verdicts_when_padded(public_data, rng):
    path = public_data / "accelerator/optics/tbt_other/unsynced.sdds"
    planes, shifts = read_turns(Source(path.name, path)), rng.integers(-2, 3, 66)
    for turns in planes:
        for row, shift in zip(turns.positions, shifts, strict=True):
            row[slice(shift) if shift >= 0 else slice(shift, None)] = 0
    assert list_faults(run_bpm_on_kick(planes)) == list_faults(run_bpm(path, turns=[2, 2046]))


def test_faults_injected_into_measured_kicks_are_found(public_data, rng):
    files = sorted((public_data / "accelerator/optics/tbt_2024").iterdir())[::3]
    baseline = run_bpm(files)
    bpms = baseline.tables["bpms"]
    truth = inject_faults(files, bpms, "injected", rng)
    recall, changed_fraction = score_detection(get_fault_flags(baseline), get_fault_flags(run_bpm("injected")), truth)
    assert recall.mean() >= 0.95
    assert changed_fraction <= 0.01
    expected = tfs.read(public_data / f"accelerator/optics/lin_2024_derived/{files[0].name}.linx", index="NAME")
    actual = bpms[(bpms["file"] == files[0].name) & (bpms["plane"] == "x")].set_index("name").loc[expected.index]
    assert (actual["amplitude"] / expected["AMPX"]).median() == pytest.approx(1, abs=0.005)
    assert actual["tune"].median() == pytest.approx(expected["TUNEX"].median(), abs=2e-5)
    assert len(read_turns(Source("other", public_data / "accelerator/optics/tbt_other/unsynced.sdds"))[0].names) == 66


def test_real_harmonic_analyses_are_scored(public_data):
    data_directory = public_data / "accelerator/optics"
    summary = run_bpm(data_directory / "lin_2012", report=True).summary
    assert (summary["files"], len(summary["set_aside"])) == (11, 1)
    table = tfs.read(next((data_directory / "lin_2024_derived").glob("*17_41*.linx")))
    assert not run_bpm(table).tables["bpms"]["faulty"].any()
    table.loc[10, "TUNEX"] += 3e-4
    table.loc[20, "NOISE"] *= 6
    table.loc[30, "PK2PK"] *= 4
    assert np.flatnonzero(run_bpm(table).tables["bpms"]["faulty"]).tolist() == [10, 20, 30]
