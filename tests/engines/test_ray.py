"""The actor pool, on a real Ray cluster."""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.engines.ray_pool import RayPool
from lhcml_dist.engines.resources import GB, Needs, Resources, size_pool
from lhcml_dist.engines.worker import Failure
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.store.progress import read_status
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import Setup, TaskResources, Unit
from tests.support.engine import create_work
from tests.support.processes import (
    assert_loopback_only,
    build_trace_prefix,
    count_completed_units,
    filter_running,
    get_listening_addresses,
    is_loopback,
    start_command,
    wait_until,
)

pytestmark = pytest.mark.ray

LONG_JOB = [
    "run",
    "nplm",
    "reference=reference.csv",
    "data=runs",
    "toys=6000",
    "max_toys=7000",
    "sigma=2",
    "report=false",
]


@pytest.fixture(scope="class")
def work(tmp_path_factory):
    with create_work(tmp_path_factory.mktemp("work"), 2) as work:
        yield work


class TestPool:
    def test_actors_keep_state_share_inputs_and_use_one_thread(self, work):
        def use_state(state):
            import torch

            state["uses"] += 1
            facts = [os.getpid(), state["uses"], state["array"].flags.writeable, torch.get_num_threads()]
            return {"facts": np.array(facts), "home": np.array(os.environ["HOME"])}

        setup = Setup("state", lambda array: {"array": array, "uses": 0}, (np.arange(10**6),))
        results = work.compute("stage", [Unit(f"use{index}", use_state, (), setup) for index in range(12)]).values()
        facts = pd.DataFrame([result["facts"] for result in results], columns=["pid", "uses", "copied", "threads"])
        assert facts["pid"].nunique() == 2
        assert os.getpid() not in set(facts["pid"])
        assert facts.groupby("pid")["uses"].max().sum() == 12
        assert not facts["copied"].any()
        assert set(facts["threads"]) == {1}
        assert {result["home"].item() for result in results} == {str(Path.home())}

    def test_a_killed_actors_unit_is_retried_and_a_fatal_unit_fails(self, work, tmp_path):
        def kill_worker(marker, always):
            if always or not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return {"answer": np.array(42)}

        units = [
            Unit("once", kill_worker, (tmp_path / "a", False)),
            Unit("always", kill_worker, (tmp_path / "b", True)),
        ]
        results = {
            unit.key: result
            for unit, result in work.iterate_outcomes("stage", [*units, Unit("raises", divmod, (1, 0))])
        }
        assert results["once"]["answer"] == 42
        assert "died 3 times" in results["always"].reason
        assert isinstance(results["raises"], Failure)
        assert work.store.get("raises") is None

    def test_a_unit_cannot_mistake_a_schedulers_signal_for_its_own_failure(self, work, tmp_path):
        def receive_sigterm(marker):
            try:
                if not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGTERM)
                    time.sleep(5)
            except SystemExit:
                return {"state": np.array("failed")}
            return {"state": np.array("complete")}

        assert work.compute("", [Unit("stopped", receive_sigterm, (tmp_path / "a",))])["stopped"]["state"] == "complete"

    def test_short_units_go_in_batches_and_a_death_is_blamed_on_one(self, work):
        def return_index(index):
            return os.kill(os.getpid(), signal.SIGKILL) if index == 400 else {"at": np.array(index)}

        results = {
            unit.key: result
            for unit, result in work.iterate_outcomes("", [Unit(str(n), return_index, (n,)) for n in range(900)])
        }
        assert results.pop("400").fatal
        assert {key: str(result["at"]) for key, result in results.items()} == {
            str(n): str(n) for n in range(900) if n != 400
        }

    def test_a_client_needs_the_token(self, work):
        import ray

        work.compute("stage", [Unit("start", dict, ())])
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        assert Path(ray._private.worker._global_node.get_temp_dir_path()).parent.stat().st_mode & 0o77 == 0
        script = f"from ray._raylet import GcsClient; GcsClient(address='{address}').get_all_job_info(timeout=5)"
        for environment, is_admitted in [({}, True), ({"RAY_AUTH_TOKEN": "0" * 64}, False)]:
            process = subprocess.run(
                [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, timeout=90
            )
            assert (process.returncode == 0) == is_admitted, process.stderr
        assert re.search(rb"(?i)authenticat|token", process.stderr + process.stdout)


def test_one_pool_places_tasks_by_their_resources(tmp_path):
    """Ray is told of a GPU, which need not exist."""

    def report_placement(seconds):
        time.sleep(seconds)
        return {"placement": np.array(f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')}")}

    def compute_placements(name, count, resources, seconds=0.0):
        units = [Unit(f"{name}{index}", report_placement, (seconds,), resources=resources) for index in range(count)]
        return {result["placement"].item() for result in work.compute(name, units).values()}

    pool = size_pool(Resources(2, 4 * GB, 1), Needs(GB, GB, 1), None)
    with create_work(tmp_path, pool.workers, pool) as work:
        (gpu_worker,) = compute_placements("gpu", 2, TaskResources(gpu=True))
        assert gpu_worker.endswith(" 0")
        attempts = itertools.count()
        wait_until(lambda: len(compute_placements(f"cpu{next(attempts)}-", 4, TaskResources(), 0.1)) == 2)
        (cpu_worker,) = compute_placements("cpu", 6, TaskResources(), 0.1) - {gpu_worker}
        assert not cpu_worker.endswith(" 0")
        assert compute_placements("gpu again", 6, TaskResources(gpu=True), 0.1) == {gpu_worker}
        assert len(compute_placements("large", 4, TaskResources(memory=2 * GB), 0.1)) == 1


def test_the_cluster_starts_by_itself_only_for_long_work(tmp_path, monkeypatch):
    def sleep_seconds(seconds):
        time.sleep(seconds)
        return {"pid": np.array(os.getpid())}

    with create_work(tmp_path, None) as work:
        work.compute("short", [Unit(f"short{index}", sleep_seconds, (0.01,)) for index in range(5)])
        assert work.get_summary()["engine"] == "inline"
        monkeypatch.setattr(RayPool, "worthwhile_seconds", 1)
        results = work.compute("long", [Unit(f"long{index}", sleep_seconds, (0.6,)) for index in range(6)])
        assert work.get_summary()["engine"] == "ray"
        assert len({int(result["pid"]) for result in results.values()}) == 3


def test_a_run_contacts_loopback_only(small_job):
    with start_command(
        "run", "nplm", *LONG_JOB[2:4], "toys=100", "--workers", 2, prefix=build_trace_prefix("calls.log")
    ) as process:
        assert process.wait() == 0, process.stderr.read()
    assert_loopback_only("calls.log")


def test_kills_lose_nothing_and_leave_nothing(small_job):
    for workers, signal_number, unit_count in [(2, signal.SIGKILL, 3), (0, signal.SIGKILL, 5), (1, signal.SIGINT, 5)]:
        before = len(list(Path("out/units").glob("*.npz")))
        with start_command(*LONG_JOB, "--out", "out", "--workers", workers) as process:
            wait_until(
                lambda before=before, unit_count=unit_count: (
                    len(list(Path("out/units").glob("*.npz"))) >= before + unit_count
                )
            )
            assert read_status(RunDirectory("out"))["state"] == "running"
            children, listening = process.children(recursive=True), get_listening_addresses(process)
            process.send_signal(signal_number)
            process.wait()
            if signal_number == signal.SIGINT:
                assert b"the same command resumes" in process.stderr.read()
        assert bool(listening) == bool(workers)
        assert all(is_loopback(address.ip) for address in listening), listening
        wait_until(lambda children=children: not filter_running(children), 30)
        assert read_status(RunDirectory("out"))["state"] == "interrupted"
    assert count_completed_units("out") > 0
    keys = {"reference": "reference.csv", "data": "runs", "toys": 6000, "max_toys": 7000, "sigma": 2, "report": False}
    resumed, fresh = lhcml_dist.run("nplm", "out", workers=2, **keys), lhcml_dist.run("nplm", "new", workers=0, **keys)
    assert resumed.summary["engine"] == "ray"
    assert resumed.summary["units"]["reused"] >= 13
    for name, table in fresh.tables.items():
        pd.testing.assert_frame_equal(resumed.tables[name], table, rtol=1e-6)


@pytest.mark.parametrize(
    ("study", "sizes", "keys", "table"),
    [
        ("bpm", {"turns": 100, "monitors": 60}, {}, "bpms"),
        ("optics", {"cells": 3}, {"method": "paper", "regressors": "ridge", "samples": 4000, "folds": 2}, "errors"),
    ],
)
def test_the_optics_studies_give_the_same_on_workers(lhcml, study, sizes, keys, table):
    job = write_simulation(study, Path("sim"), sizes)
    lhcml("run", job, "report=false", *(f"{key}={value}" for key, value in keys.items()), "--workers", 2)
    there, here = lhcml_dist.load("sim/results"), lhcml_dist.run(job, "here", report=False, workers=0, **keys)
    assert there.summary["engine"] == "ray"
    pd.testing.assert_frame_equal(there.tables[table], here.tables[table], rtol=1e-3, atol=1e-9)
