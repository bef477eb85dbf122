import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lhcml_dist.engines import threads
from lhcml_dist.engines.worker import Worker
from lhcml_dist.store.units import Unit


@pytest.mark.parametrize(("runnable_count", "idle_count"), [(2, 8), (7, 3), (40, 1)])
def test_idle_cores_exclude_those_of_other_processes_only(monkeypatch, runnable_count, idle_count):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    for thread, state in enumerate("RRS"):
        Path(f"self/task/{thread}").mkdir(parents=True)
        Path(f"self/task/{thread}/stat").write_text(f"{thread} (odd) R name) {state} 1 1")
    Path("loadavg").write_text(f"0.1 0.2 0.3 {runnable_count}/500 77")
    assert threads.count_idle_cores(Path()) == idle_count


def test_a_unit_gets_as_many_torch_threads_as_there_are_idle_cores(monkeypatch, request):
    original_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(original_count))
    torch.set_num_threads(2)
    for idle_count, expected in ((1, 1), (64, 2)):
        monkeypatch.setattr(threads, "count_idle_cores", lambda count=idle_count: count)
        unit = Unit("key", lambda: {"count": np.array(torch.get_num_threads())}, ())
        assert Worker().run_inline(unit)["count"] == expected
        assert torch.get_num_threads() == 2


def test_openmp_spin_count_is_set_on_import():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import lhcml_dist, torch"]
    process = subprocess.run(command, env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '10000'" in process.stderr
