"""A small campaign whose inputs arrive one night at a time."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray

import lhcml_dist
from lhcml_dist.campaign import executor
from lhcml_dist.formats import yaml_text

TUBES = {"study": "nplm", "reference": "reference.csv", "data": "runs", "sigma": 2, "toys": 200, "max_toys": 400}
TRIGGERS = {"study": "obsbox", "files": "triggers"}
FAST_TUBES = TUBES | {"centres": 20, "reference_size": 2000}
"""For tests that do not depend on the sensitivity of the kernel test."""
CLASSIFIER = {"study": "cv", "data": "runs", "label": "a", "models": "lr", "repeats": 1, "folds": 2}
_STAGE_DEFAULTS = {"report": False, "workers": 0}


def write_campaign(file="nightly.yaml", stages=None, **keys):
    stages = stages or {"triggers": TRIGGERS, "tubes": TUBES}
    stages = {name: _STAGE_DEFAULTS | stage_keys for name, stage_keys in stages.items()}
    Path(file).write_text(yaml_text.dump_yaml({"out": "results", "settle_seconds": 0, **keys, "stages": stages}))
    return file


def write_reference():
    events = np.random.default_rng(0).normal(size=(9000, 2))
    pd.DataFrame(events, columns=["a", "b"]).to_csv("reference.csv", index=False)


def write_run(number, shift=0):
    path = Path("runs", f"run_{number}.csv")
    path.parent.mkdir(exist_ok=True)
    events = np.random.default_rng([1, number]).normal([0, shift], 1, (100, 2))
    pd.DataFrame(events, columns=["a", "b"]).to_csv(path, index=False)
    return path


def write_trigger(fill, number, envelope=None, plane="horizontal", bunches=8, turns=2048):
    """With `envelope`, a function of time from 0 to 1, two bunches oscillate."""
    path = Path("triggers", f"{fill:05}_Inst_B1H_{number}.h5")
    path.parent.mkdir(exist_ok=True)
    positions = np.random.default_rng([2, fill, number]).normal(500, 12, (turns, bunches))
    if envelope:
        positions[:, :2] += (400 * envelope(np.linspace(0, 1, turns)) * np.sin(2 * np.arange(turns)))[:, None]
    with h5py.File(path, "w") as file:
        file[f"B1/{plane}"] = positions.astype("<i2")
    return path


def compute_rising_envelope(time):
    return np.exp(9 * (time - 1))


def compute_beating_envelope(time):
    return np.sin(12 * time) ** 2 * (time > 0.2) * (time < 0.99)


def write_night_inputs(night):
    """Write one run and three triggers. Every seventh run is shifted, and every fourth fill has an instability."""
    write_run(night, shift=night % 7 == 3)
    for number in range(3):
        write_trigger(7000 + night, number, compute_rising_envelope if number == 0 and night % 4 == 0 else None)


def run_from_scratch(out="scratch", stages=None):
    shutil.rmtree(out, ignore_errors=True)
    assert lhcml_dist.run_campaign(write_campaign("scratch.yaml", stages, out=out))["status"] == 0
    return lhcml_dist.open_campaign(out)


def assert_same_results(actual, expected):
    """Compare features and tests, which do not depend on the night on which the detector was fitted."""
    tests = (version.table("tubes", "tests").drop(columns="result") for version in (actual, expected))
    pd.testing.assert_frame_equal(*tests, rtol=1e-6)
    xarray.testing.assert_allclose(actual.features("triggers"), expected.features("triggers"), rtol=1e-5, atol=1e-5)


def get_due_partitions(file, **options):
    """Return the partitions that a run would process, by stage and reason."""
    stages = lhcml_dist.run_campaign(file, dry_run=True, **options)["stages"]
    return {(name, group["reason"]): group["partitions"] for name, stage in stages.items() for group in stage["due"]}


def get_outdated_partitions(outcome):
    stages = outcome["stages"].items()
    return {(name, group["reason"]): group["partitions"] for name, stage in stages for group in stage["outdated"]}


def get_input_states(stage):
    return lhcml_dist.open_campaign("results").inputs(stage).set_index("name")["state"].to_dict()


def call_after_each_job(monkeypatch, callback):
    run_job = executor.run_job

    def run_job_and_callback(job, **options):
        result = run_job(job, **options)
        callback()
        return result

    monkeypatch.setattr(executor, "run_job", run_job_and_callback)
