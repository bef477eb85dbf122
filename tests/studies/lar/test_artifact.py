import json
from pathlib import Path

import numpy as np
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.runtime.cache_keys import compute_cache_key

FORMAT_1_SAMPLE = Path(__file__).parents[3] / "storage/samples/v1/lar/results"


def test_format_1_monitor_is_saved_again_as_an_equal_artifact():
    monitor = lhcml_dist.load_monitor(FORMAT_1_SAMPLE)
    monitor.save(Path("monitor.npz"))
    with np.load("monitor.npz") as archive:
        assert json.loads(archive["header"].item())["schema"] == "monitor"
    assert monitor.model.calibration is not None
    assert compute_cache_key(lhcml_dist.load_monitor("monitor.npz")) == compute_cache_key(monitor)


def test_missing_or_foreign_file_is_rejected():
    np.savez("other.npz", values=np.zeros(3))
    with pytest.raises(InputError, match=r"model: .*other\.npz is not a monitor"):
        lhcml_dist.load_monitor("other.npz")
    with pytest.raises(InputError, match=r"model: .*absent\.npz is missing"):
        lhcml_dist.load_monitor("absent.npz")
