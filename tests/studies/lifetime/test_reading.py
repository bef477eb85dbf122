from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from tests.support.beam_studies import run_lifetime


@pytest.fixture
def log_directory():
    Path("logs").mkdir()
    for index in range(2):
        seconds = np.arange(600.0) + 600 * index
        columns = {"time": 1.5e9 + seconds, "intensity": 1e13 * np.exp(-seconds / 3600 / 5), "mode": "PRERAMP"}
        pd.DataFrame(columns).to_csv(f"logs/{index}.csv", index=False)
    return Path("logs")


def test_parsed_logs_are_cached_until_the_time_zone_changes(log_directory):
    expected = run_lifetime(log_directory).tables["lifetimes"]
    summary, tables = run_lifetime(log_directory, mode="PRERAMP")
    assert (summary["units"]["computed"], summary["units"]["reused"]) == (0, 2)
    pd.testing.assert_frame_equal(tables["lifetimes"], expected)
    assert run_lifetime(log_directory, timezone="Europe/Zurich").summary["units"]["computed"] == 2


def test_an_unreadable_log_stops_the_run(log_directory):
    (log_directory / "2.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=r"2\.csv has no column of times"):
        run_lifetime(log_directory)
