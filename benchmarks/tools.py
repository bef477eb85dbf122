"""Timing, memory and reporting for the benchmarks."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits


def find_public_data(name):
    """Return the path of a public data set, or end the benchmark as skipped if it is missing."""
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        print(f"  skipped: ../shared/data/{name} does not exist")
        sys.exit()
    return path


def pin_to_one_core():
    """Restrict this process and its future children to one core and one compute thread."""
    import psutil

    affinity = {min(os.sched_getaffinity(0))}
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, affinity)
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    threadpool_limits(1)


def time_call(function, *args, **kwargs):
    """Return the elapsed seconds and the result of a call."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start_time, result


def measure_command(*arguments):
    """Run lhcml. Return the elapsed seconds, and the peak resident GB of its largest process."""
    import psutil

    start_time, peak_kib = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "lhcml_dist", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            for member in [process, *process.children(recursive=True)]:
                lines = Path(f"/proc/{member.pid}/status").read_text().splitlines()
                peak_kib = max([peak_kib, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    assert process.returncode in (0, 3), arguments
    return time.perf_counter() - start_time, peak_kib * 1024 / 1e9


def report_measurement(name, value, minimum=None, maximum=None, note=""):
    """Print a measurement, and whether it is within the bounds of its target."""
    bounds = [
        f"{label} {bound:g}" for label, bound in (("at least", minimum), ("at most", maximum)) if bound is not None
    ]
    is_met = (minimum is None or value >= minimum) and (maximum is None or value <= maximum)
    target = f"  [{' and '.join(bounds)}: {'met' if is_met else 'MISSED'}]" if bounds else ""
    print(f"  {name}: {value:.4g}{target}  {note}".rstrip(), flush=True)
