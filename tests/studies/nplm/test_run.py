import math
from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist


def test_a_shift_is_flagged_with_more_toys(run_job):
    summary, tables = run_job()
    tests = tables["tests"].set_index("batch")
    assert summary["flagged"] == ["shifted.csv"]
    assert tests.loc["shifted.csv", "top_feature"] == "b"
    assert tests["toys"].to_dict() == {"good.csv": 200, "shifted.csv": 400}
    assert tests.loc["shifted.csv", "p_method"] != "toys"
    assert 0 < tests.loc["shifted.csv", "p_value"] <= 1 / 401
    null = tables["null"].query("toy < 200")["t"]
    assert tests.loc["good.csv", "p_value"] == ((null >= tests.loc["good.csv", "t"]).sum() + 1) / 201


def test_only_missing_units_are_computed(run_job, rng):
    settings = {"data": "runs/good.csv", "detail": 0, "max_toys": 1000}
    first = run_job(**settings)
    assert first.summary["units"] == {"computed": 3, "reused": 0, "failed": 0}
    assert run_job(**settings).summary["units"]["computed"] == 0
    extended = run_job(**settings, toys=1000)
    assert extended.summary["units"] == {"computed": 8, "reused": 3, "failed": 0}
    pd.testing.assert_frame_equal(extended.tables["null"][:200], first.tables["null"])
    assert run_job(**settings | {"data": rng.normal(size=(100, 2))}).summary["units"]["computed"] == 1
    assert run_job(**settings | {"data": rng.normal(size=(101, 2))}).summary["units"]["computed"] == 3


def test_a_changed_batch_is_tested_again_and_the_previous_results_are_archived(run_job):
    first = run_job()
    Path("runs/good.csv").write_text(Path("runs/shifted.csv").read_text())
    assert run_job().summary["flagged"] == ["good.csv", "shifted.csv"]
    assert lhcml_dist.load("out/previous/1").summary == first.summary


def test_a_changed_reference_invalidates_every_unit(run_job, rng):
    reference = rng.normal(size=(5000, 2))
    run_job(reference=reference)
    reference[-1, 0] += 1
    assert run_job(reference=reference).summary["units"]["reused"] == 0


def test_a_damaged_unit_is_computed_again(run_job):
    first = run_job()
    unit_path = sorted(Path("out/units").iterdir())[0]
    unit_path.write_bytes(unit_path.read_bytes()[:100])
    second = run_job()
    assert second.summary["units"]["computed"] == 1
    pd.testing.assert_frame_equal(second.tables["tests"], first.tables["tests"])


def test_the_toys_of_a_calibration_without_data_are_reused(run_job):
    run_job(data=None, batch_size=100, report=True)
    assert run_job(data="runs/good.csv", detail=0).summary["units"]["computed"] == 1


@pytest.mark.parametrize("text", ["a,b\n", ""])
def test_an_empty_batch_is_set_aside_or_is_a_finding(run_job, text):
    Path("runs/empty.csv").write_text(text)
    settings = {"report": bool(text), "detail": 1}  # both kinds of empty file give the same report
    summary, tables = run_job("shapes", **settings)
    assert [entry["input"] for entry in summary["set_aside"]] == ["empty.csv"]
    assert tables["tests"]["batch"].tolist() == ["good.csv", "shifted.csv"]
    summary = run_job("single", data="runs/empty.csv", **settings).summary
    assert (summary["verdict"], len(summary["set_aside"])) == ("No batch was tested: all are empty.", 1)

    summary, tables = run_job("counts", **settings, expected=100)
    assert summary["flagged"] == ["empty.csv", "shifted.csv"]
    assert "Worst: empty.csv" in summary["verdict"]
    assert "rate (0 events, 100 expected)" in summary["verdict"]
    assert tables["tests"]["p_value"][0] == pytest.approx(math.exp(-100), abs=0)
    assert lhcml_dist.load_calibration("counts").judge("runs/empty.csv").top_feature == "rate"
    assert run_job("single", data="runs/empty.csv", **settings, expected=100).summary["flagged"]


@pytest.mark.gpu
def test_a_gpu_gives_the_results_of_the_cpu(run_job):
    cpu, cuda = (run_job(device, device=device, sigma=None).tables for device in ("cpu", "cuda"))
    for name in ("tests", "null", "histograms"):
        pd.testing.assert_frame_equal(cpu[name], cuda[name], rtol=1e-4)
