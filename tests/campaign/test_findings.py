from dataclasses import replace
from pathlib import Path

import pytest

from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.studies.nplm import nightly as nplm_nightly
from tests.support.campaigns import FAST_TUBES, get_due_partitions, write_campaign, write_reference, write_run


def test_many_good_runs_give_no_finding():
    write_reference()
    for number in range(300):
        write_run(number)
    outcome = run_campaign(write_campaign(stages={"tubes": FAST_TUBES | {"toys": 1000, "max_toys": 10000}}))
    assert (open_campaign("results").inputs("tubes")["value"] < 0.01).any()
    assert outcome["findings"] == []


def test_each_job_gets_its_share_of_alpha(monkeypatch):
    monkeypatch.setattr(nplm_nightly, "NIGHTLY", replace(nplm_nightly.NIGHTLY, max_inputs_per_run=2))
    write_reference()
    for number in range(5):
        write_run(number)
    file = write_campaign(
        stages={"first": FAST_TUBES, "second": FAST_TUBES | {"data": "runs/run_[012].csv"}}, alpha=0.04
    )
    run_campaign(file)
    published = open_campaign(file)
    for stage in published.stages:
        for result_id, batch_count in published.inputs(stage)["result"].value_counts().items():
            assert published.manifest(stage, result_id)["settings"]["alpha"] / batch_count == pytest.approx(0.04 / 8)
    write_run(5)
    assert get_due_partitions(file) == {("first", "new"): ["run 5"]}


def test_a_batch_beyond_all_toys_is_never_reported_as_good():
    write_reference()
    for number in range(40):
        write_run(number, shift=3 if number == 7 else 0)
    file = write_campaign(stages={"tubes": FAST_TUBES | {"toys": 50, "max_toys": 50}})
    texts = {finding["input"]: finding["text"] for finding in run_campaign(file)["findings"]}
    assert "run_7.csv" in texts
    assert all(text.startswith("undecided") for text in texts.values())
    assert "No new findings" not in Path("results/report.html").read_text()
    outcome = run_campaign(write_campaign(stages={"tubes": FAST_TUBES | {"toys": 50, "max_toys": 5000}}))
    assert [finding["input"] for finding in outcome["findings"]] == ["run_7.csv"]
    assert (open_campaign(file).inputs("tubes")["finding"] != "").sum() == 1
