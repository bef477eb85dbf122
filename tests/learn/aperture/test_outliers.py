import numpy as np
from hypothesis import given, reject
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from lhcml_dist.learn.aperture import outliers

SORTED_GROUPS = st.lists(st.lists(st.integers(1, 3000), min_size=56, max_size=64).map(sorted), min_size=1, max_size=4)


def apply_criteria_sequentially(values, is_flagged):
    """A direct implementation of the paper's post-processing, repeated until no flag changes."""
    while True:
        regular_count = (~is_flagged).sum()
        if regular_count < 50:
            reject()
        for index in np.flatnonzero(is_flagged):
            regular = values[~is_flagged]
            is_distant = abs(values[index] - regular.mean()) >= 3 * regular.std()
            gap = np.abs(regular - values[index]).min()
            is_flagged[index] = is_distant and gap >= max(0.15, 0.34 * np.ptp(regular))
        if (~is_flagged).sum() == regular_count:
            return is_flagged


@given(SORTED_GROUPS)
def test_flags_match_scikit_learn_and_the_sequential_criteria(samples):
    values = (np.concatenate(samples) / 1000) ** 6 + 5
    groups = np.repeat(range(len(samples)), list(map(len, samples)))
    z_scores = outliers.standardize_groups(values, groups)
    is_noise = outliers.detect_by_dbscan(z_scores, groups)
    is_outlier = outliers.apply_criteria(values, groups, is_noise)
    for group in range(len(samples)):
        rows = groups == group
        expected_noise = DBSCAN(eps=1, min_samples=3).fit_predict(z_scores[rows, None]) < 0
        assert is_noise[rows].tolist() == expected_noise.tolist()
        assert is_outlier[rows].tolist() == apply_criteria_sequentially(values[rows], is_noise[rows]).tolist()


def test_false_positive_rate_is_low_with_ten_seeds(rng):
    assert (
        outliers.detect_by_checked_dbscan(
            np.sort(rng.normal(12, 1, (2000, 10))).ravel(), np.arange(20_000) // 10
        ).mean()
        < 0.003
    )
