import html
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import lhcml_dist
from lhcml_dist import open_campaign, run_campaign
from tests.conftest import ROOT
from tests.support import faults
from tests.support.campaigns import (
    FAST_TUBES,
    TRIGGERS,
    assert_same_results,
    run_from_scratch,
    write_campaign,
    write_night_inputs,
    write_reference,
    write_run,
)

NPLM_KEYS = {key: value for key, value in FAST_TUBES.items() if key != "study"}


def test_incremental_runs_equal_one_run_from_scratch():
    write_reference()
    stages = {"triggers": TRIGGERS | {"removed": "drop"}, "tubes": FAST_TUBES}
    file, night_count, findings = write_campaign(stages=stages), 12, []
    for night in range(night_count):
        write_night_inputs(night)
        if night % 5 == 4 and night > 5:
            write_run(night - 5, shift=0.01)
            Path(f"triggers/{7000 + night - 3:05}_Inst_B1H_1.h5").unlink()
        outcome = run_campaign(file)
        assert (outcome["version"], outcome["status"]) == (night + 1, 0)
        findings += [(finding["partition"], night) for finding in outcome["findings"]]
    assert_same_results(open_campaign("results"), run_from_scratch(stages=stages))
    expected = [(f"run {night}", night) for night in range(3, night_count, 7)]
    expected += [(f"fill {7000 + night}", night) for night in range(0, night_count, 4)]
    assert sorted(findings) == sorted(expected)
    single_job = lhcml_dist.run("nplm", "single", **NPLM_KEYS, report=False, workers=0)
    np.testing.assert_allclose(open_campaign(file).table("tubes", "tests")["t"], single_job.tables["tests"]["t"], 1e-6)
    assert len(open_campaign("results", 1).table("tubes", "tests")) == 1


def test_study_notes_are_shown_and_persist_through_an_idle_run(tubes_file, lhcml):
    with Path("runs/run_0.csv").open("a") as run_file:
        run_file.write("1,\n")
    (note,) = lhcml_dist.run("nplm", "single", report=False, workers=0, invalid="drop", **NPLM_KEYS).summary["notes"]
    write_campaign(stages={"tubes": FAST_TUBES | {"invalid": "drop"}})
    for is_published in (True, False):
        assert run_campaign(tubes_file)["published"] == is_published
        assert note in html.unescape(Path("results/report.html").read_text())
    assert note in lhcml("campaign", "status", tubes_file).stdout


def test_faults_lose_no_work_and_publish_no_wrong_result():
    can_mount = subprocess.run(["unshare", "--mount", "true"], check=False).returncode == 0
    fault_kinds = [kind for kind in faults.FAULT_KINDS if can_mount or kind != "disk full"]
    prefix = ["unshare", "--mount"] if can_mount else []
    arguments = [*prefix, sys.executable, "-m", "tests.support.faults", "1", *fault_kinds]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
