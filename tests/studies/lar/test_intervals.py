import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.studies.lar.intervals import is_in_intervals, measure_overlap

INTERVALS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)), max_size=6).map(
    lambda starts_and_lengths: np.array(starts_and_lengths, np.int64).reshape(-1, 2).cumsum(1)
)


@given(INTERVALS, INTERVALS)
def test_interval_operations_match_set_operations(intervals, others):
    points = {point for start, end in others for point in range(start, end)}
    expected_overlaps = [len(points & set(range(start, end))) for start, end in intervals]
    assert measure_overlap(intervals, others).tolist() == expected_overlaps
    assert set(np.flatnonzero(is_in_intervals(np.arange(60), others))) == points
