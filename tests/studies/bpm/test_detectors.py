from pathlib import Path

import pytest

from lhcml_dist.studies.bpm.simulate import simulate_kick
from tests.support.kicks import (
    convert_to_frames,
    run_bpm,
)


@pytest.mark.parametrize("method", ["paper", "dbscan", "lof"])
def test_the_published_detectors_find_a_gross_fault_deterministically(rng, method):
    planes = simulate_kick(rng, 300, 200)
    planes[0].positions[20] *= 0.02
    planes[0].positions[20] += rng.normal(0, 0.085, 200)
    first = run_bpm(convert_to_frames(planes), method=method).tables["bpms"]
    assert first["faulty"][20]
    assert first["faulty"].mean() < 0.1
    assert first.equals(run_bpm(convert_to_frames(planes), "other", method=method).tables["bpms"])


def test_omc3_reads_the_lists(rng):
    reader = pytest.importorskip("omc3.scripts.bad_bpms_summary")
    planes = simulate_kick(rng, 300, 100)
    planes[0].positions[3, 5] = 0
    run_bpm(convert_to_frames(planes), method="paper")
    faults = reader.read_harpy_bad_bpms_file(Path("out/bad_bpms/x.bad_bpms_x")).set_index("NAME")
    assert faults["REASONS"][planes[0].names[3]] == ["EXACT_ZERO"]
    assert len(reader.read_iforest_bad_bpms_file(Path("out/bad_bpms/bad_bpms_iforest_y.tfs")))
