"""The start-up latency of an allocation, and the number of workers that one driver can saturate."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import lhcml_dist
from benchmarks.tools import report_measurement
from lhcml_dist.engines import ray_pool
from lhcml_dist.engines.resources import Pool, detect_resources
from lhcml_dist.engines.site import Site
from lhcml_dist.engines.work import Work
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.runner import execute_job, prepare_local_job
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import Unit, UnitStore
from lhcml_dist.studies.obsbox import extraction

TARGET_UTILIZATION = 0.9
STUDIES = {
    "nplm": ({"good": 1, "faulty": 0}, {"toys": 2000}),
    "cv": ({}, {"repeats": 3}),
    "sweep": ({}, {"model": "gb", "sampler": "random", "trials": 24, "prune_after": 0}),
    "obsbox": ({"triggers": 1, "bunches": 335, "turns": 65536}, {"until": "features"}),
}


def bench_first_unit():
    """From the start of a two-node Slurm allocation to its first stored unit."""
    if "TEST_SLURM" not in os.environ:
        root = Path(__file__).parents[1]
        code = f"import sys; sys.path.append({str(root)!r}); from {__name__} import *; bench_first_unit()"
        sys.exit(subprocess.run([root / "cluster/test/with-slurm", sys.executable, "-c", code], check=False).returncode)
    for study in STUDIES:
        job = write_simulation(study, Path(study), {"triggers": 12} if study == "obsbox" else {})
        keys = {**STUDIES[study][1], "report": False, "cluster.cpus": 1}
        run_directory = Path(study, "out")
        lhcml_dist.run(job, run_directory, cluster="slurm", **keys)
        query = ["squeue", "-h", "-t", "all", "-o", "%S", "-j", lhcml_dist.status(run_directory)["job"]]
        start_time = datetime.fromisoformat(subprocess.check_output(query, text=True).strip()).timestamp()
        result_files = [*run_directory.glob("units/*.npz"), *run_directory.glob("features.zarr/*/zarr.json")]
        report_measurement(f"{study}, s", min(file.stat().st_mtime for file in result_files) - start_time, maximum=15)


class UnitRecord(NamedTuple):
    unit: Unit
    result: dict
    compute_seconds: float
    reduce_seconds: float


def _record_units(study):
    """Run a study, and return the records of its largest stage and the name of its engine."""
    simulation_keys, job_keys = STUDIES[study]
    job_file = write_simulation(study, Path(study), simulation_keys)
    if study == "obsbox":
        (trigger_file,) = Path(study, "triggers").rglob("*.h5")
        for index in range(127):
            trigger_file.with_name(f"copy{index}.h5").hardlink_to(trigger_file)
    stages = []

    def record_stage(stage, units, results):
        records = []
        stages.append(records)
        start_time = time.perf_counter()
        for unit, result in results:
            result_time = time.perf_counter()
            yield replace(unit, cache_result=False), result  # in an allocation, the workers cache the results
            records.append(UnitRecord(unit, result, result_time - start_time, time.perf_counter() - result_time))
            start_time = time.perf_counter()

    prepared = prepare_local_job(load_job(job_file, {**job_keys, "workers": 0, "report": False, "cluster.cpus": 1}))
    # Segments get the default 32 files although there are few files. Progress updates count as dispatch time.
    with patch.object(extraction, "_MIN_GROUP_COUNT", 1), patch.object(Progress, "advance", lambda *_, **__: None):
        execute_job(replace(prepared, site=Site(supervise_stage=record_stage)))
    return max(stages, key=len)[1:], prepared.pool.engine


def _create_stub_result(*args):
    """Return a result whose size in bytes is the last argument."""
    return {"values": np.zeros(args[-1], np.uint8)}


def _time_dispatch(records, engine, batch_size, directory):
    """Return the driver's CPU seconds per stub unit with the arguments and result size of a recorded one."""
    units = []
    for index in range(10_000 if engine == "ray" else 1500):
        unit, result, *_ = records[index % len(records)]
        result_bytes = sum(array.nbytes for array in result.values())
        units.append(replace(unit, key=str(index), function=_create_stub_result, args=(unit.args, result_bytes)))
    pool, site = Pool(4, 1, 0, detect_resources(), engine), Site(shares_files=True)
    with (
        patch.object(ray_pool, "compute_batch_size", lambda *_: batch_size),
        Work(UnitStore(directory), Progress(RunDirectory(directory)), pool, 4, site) as work,
    ):
        work.compute("start", units[:200])
        start_time = time.process_time()
        work.compute("timed", units[200:])
        return (time.process_time() - start_time) / len(units[200:])


def bench_driver():
    """The driver's CPU time to dispatch a unit, at the batch size for 1000 workers, and to reduce its result.
    The worker count is extrapolated from a run with four workers."""
    for study in STUDIES:
        records, engine = _record_units(study)
        compute_seconds = statistics.mean(record.compute_seconds for record in records)
        reduce_seconds = statistics.mean(record.reduce_seconds for record in records)
        batch_size = ray_pool.compute_batch_size(1000, compute_seconds)
        dispatch_seconds = _time_dispatch(records, engine, batch_size, Path(study, "stubs").absolute())
        unit_rate = 1 / (dispatch_seconds + reduce_seconds)
        report_measurement(f"{study}: units a second", unit_rate, note=f"{1 / dispatch_seconds:.0f} without reducing")
        report_measurement(
            f"{study}: workers at {TARGET_UTILIZATION:.0%} utilization",
            unit_rate * compute_seconds / TARGET_UTILIZATION,
            minimum=1000,
            note=f"units of {compute_seconds:.2f} s",
        )
