import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import lhcml_dist
from tests.cluster.conftest import SMALL, format_assignments, list_queue, read_calls, run_shell, wait_until_done
from tests.support.processes import wait_until

pytestmark = pytest.mark.htcondor

AWKWARD_NAME = "my runs $HOME `id` 100%"


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "transferred"])
@pytest.mark.parametrize("study", ["nplm", "cv", "sweep", "obsbox"])
def test_an_array_gives_the_local_results(study, shared, same_as_local):
    same_as_local(study, "htcondor", AWKWARD_NAME, **{"cluster.split_seconds": 0, "cluster.shared_filesystem": shared})
    members = [json.loads(file.read_text()) for file in Path().rglob("array-1/*/progress.json")]
    assert [member["units"]["done"] > 0 for member in members] == [True, True]


def test_dask_workers_give_the_local_results(same_as_local):
    summary = same_as_local("obsbox", "htcondor", AWKWARD_NAME, **{"cluster.connected": True, "cluster.cpus": 2})
    assert (summary["engine"], summary["workers"]) == ("dask", 4)


def test_dask_workers_that_never_connect_end_the_run(lhcml):
    lhcml("simulate", "obsbox", "triggers=4", "bunches=4", "--out", "job")
    only_workers = """cluster.setup=['test $# = 0 || echo a broken node', 'test $# = 0']"""
    result = lhcml(
        "run",
        "job/job.yaml",
        *format_assignments(SMALL),
        "cluster.connected=true",
        only_workers,
        "--cluster",
        "htcondor",
        status=1,
    )
    assert "end before they connect" in result.stderr
    assert "a broken node" in result.stderr


def test_code_travels_with_the_job(lhcml, held_sweep):
    keys = ["cluster.shared_filesystem=false", "cluster.split_seconds=0", "--cluster", "htcondor", "--out", "out"]
    lhcml("submit", *held_sweep, *keys, "--wait")
    assert lhcml_dist.load("out").summary["best_params"] == {"x": 0.1}
    assert not read_calls()


def test_two_jobs_use_their_own_gpus_and_one_is_cancelled(lhcml, held_sweep):
    for out in ("a", "b"):
        lhcml("submit", *held_sweep, "cluster.gpus=1", "--cluster", "htcondor", "--out", out)
    wait_until(lambda: len(read_calls()) == 10)
    assert {call[0] for call in read_calls()} == {"GPU-0", "GPU-1"}
    assert "Cancelled" in lhcml("cancel", "a").stdout
    Path("hold").unlink()
    assert wait_until_done("b").summary["trials"]["complete"] == 10
    wait_until(lambda: not list_queue())
    assert lhcml_dist.status("a")["state"] == "cancelled"


@pytest.mark.parametrize("cause", ["time", "eviction"])
def test_an_interrupted_job_resumes(lhcml, held_sweep, cause):
    lhcml(
        "submit",
        *held_sweep,
        f"cluster.time={'30s' if cause == 'time' else '1h'}",
        "--cluster",
        "htcondor",
        "--out",
        "out",
    )
    wait_until(lambda: len(read_calls()) == 5)
    if cause == "eviction":
        run_shell("condor_vacate_job -fast -constraint 'JobUniverse == 5'")
    wait_until(lambda: len(read_calls()) == 6, 200)
    Path("hold").unlink()
    assert wait_until_done("out").summary["units"]["reused"] == 4


def test_what_can_never_run_is_refused_at_once(small_job):
    for key in ({"cluster.cpus": 5}, {"cluster.gpus": 3}):
        with pytest.raises(lhcml_dist.InputError, match="no machine in the pool"):
            lhcml_dist.submit("nplm", "out", cluster="htcondor", **small_job, **key)
    with pytest.raises(lhcml_dist.InputError, match="does not take the directives"):
        lhcml_dist.submit("nplm", "out", cluster="htcondor", **small_job, **{"cluster.directives": "request_memory 4"})
    with pytest.raises(lhcml_dist.InputError, match="kinit"):
        lhcml_dist.submit("nplm", "out", cluster="lxbatch", **small_job)
    assert not Path("out").exists()


def test_a_campaign_is_scheduled_once(lhcml):
    Path("it's $(x).yaml").write_text("out: out\nstages: {a: {study: obsbox, files: nowhere}}\n")
    soon = datetime.now() + timedelta(seconds=70)
    for time in ("12:00", f"{soon:%H:%M}"):
        lhcml("campaign", "schedule", "it's $(x).yaml", "--with", "htcondor", "--at", time, "--install")
    log = Path("it's $(x).log")
    wait_until(lambda: log.exists() and "nowhere does not exist" in log.read_text(), 150, 1)
    assert len(list_queue().splitlines()) == 1
    run_shell("condor_rm -all")


def test_doctor(lhcml):
    assert "FAILED" not in lhcml("doctor", "--cluster", "htcondor", *format_assignments(SMALL)).stdout
