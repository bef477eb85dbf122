"""Every study end to end, at its simulator's default size and ten times that. `STUDIES=bpm,lar` selects some."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import lhcml_dist
from benchmarks import scripts
from benchmarks.tools import measure_command, report_measurement, time_call
from lhcml_dist.runtime.simulation import write_simulation

TENFOLD_SIMULATION_KEYS = {
    "nplm": {"reference_size": 2_000_000, "batch_size": 5000},
    "obsbox": {"triggers": 300},
    "cv": {"rows": 20_000},
    "sweep": {"rows": 20_000},
    "collimator": {"stops": 15_000},
    "vacuum": {"fills": 80},
    "lar": {"good_runs": 40, "runs": 20},
    "bpm": {"kicks": 40},
    "optics": {"cells": 120},
    "aperture": {"studies": 200, "curves": 200},
    "lifetime": {"fills": 1000, "scans": 200},
}
JOB_KEYS = {"nplm": {"max_toys": 1000}, "cv": {"repeats": 1}, "aperture": {"truth": None}}


def bench_sizes():
    """The command's time includes start-up and the report. The Python call's time includes neither."""
    warnings.simplefilter("ignore")
    for study in os.environ.get("STUDIES", ",".join(TENFOLD_SIMULATION_KEYS)).split(","):
        job_keys, durations = JOB_KEYS.get(study, {}), []
        assignments = [f"{key}={'null' if value is None else value}" for key, value in job_keys.items()]
        for size_name, simulation_keys in {"default": {}, "x10": TENFOLD_SIMULATION_KEYS[study]}.items():
            job_file = write_simulation(study, Path(study, size_name), simulation_keys)
            if not durations:
                lhcml_dist.run(job_file, job_file.with_name("warm"), **job_keys)
            command_seconds, peak_gb = measure_command("run", job_file, *assignments)
            seconds, result = time_call(lhcml_dist.run, job_file, job_file.with_name("api"), report=False, **job_keys)
            peer_seconds = getattr(scripts, f"time_{study}")(job_file.parent, *result)
            note = f"command {command_seconds:.1f} s and {peak_gb:.2f} GB; Python {seconds:.2f} s"
            report_measurement(
                f"{study}, {size_name}: times faster",
                peer_seconds / seconds,
                2,
                note=f"{note}; script {peer_seconds:.1f} s",
            )
            durations.append(seconds)
        report_measurement(f"{study}: growth", durations[1] / durations[0], maximum=12)
        shutil.rmtree(study)


def bench_response_times():
    """Seconds until the help or an input error is printed: the minimum of five runs."""
    Path("t.csv").write_text("a,b\n1,0\n2,1\n")
    for name, job_text, max_seconds in [
        ("help", None, 0.3),
        ("an unknown key", "study: cv\ndata: t.csv\nlabl: b", 1),
        ("a value out of range", "study: lar\ntrain: t.csv\nepochs: -1", 1),
        ("broken YAML", "study: nplm\n\treference: [", 1),
        ("a missing file", "study: cv\ndata: u.csv\nlabel: b", 1),
        ("a missing column", "study: cv\ndata: t.csv\nlabel: c", 1),
    ]:
        Path("job.yaml").write_text(job_text or "")
        arguments = [sys.executable, "-m", "lhcml_dist", *(["run", "job.yaml"] if job_text else ["--help"])]
        report_measurement(
            name,
            min(time_call(subprocess.run, arguments, capture_output=True)[0] for _ in range(5)),
            maximum=max_seconds,
        )
