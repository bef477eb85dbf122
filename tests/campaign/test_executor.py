from pathlib import Path

import pytest

from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.campaign import executor
from tests.support.campaigns import (
    FAST_TUBES,
    TRIGGERS,
    get_due_partitions,
    get_input_states,
    write_campaign,
    write_run,
    write_trigger,
)


def test_a_failure_blocks_only_its_dependants_and_is_retried(file, drift_stage):
    later_stage = FAST_TUBES | {"seed": 1, "after": "tubes"}
    write_campaign(stages={"drift": drift_stage, "later": later_stage, "tubes": FAST_TUBES, "triggers": TRIGGERS})
    Path("runs/run_2.csv").write_text("a,b\n1,\n")
    Path("triggers/07009_half.h5").write_bytes(write_trigger(7008, 0).read_bytes()[:3000])
    outcome = run_campaign(file)
    assert (outcome["status"], outcome["units"]["failed"]) == (3, 2)
    assert list(get_input_states("tubes").values()) == ["done", "done", "failed", "done"]
    for stage in ("drift", "later"):
        assert list(get_input_states(stage).values()) == ["done", "done", "blocked", "done"]
    assert not run_campaign(file)["published"]
    write_run(2)
    write_trigger(7009, 0).replace("triggers/07009_half.h5")
    assert get_due_partitions(file)["drift", "its upstream results changed"] == ["run 2"]
    assert run_campaign(file)["status"] == 0
    assert open_campaign(file).table("drift", "tests")["partition"].tolist() == [f"run {number}" for number in range(4)]


def test_an_error_that_names_no_input_is_bisected_and_retried(tubes_file, monkeypatch):
    run_job, jobs = executor.run_job, []

    def run_job_or_fail(job, **options):
        jobs.append(job)
        if any(source.name in failing_names for source in job.settings.data):
            raise ZeroDivisionError("unexpected")
        return run_job(job, **options)

    monkeypatch.setattr(executor, "run_job", run_job_or_fail)
    failing_names = {write_run(number).name for number in range(32)}
    assert run_campaign(tubes_file)["status"] == 1
    assert len(jobs) < 11
    failing_names = {"run_20.csv"}
    assert run_campaign(tubes_file)["status"] == 3
    assert [name for name, state in get_input_states("tubes").items() if state != "done"] == ["run_20.csv"]
    failing_names = set()
    assert get_due_partitions(tubes_file) == {("tubes", "it failed before"): ["run 20"]}
    assert run_campaign(tubes_file)["status"] == 0


def test_force_reuses_no_cached_unit(file):
    first = run_campaign(file)
    forced = run_campaign(file, force=True)
    assert (forced["published"], forced["findings"]) == (True, [])
    assert forced["stages"]["tubes"]["units"] == first["stages"]["tubes"]["units"]
    assert forced["stages"]["triggers"]["units"]["reused"] <= first["stages"]["triggers"]["units"]["reused"]
    assert forced["stages"]["triggers"]["units"]["computed"] > 0
    assert open_campaign(file, 1).features("triggers").equals(open_campaign(file).features("triggers"))


def test_a_forced_run_that_fails_keeps_the_results(tubes_file, monkeypatch):
    def raise_disk_full(job, **options):
        raise OSError("disk full")

    run_campaign(tubes_file)
    monkeypatch.setattr(executor, "run_job", raise_disk_full)
    outcome = run_campaign(tubes_file, force=True)
    assert (outcome["status"], outcome["published"]) == (1, False)


@pytest.mark.parametrize("is_only_input", [False, True])
def test_an_empty_batch_is_noted_and_is_not_a_failure(tubes_file, is_only_input):
    if is_only_input:
        run_campaign(tubes_file)
    Path("runs/run_2.csv").write_text("a,b\n")
    assert run_campaign(tubes_file)["status"] == 0
    assert "run_2.csv: it has no events" in Path("results/report.html").read_text()
    assert get_due_partitions(tubes_file) == {}
    assert len(open_campaign(tubes_file).table("tubes", "tests")) == 2
    write_run(2)
    run_campaign(tubes_file)
    assert len(open_campaign(tubes_file).table("tubes", "tests")) == 3
