"""The kernel test's speed, on simulated events. Falkon must be importable for the comparisons with it."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pandas as pd

import lhcml_dist
from benchmarks.tools import find_public_data, measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.studies.nplm import events
from tests.support.nplm import FALKON_RESULT_KEYS, run_falkon_case


def time_falkon_toy(reference, batch, centres, sigma, penalty):
    """Time one toy as the papers' scripts run it: a fit and its predictions."""
    import torch

    from lhcml_dist.learn.kernel.falkon_model import FalkonModel

    model = FalkonModel(torch.tensor(centres), sigma, torch.tensor(reference), len(reference))
    return time_call(model.fit, torch.tensor(batch), penalty * (len(reference) + len(batch)))[0]


def compare_with_falkon(draw_events, fit_rows, size, centres, sigma, penalty, min_ratio, repeats):
    pin_to_one_core()
    rng = np.random.default_rng(1)
    reference = draw_events(rng, fit_rows + 64 * size)
    pd.DataFrame(reference).to_parquet("reference.parquet")
    settings = {"reference": "reference.parquet", "reference_size": fit_rows, "batch_size": size, "centres": centres}
    settings |= {"sigma": sigma, "penalty": penalty, "scale": "none", "report": False, "workers": 0}
    lhcml_dist.run("nplm", "warm", **settings | {"centres": 10, "toys": 1})
    api_seconds = time_call(lhcml_dist.run, "nplm", "api", **settings)[0]
    cli_seconds = measure_command("run", "nplm", *(f"{key}={value}" for key, value in settings.items()))[0]
    report_measurement("ms a toy, over 1000 toys with reading and set-up", api_seconds)
    report_measurement("the same from the command line, with start-up", cli_seconds)
    if importlib.util.find_spec("falkon") is None:
        print("  skipped the comparison: Falkon is not installed")
        return
    time_falkon_toy(reference[:200], reference[:50], reference[:20], sigma, 1e-3)
    arguments = reference[:fit_rows], reference[-size:], reference[:centres], sigma, penalty
    peer_seconds = np.median([time_falkon_toy(*arguments) for _ in range(repeats)])
    report_measurement("Falkon, s a toy", peer_seconds)
    report_measurement("ratio", 1000 * peer_seconds / api_seconds, minimum=min_ratio)


def draw_standardised_drift_tubes(rng, size):
    values = events.draw_drift_tubes(rng, size)[:, :5]
    return (values - values.mean(0)) / values.std(0)


def bench_drift_tubes():
    """5D, 2000 reference events, batches of 500, M=2000, sigma=4.5, lambda=1e-7; one core."""
    compare_with_falkon(draw_standardised_drift_tubes, 2000, 500, 2000, 4.5, 1e-7, 300, 7)


def bench_paper_1d():
    """1D, 2e5 reference events, batches of 2000, M=3000, sigma=0.3, lambda=1e-10; one core."""
    compare_with_falkon(events.draw_benchmark_background, 200_000, 2000, 3000, 0.3, 1e-10, 2000, 1)


def bench_full_rank():
    """21D, 1e4 reference events, batches of 2000, M=2000, sigma=7, lambda=1e-6; one core."""
    compare_with_falkon(lambda rng, size: rng.normal(size=(size, 21)), 10_000, 2000, 2000, 7, 1e-6, 15, 3)


def bench_agreement():
    """Per cent by which t differs from Falkon's stored results."""
    for path in sorted(find_public_data("falkon_reference").glob("*.npz")):
        case = dict(np.load(path))
        for fit, key in FALKON_RESULT_KEYS.items():
            report_measurement(f"{path.stem}, {fit}", 100 * abs(run_falkon_case(case, fit) / case[key] - 1), maximum=1)


def bench_two_workers():
    """40,000 default toys of 500 drift-tube events, from the command line."""
    measure_command("simulate", "nplm", "--out", "in", "good=0", "faulty=0", "format=parquet")
    one_worker_seconds, two_worker_seconds = (
        measure_command("run", "in/job.yaml", "toys=40000", "report=false", "--workers", count, "--out", count)[0]
        for count in (1, 2)
    )
    note = f"({one_worker_seconds:.0f} s and {two_worker_seconds:.0f} s)"
    report_measurement("speed-up", one_worker_seconds / two_worker_seconds, minimum=1.8, note=note)


def bench_busy_cores():
    """A default test in this process, alone and beside one busy process for each core."""
    rng = np.random.default_rng(3)
    job = {
        "reference": events.draw_drift_tubes(rng, 40_000),
        "batch_size": 200,
        "toys": 500,
        "report": False,
        "workers": 0,
    }
    lhcml_dist.run("nplm", "warm", **job | {"toys": 1})
    idle_seconds = time_call(lhcml_dist.run, "nplm", "idle", **job)[0]
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        busy_seconds = time_call(lhcml_dist.run, "nplm", "busy", **job)[0]
    finally:
        for process in processes:
            process.kill()
    fair_slowdown = len(processes) + 1  # one thread among that many on all cores, against all cores
    report_measurement(
        "times slower", busy_seconds / idle_seconds, maximum=fair_slowdown, note=f"({idle_seconds:.1f} s when idle)"
    )


def bench_one_batch():
    """A loaded default calibration judges 500 events in 5D; one core."""
    pin_to_one_core()
    rng = np.random.default_rng(2)
    lhcml_dist.run("nplm", "out", reference=events.draw_drift_tubes(rng, 300_000)[:, :5], batch_size=500, report=False)
    seconds, calibration = time_call(lhcml_dist.load_calibration, "out")
    times = [time_call(calibration.judge, events.draw_drift_tubes(rng, 500)[:, :5])[0] for _ in range(40)]
    report_measurement(
        "median ms",
        1000 * np.median(times),
        maximum=50,
        note=f"(first {1000 * times[0]:.0f} ms; loading {seconds:.1f} s)",
    )


def bench_large_reference():
    """A reference of 1e7 x 6, from the command line."""
    measure_command("simulate", "nplm", "--out", "in", "reference_size=1e7", "good=1", "faulty=0", "format=parquet")
    full_reference = ["reference_size=all", "method=paper", "toys=100"]
    for name, settings in (("defaults", []), ("every event in each fit, one width, 100 toys", full_reference)):
        seconds, peak_gb = measure_command("run", "in/job.yaml", *settings, "--workers", 0)
        report_measurement(f"GB, {name}", peak_gb, maximum=4, note=f"({seconds:.0f} s)")
