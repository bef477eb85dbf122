import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest

from lhcml_dist.engines.resources import count_local_gpus

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.register_profile("long", deadline=None, database=None, max_examples=2000)
hypothesis.settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
LHCML = [sys.executable, "-m", "lhcml_dist"]


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # the workers inherit this, and would otherwise compete for the cores
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not count_local_gpus():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def public_data():
    data_directory = ROOT.parent / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return data_directory


@pytest.fixture
def lhcml():
    """A function that runs lhcml in a subprocess, and asserts its exit status and the absence of a traceback."""

    def run_command(*arguments, status=0):
        process = subprocess.run(
            [*LHCML, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False
        )
        assert process.returncode == status, process.stdout + process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_command


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def small_job(rng):
    """Settings of an nplm job. Writes a reference, a good batch, and a batch whose column b is shifted."""
    Path("runs").mkdir()
    for name, row_count, shift in [("reference", 12000, 0), ("runs/good", 100, 0), ("runs/shifted", 100, 1)]:
        pd.DataFrame(rng.normal([0, shift], 1, (row_count, 2)), columns=["a", "b"]).to_csv(f"{name}.csv", index=False)
    return {"reference": "reference.csv", "data": "runs", "sigma": 2, "toys": 200, "max_toys": 400, "report": False}


@pytest.fixture
def install_command(monkeypatch):
    """A function that installs a shell script as a command on PATH."""
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")

    def install_script(name, body):
        Path("bin", name).write_text(f"#!/bin/bash\n{body}\n")
        Path("bin", name).chmod(0o755)

    return install_script
