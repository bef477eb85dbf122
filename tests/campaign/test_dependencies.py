import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.maintenance import compare_versions
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.vacuum import nightly as vacuum_nightly
from tests.support.campaigns import (
    FAST_TUBES,
    TRIGGERS,
    compute_beating_envelope,
    compute_rising_envelope,
    get_due_partitions,
    write_campaign,
    write_trigger,
)

LAR = {"study": "lar", "train": "good.csv", "data": "run_1.csv", "epochs": 1, "hidden": 4, "window": 4}


def test_a_changed_setting_recomputes_only_what_depends_on_it(file):
    run_campaign(file)
    tubes = FAST_TUBES | {"workers": 2, "device": "cpu", "report": True}
    write_campaign(stages={"triggers": TRIGGERS | {"threshold": 300}, "tubes": tubes})
    assert list(get_due_partitions(file)) == [("triggers", "threshold changed")]
    segments = set(Path("results/results/triggers/features.zarr").iterdir())
    assert run_campaign(file)["units"]["computed"] == 0
    assert set(Path("results/results/triggers/features.zarr").iterdir()) == segments
    published = open_campaign(file)
    assert published.table("triggers", "anomalies").empty
    assert published.manifest("triggers", published.inputs("triggers")["result"][0])["settings"]["threshold"] == 300
    write_trigger(7100, 0, compute_rising_envelope, "vertical")
    assert run_campaign(file)["findings"] == []
    differences = compare_versions(load_campaign(file).history, 1, 2)["stages"]["triggers"]
    assert differences["settings"]["threshold"] == [None, 300]


def test_a_fit_stays_frozen_until_refit(file):
    run_campaign(file)
    first_tests = open_campaign(file).table("tubes", "tests")
    (pd.read_csv("reference.csv") + 1).to_csv("reference.csv", index=False)
    shutil.copy("runs/run_0.csv", "runs/run_10.csv")
    write_trigger(7010, 0, compute_rising_envelope)
    write_trigger(7011, 0, compute_beating_envelope)
    outcome = run_campaign(file)
    assert "reference changed" in outcome["stages"]["tubes"]["notes"][0]
    assert open_campaign(file).table("tubes", "tests")["t"].iloc[-1] == pytest.approx(first_tests["t"][0])
    assert [finding["text"].partition(": ")[2] for finding in outcome["findings"]] == ["cluster 1", "a new shape"]
    assert run_campaign(file, refit=True, fills="7000..7003", stages="triggers")["findings"] == []
    assert set(open_campaign(file).table("triggers", "anomalies")["cluster"]) == {1, -1}
    run_campaign(file, refit=True)
    assert set(open_campaign(file).table("triggers", "anomalies")["cluster"]) == {1, 2}
    assert open_campaign(file).table("tubes", "tests")["p_value"].max() < 0.01
    assert not run_campaign(file)["published"]


def test_a_frozen_copy_depends_only_on_its_path(tubes_file):
    run_campaign(tubes_file)
    (pd.read_csv("reference.csv") + 1).to_csv("reference.csv", index=False)
    outcome = run_campaign(write_campaign(stages={"tubes": FAST_TUBES | {"sigma": 3}}))
    assert "reference changed" in outcome["stages"]["tubes"]["notes"][0]
    assert len(list(Path("results/frozen/tubes").iterdir())) == 1


def test_a_fit_survives_a_move_an_empty_directory_and_a_restored_setting(file):
    run_campaign(file)
    write_trigger(7011, 0, compute_beating_envelope)
    run_campaign(file)
    Path("moved").mkdir()
    for name in ("triggers", "runs", "results", "reference.csv", file):
        Path(name).rename(Path("moved", name))
    file = f"moved/{file}"
    assert not run_campaign(file)["published"]
    Path("moved/triggers").rename("unmounted")
    Path("moved/triggers").mkdir()
    assert "is their disk mounted" in run_campaign(file)["stages"]["triggers"]["notes"][0]
    Path("unmounted").rename("moved/triggers")
    for stages in (
        {"tubes": FAST_TUBES},
        {"triggers": TRIGGERS | {"threshold": 11}},
        {"triggers": TRIGGERS, "tubes": FAST_TUBES},
    ):
        assert run_campaign(write_campaign(file, stages))["findings"] == []
    assert set(open_campaign(file).table("triggers", "anomalies")["cluster"]) == {1, -1}
    lhcml_dist.run("obsbox", "strict", files="moved/triggers", threshold=1e6, until="detect", report=False, workers=0)
    run_campaign(write_campaign(file, {"triggers": TRIGGERS | {"detector": "../strict"}}))
    assert open_campaign(file).table("triggers", "anomalies").empty


def test_a_trained_model_is_frozen_with_its_notes_and_feeds_any_study(monkeypatch):
    write_simulation("vacuum", Path("simulated"), {"fills": 5, "gauges": 30})
    Path("simulated/fills/fill_6704.csv").rename("late.csv")
    labels = pd.read_csv("simulated/truth.csv")
    labels[labels["fill"] < 6704].to_csv("labels.csv", index=False)
    heating = {"study": "vacuum", "data": "simulated/fills", "labels": "labels.csv", "folds": 2}
    check = {"study": "cv", "data": "stage:heating/gauges", "label": "flagged", "columns": "score", "models": "dt"}
    file = write_campaign(stages={"heating": heating, "check": check | {"repeats": 1, "folds": 2}})
    assert run_campaign(file)["status"] == 0
    frozen_paths = sorted(Path("results/frozen").rglob("*"))
    Path("late.csv").rename("simulated/fills/fill_6704.csv")
    assert get_due_partitions(file) == {("heating", "new"): ["fill 6704"], ("check", "data changed"): ["all"]}
    assert [finding["partition"] for finding in run_campaign(file)["findings"]] == ["fill 6704"]
    assert sorted(Path("results/frozen").rglob("*")) == frozen_paths
    assert "the threshold keeps recall" in Path("results/report.html").read_text()
    gauges = open_campaign(file).table("heating", "gauges").astype({"fill": int}).merge(labels, on=["fill", "gauge"])
    assert (gauges["flagged"] == gauges["label"]).mean() > 0.9
    assert open_campaign(file).table("check", "scores")["accuracy"].min() > 0.9
    monkeypatch.setattr(vacuum_nightly, "NIGHTLY", replace(vacuum_nightly.NIGHTLY, incidental=["model.skops"]))
    assert not run_campaign(file)["published"]


def write_events(path, start_time, count):
    rng = np.random.default_rng(start_time)
    times = start_time + np.cumsum(np.where(np.arange(count) % 50, 0.1, 3))
    columns = {"time": times, "run": 1, "lumi_block": 1 + np.arange(count) // 200, "a": rng.normal(size=count)}
    shuffled_times = start_time + 0.1 * rng.permutation(count)
    pd.DataFrame(columns | {"timestamp": shuffled_times}).to_csv(path, index=False)


def write_good_run_list(path, last_block):
    blocks = f'<LumiBlockCollection><Run>1</Run><LBRange Start="1" End="{last_block}"/></LumiBlockCollection>'
    Path(path).write_text(f"<LumiRangeCollection><NamedLumiRange>{blocks}</NamedLumiRange></LumiRangeCollection>")


def test_lar_equals_a_fresh_job_after_each_change_of_its_training_data():
    def run_and_compare():
        assert run_campaign(write_campaign(stages={"lar": keys}))["status"] == 0
        losses = open_campaign("results").table("lar", "events")["loss"]
        shutil.rmtree("fresh", ignore_errors=True)
        job_keys = {key: value for key, value in keys.items() if key != "study"}
        expected = lhcml_dist.run("lar", "fresh", report=False, workers=0, **job_keys).tables["events"]["loss"]
        np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-6, err_msg=str(keys))
        return losses.sum()

    write_events("good.csv", 1_500_000_000, 1200)
    write_events("run_1.csv", 1_500_001_000, 200)
    write_good_run_list("good.xml", 5)
    Path("bursts.csv").write_text("start,end\n1500000010,1500000030\n")
    keys = LAR | {"columns": "a", "time": "time"}
    loss_sums = [run_and_compare()]
    for change in ({"gap": 1}, {"grl": "good.xml"}, {"bursts": "bursts.csv"}, {"time": "timestamp"}):
        keys |= change
        loss_sums.append(run_and_compare())
    write_good_run_list("good.xml", 6)
    loss_sums.append(run_and_compare())
    assert len(set(loss_sums)) == len(loss_sums)
    assert list(Path("results/results/lar").glob("*/good_runs.xml"))
    fit_count = len(list(Path("results/frozen/lar").iterdir()))
    run_campaign(write_campaign(stages={"lar": keys | {"margin": 1}}))
    assert len(list(Path("results/frozen/lar").iterdir())) == fit_count
