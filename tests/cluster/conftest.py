"""These tests need a real scheduler, which cluster/test/with-slurm and with-htcondor provide."""

import os
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from tests.support.processes import wait_until

SMALL = {"cluster.nodes": 2, "cluster.cpus": 1, "cluster.memory_gb": 3.5}
JOBS = {
    "nplm": ({"reference_size": 20000, "good": 1, "faulty": 0}, {"toys": 600, "max_toys": 800, "sigma": 2}),
    "cv": ({}, {"models": ["lr", "dt"], "repeats": 4, "folds": 3}),
    "sweep": ({}, {"model": "dt", "trials": 12, "sampler": "random", "prune_after": 0}),
    "lar": ({"good_runs": 2, "runs": 2, "blocks": 3, "rate": 10}, {}),
    "obsbox": ({"triggers": 12, "bunches": 12, "turns": 4096}, {}),
}
OBJECTIVE = """
import os, pathlib, time
import delays

def slow(x):
    node, gpu = os.environ.get("SLURMD_NODENAME", ""), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    with open(pathlib.Path(__file__).with_name("calls"), "a") as calls:
        print(node, gpu or "-", os.getpid(), os.environ.get("SLURM_JOB_ID"), file=calls)
    while pathlib.Path(__file__).with_name("hold").exists() and x > 0.5:
        time.sleep(0.1)
    time.sleep(delays.SECONDS)
    return x
"""


def pytest_runtest_setup(item):
    for name in ("slurm", "htcondor"):
        if item.get_closest_marker(name) and not os.environ.get(f"TEST_{name.upper()}"):
            pytest.skip(f"needs {name}: make test-cluster")


def run_shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout.strip()


def format_assignments(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def list_queue():
    return run_shell("squeue -h" if os.environ.get("TEST_SLURM") else "condor_q -af ClusterId Cmd")


@pytest.fixture(autouse=True)
def _leaves_nothing_behind():
    scratch = set(Path(tempfile.gettempdir()).glob("lhcml*"))
    yield
    try:
        wait_until(lambda: not list_queue(), 40)
    finally:
        run_shell("scancel --me" if os.environ.get("TEST_SLURM") else "condor_rm -all || true")
    wait_until(lambda: set(Path(tempfile.gettempdir()).glob("lhcml*")) <= scratch, 15)
    wait_until(lambda: not run_shell("grep -laE 'ray[l]et|ray[:]:|da[s]k.worker' /proc/[0-9]*/cmdline || true"), 15)


@pytest.fixture
def same_as_local():
    """Runs a study on simulated input, here and through a scheduler. Returns the latter's summary."""

    def compare_runs(study, cluster, directory="job", **keys):
        inputs, settings = JOBS[study]
        job, settings = write_simulation(study, Path(directory), inputs), {**settings, "report": False}
        remote = lhcml_dist.run(job, Path(directory, "there"), cluster=cluster, **settings, **SMALL | keys)
        local = lhcml_dist.run(job, Path(directory, "here"), workers=0, **settings)
        assert remote.summary["verdict"] == local.summary["verdict"]
        assert remote.summary["units"]["reused"] <= local.summary["units"]["reused"]
        assert set(remote.tables) == set(local.tables)
        for name, table in lhcml_dist.load(Path(directory, "here")).tables.items():
            columns = [column for column in table if column != "seconds"]
            pd.testing.assert_frame_equal(remote.tables[name][columns], table[columns], rtol=1e-5)
        resumed = lhcml_dist.run(job, Path(directory, "there"), workers=0, **settings)
        assert resumed.summary["units"]["computed"] == 0
        return remote.summary

    return compare_runs


@pytest.fixture
def held_sweep():
    """Keys of a sweep whose second half waits for as long as the file `hold` exists."""
    Path("objective.py").write_text(OBJECTIVE)
    Path("delays.py").write_text("SECONDS = 0.1")
    Path("hold").touch()
    space = "{x: [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0]}"
    return [
        "sweep",
        "objective=objective.py:slow",
        f"space={space}",
        "sampler=grid",
        "report=false",
        *format_assignments(SMALL),
    ]


def read_calls():
    """Node, GPU, process and job of each call of the objective so far."""
    return [line.split() for line in Path("calls").read_text().splitlines()] if Path("calls").exists() else []


def wait_until_done(out, seconds=180):
    status = wait_until(
        lambda: (current := lhcml_dist.status(out))["state"] not in ("queued", "running") and current, seconds, 0.3
    )
    assert status["state"] == "done", status
    return lhcml_dist.load(out)
