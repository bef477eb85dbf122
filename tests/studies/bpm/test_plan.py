from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources
from lhcml_dist.formats.kicks import write_turns
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.bpm.plan import plan
from lhcml_dist.studies.bpm.settings import BpmSettings
from lhcml_dist.studies.bpm.simulate import simulate_kick
from tests.support.kicks import (
    INDEX_COLUMNS,
    run_bpm,
)


def test_simulated_faults_are_found_each_with_its_reason():
    summary, tables = lhcml_dist.run(
        write_simulation("bpm", Path("sim"), {"turns": 400, "faulty": 0.08}), denoise=True, workers=0
    )
    truth, bpms = (
        pd.read_csv("sim/truth.csv").set_index(INDEX_COLUMNS)["fault"],
        tables["bpms"].set_index(INDEX_COLUMNS),
    )
    assert bpms["faulty"][truth.index].mean() > 0.97
    assert not bpms["faulty"].drop(truth.index).any()
    phrases = {"noise": "Noisy", "spikes": "Spiky", "tune": "Tune", "frozen": "froze", "step": "Step", "zeros": "zero"}
    assert np.mean([phrases[fault] in bpms["reason"][key] for key, fault in truth.items()]) > 0.9
    persistent_names = (
        truth.groupby(["plane", "name"]).size().loc[lambda counts: counts == 4].index.get_level_values("name")
    )
    assert (
        set(persistent_names) <= set(summary["persistent"]) == set(Path("sim/results/bad_bpms.txt").read_text().split())
    )
    lines = Path("sim/results/bad_bpms/kick_1.sdds.bad_bpms_y").read_text().splitlines()
    assert [line.split()[0] for line in lines] == list(
        bpms.query("file == 'kick_1.sdds' and plane == 'y' and faulty").index.get_level_values("name")
    )
    denoised_bpms = run_bpm("sim/results/denoised/kick_1.sdds").tables["bpms"].set_index(INDEX_COLUMNS)
    healthy_index = denoised_bpms.index[~bpms["faulty"][denoised_bpms.index]]
    assert denoised_bpms["noise"][healthy_index].median() < 0.01 * bpms["noise"].median()
    np.testing.assert_allclose(denoised_bpms["amplitude"][healthy_index], bpms["amplitude"][healthy_index], rtol=0.06)


def test_bad_files_are_set_aside_with_their_reason(rng):
    planes = simulate_kick(rng, 40, 100)
    write_turns(Path("in/good.sdds"), planes)
    write_turns(
        Path("in/few.sdds"), [turns._replace(names=turns.names[:5], positions=turns.positions[:5]) for turns in planes]
    )
    Path("in/truncated.sdds").write_bytes(Path("in/good.sdds").read_bytes()[:9000])
    Path("in/empty.linx").write_text("* NAME TUNEX AMPX\n$ %s %le %le\n")
    reasons = {Path(entry["input"]).name: entry["reason"] for entry in run_bpm("in").summary["set_aside"]}
    assert len(reasons) == 3
    assert "5 working monitors" in reasons["few.sdds"]
    assert "cut short" in reasons["truncated.sdds"]
    with pytest.raises(InputError, match="header but no monitors"):
        run_bpm("in/empty.linx")
    with pytest.raises(InputError, match="other beam"):
        run_bpm("in/good.sdds", model=pd.DataFrame({"NAME": np.char.replace(planes[0].names, "B1", "B2"), "S": 1.0}))


def test_a_campaign_scores_only_the_new_kick(rng):
    stage = "{study: bpm, files: in, report: false}"
    Path("night.yaml").write_text(f"out: results\nsettle_seconds: 0\nstages:\n  monitors: {stage}\n")
    for number in (1, 2):
        write_turns(Path(f"in/kick_{number}.sdds"), simulate_kick(rng, 40, 100))
        assert lhcml_dist.run_campaign("night.yaml", workers=0)["units"]["computed"] == 1
    assert len(lhcml_dist.open_campaign("results").table("monitors", "bpms")) == 160
    assert len(list(Path("results/results").rglob("kick_2.sdds.bad_bpms_x"))) == 1


def test_planning_reads_only_the_header_of_the_model(rng):
    write_turns(Path("kick.sdds"), simulate_kick(rng, 16, 64))
    Path("model.csv").write_text("name,s\nBPM.1,not a number\n")
    settings, resources = BpmSettings(files="kick.sdds", model="model.csv"), Resources(1, 10**10)
    assert list(plan(settings, resources).inputs) == ["files", "model"]
    with pytest.raises(InputError, match="where a number is needed"):
        run_bpm("kick.sdds", model="model.csv")
    Path("model.csv").write_text("name,betx\nBPM.1,30\n")
    with pytest.raises(InputError, match="no column 's'"):
        plan(settings, resources)
