import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.studies.base import find_study
from lhcml_dist.studies.vacuum.settings import VacuumSettings


def split_fills(fill_count, fraction):
    """Return the fill numbers of the search and of the holdout set."""
    rows = [(fill, f"VG.{gauge}.PR", int(gauge < 2)) for fill in range(fill_count) for gauge in range(8)]
    labels = pd.DataFrame(rows, columns=["fill", "gauge", "label"])
    split = find_study("vacuum").split_inputs(VacuumSettings(data=labels, labels=labels), "recall", fraction, 0)
    return set(split.search["labels"]["fill"]), set(split.held_out["labels"]["fill"])


@pytest.mark.parametrize(
    ("fill_count", "fraction", "holdout_count"), [(5, 0.4, 2), (4, 0.2, 2), (6, 0.2, 2), (20, 0.2, 4)]
)
def test_a_sweep_holds_out_at_least_two_whole_fills(fill_count, fraction, holdout_count):
    search_fills, holdout_fills = split_fills(fill_count, fraction)
    assert len(holdout_fills) == holdout_count
    assert search_fills == set(range(fill_count)) - holdout_fills


def test_three_fills_are_too_few_for_a_holdout_set():
    with pytest.raises(lhcml_dist.InputError, match="no fill is split"):
        split_fills(3, 0.2)
