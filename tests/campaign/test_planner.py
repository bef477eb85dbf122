import os
import time
from pathlib import Path

import lhcml_dist
from lhcml_dist import open_campaign, run_campaign
from tests.support.campaigns import (
    CLASSIFIER,
    FAST_TUBES,
    TRIGGERS,
    call_after_each_job,
    get_due_partitions,
    get_input_states,
    write_campaign,
    write_reference,
    write_run,
)

JOINT_STAGE = CLASSIFIER | {"over": "data", "pattern": "(run)"}


def backdate_files(*paths):
    for path in paths:
        os.utime(path, (time.time() - 1000,) * 2)


def test_ranges_select_inputs_to_backfill_or_force(file):
    assert run_campaign(file, fills="7001..7002")["version"] == 1
    assert set(open_campaign(file).inputs("triggers")["partition"]) == {"fill 7001", "fill 7002"}
    assert get_due_partitions(file, runs="2..") == {("tubes", "new"): ["run 2", "run 3"]}
    run_campaign(file)
    assert get_due_partitions(file, fills="7003", force=True) == {("triggers", "forced"): ["fill 7003"]}


def test_recent_modified_and_unmounted_files(file, monkeypatch):
    backdate_files(*Path().rglob("*.*"))
    run_campaign(write_campaign(stages={"triggers": TRIGGERS, "tubes": FAST_TUBES}, settle_seconds=300))
    recent_file = write_run(4)
    assert not run_campaign(file)["published"]
    growing_file = write_run(5)
    backdate_files(recent_file, growing_file)
    write_run(0, shift=1)
    Path("runs/run_1.csv").unlink()
    call_after_each_job(monkeypatch, lambda: growing_file.write_text("a,b\n1,1\n"))
    run_campaign(file)
    done_names = [f"run_{number}.csv" for number in (1, 2, 3, 4)]
    assert get_input_states("tubes") == {"run_0.csv": "outdated", **dict.fromkeys(done_names, "done")}
    assert open_campaign(file).table("tubes", "tests")["batch"].tolist() == done_names
    Path("triggers").rename("unmounted")
    outcome = run_campaign(file)
    assert (outcome["status"], outcome["published"], len(get_input_states("triggers"))) == (2, False, 12)
    Path("triggers").mkdir()
    outcome = run_campaign(write_campaign(stages={"triggers": TRIGGERS | {"removed": "drop"}}))
    assert "is their disk mounted" in outcome["stages"]["triggers"]["error"]
    assert run_campaign(write_campaign(stages={"triggers": TRIGGERS}))["status"] == 0
    assert open_campaign(file).features("triggers").sizes["series"] == 96


def test_a_campaigns_own_results_are_not_inputs():
    write_reference()
    write_run(0)
    file = write_campaign(stages={"tubes": FAST_TUBES | {"data": "."}})
    assert [run_campaign(file)["published"] for _ in range(2)] == [True, False]
    assert list(get_input_states("tubes")) == ["runs/run_0.csv"]


def test_stale_results_of_unselected_or_blocked_inputs_are_not_done(file, drift_stage):
    joint_stage = JOINT_STAGE | {"data": "runs/run_[01].csv", "removed": "drop"}
    write_campaign(stages={"tubes": FAST_TUBES, "drift": drift_stage, "joint": joint_stage})
    assert run_campaign(file)["status"] == 0
    Path("runs/run_2.csv").write_text("a,b\n1,x\n")
    Path("runs/run_1.csv").unlink()
    run_campaign(file, stages=["tubes", "drift"])
    assert (get_input_states("drift")["run 2"], get_input_states("joint")) == ("blocked", {"run_0.csv": "outdated"})
    assert ("joint", "its settings or its partition's files changed") in get_due_partitions(file)


def test_deleting_input_files_changes_no_result(file, drift_stage):
    stages = {"tubes": FAST_TUBES, "drift": drift_stage, "joint": JOINT_STAGE}
    run_campaign(write_campaign(stages=stages))
    for number in (2, 0):
        Path(f"runs/run_{number}.csv").unlink()
        assert not run_campaign(file)["published"]
    write_run(4)
    outcome = run_campaign(file)
    assert list(get_input_states("tubes")) == [f"run_{number}.csv" for number in range(5)]
    assert "without its deleted inputs: run_0.csv, run_2.csv" in outcome["stages"]["joint"]["notes"][0]
    assert list(get_input_states("joint")) == ["run_1.csv", "run_3.csv", "run_4.csv"]
    run_campaign(write_campaign(stages=stages | {"tubes": FAST_TUBES | {"removed": "drop"}}))
    assert list(get_input_states("drift")) == ["run 1", "run 3", "run 4"]
    assert run_campaign(write_campaign(stages=stages))["units"]["computed"] == 0


def test_an_unpartitioned_stage_keeps_its_result_when_files_are_only_deleted():
    def count_rows():
        (result_id,) = open_campaign("results").inputs("whole")["result"]
        return lhcml_dist.load(f"results/results/whole/{result_id}").summary["rows"]

    paths = [write_run(number) for number in range(4)]
    file = write_campaign(stages={"whole": CLASSIFIER})
    run_campaign(file)
    paths[0].unlink()
    assert (run_campaign(file)["published"], count_rows()) == (False, 400)
    paths[1].unlink()
    write_run(4)
    assert "without its deleted inputs" in run_campaign(file)["stages"]["whole"]["notes"][0]
    assert count_rows() == 300
    paths[2].unlink()
    run_campaign(file, force=True)
    assert count_rows() == 200
    paths[3].unlink()
    run_campaign(write_campaign(stages={"whole": CLASSIFIER | {"removed": "drop"}}))
    assert count_rows() == 100
