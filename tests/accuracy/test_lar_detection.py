"""Detection efficiency and false-alarm rate of the calorimeter study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.formats.good_runs import format_good_runs_xml, read_good_runs
from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.simulation import write_simulation
from tests.support.lar import generate_events, run_lar

SECOND_NS = 10**9


def read_grl(path):
    return read_good_runs([Source("", Path(path))])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_simulated_faults_are_detected_and_attributed(tmp_path, device):
    job_file = write_simulation("lar", tmp_path, {"good_runs": 2, "blocks": 4, "seed": 3})
    summary, tables = lhcml_dist.run(job_file, workers=0, report=False, device=device)
    windows = tables["windows"]
    for fault in pd.read_csv("truth.csv").itertuples():
        overlapping = windows[(windows["start_ns"] <= fault.end_ns) & (windows["end_ns"] > fault.start_ns)]
        longest = overlapping.loc[overlapping["events"].idxmax()]
        if fault.kind == "noise burst" and longest["events"] > 100:  # it lies within the slow fault
            continue
        assert (longest["run"], longest["channels"].split("_")[0]) == (fault.run, fault.partition)
        if fault.kind == "timing shift":
            assert longest["channels"].startswith(f"{fault.partition}_timing_mean")
            seconds = np.array([fault.start_ns + 4 * SECOND_NS, fault.end_ns - 4 * SECOND_NS]) // SECOND_NS % 86400
            expected_bad_blocks = {(fault.run, block) for block in 1 + seconds // 60}
    assert summary["recall"] == 1
    assert summary["good_time_vetoed"] < 0.001
    assert summary["time_lost"] == pytest.approx(60 / 480, rel=0.2)
    before, after = read_grl("grl.xml"), read_grl("results/good_runs.xml")
    assert {(run, block) for run in before for block in before[run] - after[run]} == expected_bad_blocks


def test_false_alarm_rate_matches_the_setting(rng):
    settings = {"train": generate_events(rng, 40_000), "data": generate_events(rng, 40_000), "false_alarms": 0.01}
    for method in ("scales", "paper"):  # the second run reuses the series and the training
        flagged = run_lar(**settings, method=method).tables["events"]["flagged"]
        assert flagged.mean() == pytest.approx(0.01, rel=0.35), method


def test_real_good_run_list_round_trips(public_data):
    grl = read_grl(public_data / "data_quality/grl/grlA.xml")
    Path("copy.xml").write_text(format_good_runs_xml(grl, "<name>"))
    assert (len(grl), read_grl("copy.xml")) == (174, grl)
