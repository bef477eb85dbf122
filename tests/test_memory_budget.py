import numpy as np
import pytest

import lhcml_dist
from lhcml_dist import memory_budget
from lhcml_dist.engines.worker import Worker
from lhcml_dist.store.units import Unit


def test_running_out_of_gpu_memory_shrinks_the_batch(monkeypatch):
    import torch

    def allocate_batch(free_size):
        if (size := memory_budget.scale_to_budget(4096)) > free_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return {"size": np.array(size)}

    monkeypatch.setattr(memory_budget, "_fraction", 1.0)
    assert Worker().run(Unit("fits", allocate_batch, (300,)))["size"] == 256
    assert "out of memory" in Worker().run(Unit("never", allocate_batch, (0,))).reason


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_smaller_batches_give_the_same_results(small_job, monkeypatch, device):
    import torch

    expected = lhcml_dist.run("nplm", "whole", workers=0, device="cpu", **small_job).tables["null"]
    monkeypatch.setattr(memory_budget, "_fraction", 1.0 if device == "cuda" else 1 / 1024)
    if device == "cuda":  # enough for the events, but not for the default batch
        torch.cuda.set_per_process_memory_fraction(1e8 / torch.cuda.get_device_properties(0).total_memory)
    try:
        actual = lhcml_dist.run("nplm", "small", workers=0, device=device, **small_job).tables["null"]
    finally:
        if device == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0)
    np.testing.assert_allclose(actual["t"], expected["t"], rtol=1e-4)
