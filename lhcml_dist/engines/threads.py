"""Thread counts of the numerical libraries."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from threadpoolctl import ThreadpoolController

from lhcml_dist.engines.overrides import override_environment

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit the numerical libraries to `thread_count`, both those that are loaded and those still to be."""
    controller = ThreadpoolController()
    oversized = [library["filepath"] for library in controller.info() if library["num_threads"] > thread_count]
    # SciPy's wheel has an OpenBLAS of its own, whose threads and NumPy's spin on each other's cores while they wait.
    scipy_openblas = [library["filepath"] for library in controller.info() if "scipy.libs" in library["filepath"]]
    unset = [name for name in THREAD_VARIABLES if not any(map(os.environ.get, (name, "OMP_NUM_THREADS")))]
    with (
        override_environment(dict.fromkeys(unset, str(thread_count))),
        controller.select(filepath=oversized).limit(limits=thread_count),
        controller.select(filepath=scipy_openblas).limit(limits=1),
    ):
        yield


@contextmanager
def limit_torch_to_idle_cores() -> Iterator[None]:
    """On busy cores, each of torch's parallel regions waits a time slice for the last of its threads."""
    torch = sys.modules.get("torch")
    if torch is None or (thread_count := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(min(thread_count, count_idle_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def count_idle_cores(proc: Path = Path("/proc")) -> int:
    """Cores of the machine that no other process is using at this instant, and at least 1."""
    runnable_count = int((proc / "loadavg").read_text().split()[3].partition("/")[0])
    for thread in (proc / "self/task").iterdir():
        with suppress(OSError):  # the thread has ended
            runnable_count -= (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
    return max(1, (os.cpu_count() or 1) - max(0, runnable_count))
