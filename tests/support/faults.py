"""Seeded fault injection into a campaign run. Each run is forked from a process that has done the imports."""

import contextlib
import importlib
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import lhcml_dist
from lhcml_dist import LhcmlError
from lhcml_dist.store.arrays import load_arrays
from lhcml_dist.store.segments import SegmentStore
from tests.support import campaigns

FAULT_KINDS = ("driver killed", "disk full", "unit corrupt", "input vanishes", "two runs")
WORKER_KILLED = "worker killed"
_ALLOWED_EXIT_STATUSES = {"disk full": (0, 1, 3), "two runs": (0, 2), "input vanishes": (0, 3)}
_PRELOADED_PACKAGES = ("campaign", "studies.nplm", "studies.obsbox", "learn.kernel", "learn.oscillations")
_PRELOADED_LIBRARIES = ("zarr", "xarray", "dask.array", "pyarrow.parquet", "pywt", "jinja2", "rich.progress")


def fork_call(function):
    """Call `function` in a child process, whose exit status is the result. Return the child's PID."""
    if pid := os.fork():
        return pid
    exit_status = 99
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        exit_status = function() or 0
    except LhcmlError as error:
        exit_status = error.exit_status
    except Exception:
        print(traceback.format_exc(), flush=True)
    finally:
        os._exit(exit_status)


def wait_for_exit(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def start_campaign(**options):
    return fork_call(lambda: lhcml_dist.run_campaign("nightly.yaml", **options)["status"])


def read_results_by_input(version):
    features = version.features("triggers")
    feature_table = pd.DataFrame(features["features"].compute(scheduler="sync").values, features["file"].values)
    triggers = version.table("triggers", "triggers").set_index("file")[["score", "anomalies"]]
    tests = version.table("tubes", "tests").set_index("batch")[["t", "p_value"]]
    return {name: rows for table in (feature_table.join(triggers), tests) for name, rows in table.groupby(level=0)}


def get_cache_mtimes():
    """Return the modification time of each valid unit and complete segment, by path."""
    units = [file for file in Path("results/work").glob("*/run/units/*.npz") if load_arrays(file) is not None]
    store = SegmentStore(Path("results/work/triggers/run/features.zarr"))
    files = [*units, *(store.path / name / "zarr.json" for name in store.read_complete_segments())]
    return {file: file.stat().st_mtime_ns for file in files}


def prepare_reference_runs():
    """Save the results of two undisturbed nights in `first` and `second`. Return the second's duration in seconds."""
    campaigns.write_reference()
    campaigns.write_campaign(stages={"triggers": campaigns.TRIGGERS, "tubes": campaigns.FAST_TUBES})
    campaigns.write_night_inputs(0)
    assert wait_for_exit(start_campaign()) == 0
    shutil.copytree("results", "first")
    for night in range(1, 5):
        campaigns.write_night_inputs(night)
    start_time = time.monotonic()
    assert wait_for_exit(start_campaign()) == 0
    duration = time.monotonic() - start_time
    shutil.copytree("results", "second")
    return duration


def check_versions(missing_names, *, is_complete):
    """Assert that every version has correct results for all of one night's inputs."""
    first, second = (read_results_by_input(lhcml_dist.open_campaign(name)) for name in ("first", "second"))
    latest_number = lhcml_dist.open_campaign("results").version
    for number in range(1, latest_number + 1):
        version = lhcml_dist.open_campaign("results", number)
        results = read_results_by_input(version)
        for name, rows in results.items():
            pd.testing.assert_frame_equal(rows, second[name], rtol=1e-5, atol=1e-5)
        inputs = pd.concat(map(version.inputs, version.stages))
        failed_names = set(inputs.loc[inputs["state"] == "failed", "name"])
        assert set(results) | failed_names | missing_names >= set(second if number > 1 else first)
    if is_complete:  # an input that was deleted after it was processed keeps its result
        assert set(results) | missing_names == set(second)
        assert latest_number <= 3


def run_trial(kind, seed, duration):
    """Inject one fault into the second night. Return whether it occurred before the run had published."""
    rng, missing_names = np.random.default_rng(seed), set()
    with contextlib.ExitStack() as stack:
        _restore_first_night(stack, int(rng.uniform(0, 5e5)) if kind == "disk full" else None)
        pid = start_campaign(workers=2) if kind == WORKER_KILLED else start_campaign()
        time.sleep(rng.uniform(0, duration))
        was_effective = not Path("results/versions/000002.json").exists()
        if kind in ("driver killed", "unit corrupt"):
            os.kill(pid, signal.SIGKILL)
        elif kind == WORKER_KILLED:
            was_effective = _kill_worker(pid, rng)
        elif kind == "input vanishes":
            path = rng.choice([*Path("runs").glob("run_[1-4].csv"), *Path("triggers").glob("0700[1-4]*")])
            stack.callback(path.rename("removed").rename, path)
            missing_names.add(path.name)
        elif kind == "two runs":
            assert wait_for_exit(start_campaign()) in (0, 2)
        exit_status = wait_for_exit(pid)
        assert exit_status in _ALLOWED_EXIT_STATUSES.get(kind, (0, -signal.SIGKILL)), exit_status
        if kind == "disk full":
            Path("results/filler").unlink()
            was_effective = exit_status != 0
        elif kind == "unit corrupt":
            _corrupt_units(rng)
        assert wait_for_exit(fork_call(lambda: check_versions(missing_names, is_complete=False))) == 0
        cache_mtimes = get_cache_mtimes()
        assert wait_for_exit(start_campaign()) == 0
        assert cache_mtimes.items() <= get_cache_mtimes().items()
        assert wait_for_exit(fork_call(lambda: check_versions(missing_names, is_complete=True))) == 0
    return was_effective


def _restore_first_night(stack, free_bytes):
    """With `free_bytes`, the results are on a tmpfs that has only that much space left."""
    shutil.rmtree("results")
    Path("results").mkdir()
    if free_bytes is not None:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", "results"], check=True)
        stack.callback(subprocess.run, ["umount", "results"], check=True)
    shutil.copytree("first", "results", dirs_exist_ok=True)
    if free_bytes is not None:
        Path("results/filler").write_bytes(bytes(shutil.disk_usage("results").free - free_bytes))


def _corrupt_units(rng):
    for file in rng.permutation(list(Path("results/work").glob("*/run/units/*.npz")))[:3]:
        content, offset = bytearray(file.read_bytes()), rng.integers(file.stat().st_size)
        content[offset] ^= 0xFF
        file.write_bytes(content if rng.random() < 0.5 else content[:offset])


def _kill_worker(driver_pid, rng):
    """Kill a Dask or Ray worker soon after it has started. Return whether there was one."""
    marker, driver = rng.choice(["multiprocessing.spawn", "ray::Actor"]), psutil.Process(driver_pid)
    while driver.status() != psutil.STATUS_ZOMBIE:
        with contextlib.suppress(psutil.NoSuchProcess):
            if workers := [child for child in driver.children(recursive=True) if marker in " ".join(child.cmdline())]:
                time.sleep(rng.uniform(0, 2))
                workers[rng.integers(len(workers))].kill()
                return True
        time.sleep(0.05)
    return False


def _preload_modules():
    for package_name in _PRELOADED_PACKAGES:
        package = importlib.import_module(f"lhcml_dist.{package_name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with contextlib.suppress(ImportError):  # it needs an optional library
                importlib.import_module(module.name)
    for name in _PRELOADED_LIBRARIES:
        importlib.import_module(name)


def run_trials(trial_counts):
    """Run `trial_counts[kind]` trials of each kind. Return how many of each were effective."""
    os.environ["OMP_NUM_THREADS"] = "1"  # threads do not survive a fork
    _preload_modules()
    duration, effective_counts = prepare_reference_runs(), dict.fromkeys(trial_counts, 0)
    for kind, trial_count in trial_counts.items():
        for seed in range(trial_count):
            try:
                effective_counts[kind] += run_trial(kind, seed, duration)
            except BaseException as error:
                error.add_note(f"{kind}, seed {seed}")
                raise
    return effective_counts


if __name__ == "__main__":
    print(run_trials({kind: int(sys.argv[1]) for kind in sys.argv[2:]}))
