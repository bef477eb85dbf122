"""Detectors of seeds whose aperture is an outlier at its angle, vectorised over all angles of all studies.

`groups` numbers the angles from 0. Points are sorted by group, and by value within each group.
"""

import numpy as np
from scipy import special

MIN_SEED_COUNT = 10
_DBSCAN_EPS = 1.0
# The paper's three criteria. Gaps are to the nearest regular point.
_MIN_Z_SCORE, _MIN_GAP, _MIN_GAP_OVER_RANGE = 3.0, 0.15, 0.34
_LOF_NEIGHBOR_COUNT, _LOF_CONTAMINATION = 58, 0.001
_MAX_SVM_OUTLIER_COUNT = 500


def renumber_groups(groups: np.ndarray) -> np.ndarray:
    """Map sorted group indices to consecutive ones from 0."""
    return np.cumsum(np.diff(groups, prepend=groups[0]) > 0)


def standardize_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return z-scores within each group, the scale on which the published eps of 1 is meaningful."""
    counts = np.bincount(groups)
    centered = values - (np.bincount(groups, values) / counts)[groups]
    std = np.sqrt(np.bincount(groups, centered**2) / counts)[groups]
    return centered / np.where(std > 1e-9 * np.abs(values), std, np.inf)


def detect_by_dbscan(z_scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Flag DBSCAN's noise points for min_samples=3. In one dimension, only two neighbours on each side matter."""

    def is_within_eps(lag: int) -> np.ndarray:
        is_close = (z_scores[lag:] - z_scores[:-lag] <= _DBSCAN_EPS) & (groups[lag:] == groups[:-lag])
        return np.pad(is_close, lag)

    reaches_first, reaches_second = is_within_eps(1), is_within_eps(2)
    reaches_previous, reaches_next = reaches_first[:-1], reaches_first[1:]
    is_core = np.pad((reaches_previous & reaches_next) | reaches_second[:-2] | reaches_second[2:], 1)
    return ~(is_core[1:-1] | (reaches_previous & is_core[:-2]) | (reaches_next & is_core[2:]))


def apply_criteria(values: np.ndarray, groups: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
    """Clear the flags that fail the paper's three criteria. A cleared point is regular, so this iterates."""
    is_flagged, rows = is_flagged.copy(), np.arange(len(values))
    changed_groups = groups[is_flagged]
    while len(rows := rows[np.isin(groups[rows], changed_groups, kind="table")]):
        candidates = rows[is_flagged[rows]]
        is_flagged[candidates] = _evaluate_criteria(values, groups, candidates, rows[~is_flagged[rows]])
        changed_groups = groups[candidates][~is_flagged[candidates]]
    return is_flagged


def _evaluate_criteria(
    values: np.ndarray, groups: np.ndarray, candidate_rows: np.ndarray, regular_rows: np.ndarray
) -> np.ndarray:
    """Return whether each candidate meets all three criteria, relative to the regular points of its group."""
    group_count = groups[-1] + 1
    candidate_values, candidate_groups = values[candidate_rows], groups[candidate_rows]
    regular_values, regular_groups = values[regular_rows], groups[regular_rows]
    counts = np.bincount(regular_groups, minlength=group_count).clip(1)
    mean = np.bincount(regular_groups, regular_values, group_count) / counts
    std = np.sqrt(np.bincount(regular_groups, (regular_values - mean[regular_groups]) ** 2, group_count) / counts)
    min_distance = _get_min_z_score(counts[candidate_groups]) * std[candidate_groups]
    is_distant = np.abs(candidate_values - mean[candidate_groups]) >= min_distance

    first = np.searchsorted(regular_groups, candidate_groups, "left")
    last = np.searchsorted(regular_groups, candidate_groups, "right") - 1
    neighbors = (np.searchsorted(regular_rows, candidate_rows) + np.array([[-1], [0]])).clip(first, last)
    gap = np.abs(regular_values[neighbors] - candidate_values).min(0)
    regular_range = regular_values[last] - regular_values[first]
    return is_distant & (gap >= _MIN_GAP) & (gap >= _MIN_GAP_OVER_RANGE * regular_range)


def _get_min_z_score(regular_counts: np.ndarray) -> np.ndarray:
    """The paper's threshold assumes 60 seeds. Below 50, use the 99.9% prediction limit of Student's t."""
    degrees_of_freedom = np.maximum(regular_counts - 1, 1)
    limit = special.stdtrit(degrees_of_freedom, 1 - 5e-4) * np.sqrt((regular_counts + 1) / degrees_of_freedom)
    return np.where(regular_counts >= 50, _MIN_Z_SCORE, limit)


def detect_by_checked_dbscan(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Flag outliers by DBSCAN and the three criteria.

    Outliers that hold over half of a group's variance mask others, so that group is searched again without them.
    """
    is_outlier, rows = np.zeros(len(values), bool), np.arange(len(values))
    while len(rows):
        row_groups = renumber_groups(groups[rows])
        z_scores = standardize_groups(values[rows], row_groups)
        is_flagged = apply_criteria(values[rows], row_groups, detect_by_dbscan(z_scores, row_groups))
        is_outlier[rows] = is_flagged
        is_masked = np.bincount(row_groups, is_flagged * z_scores**2) > np.bincount(row_groups) / 2
        has_enough_seeds = np.bincount(row_groups, ~is_flagged) >= MIN_SEED_COUNT
        rows = rows[~is_flagged & (is_masked & has_enough_seeds)[row_groups]]
    return is_outlier


def detect_by_lof(z_scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Flag by local outlier factor. The threshold is global, since one per group would flag a point in each."""
    from sklearn.neighbors import LocalOutlierFactor

    def compute_factors(values: np.ndarray) -> np.ndarray:
        if not np.ptp(values):
            return np.ones(len(values))
        model = LocalOutlierFactor(min(_LOF_NEIGHBOR_COUNT, len(values) - 2))
        return -model.fit(values[:, None]).negative_outlier_factor_

    factors = np.concatenate(list(map(compute_factors, np.split(z_scores, np.flatnonzero(np.diff(groups)) + 1))))
    return factors > np.quantile(factors, 1 - _LOF_CONTAMINATION)


def detect_by_svm(z_scores: np.ndarray, truth: np.ndarray, normal_ratio: int, seed: int) -> np.ndarray:
    """Return 4-fold out-of-fold predictions of an SVM, trained on `normal_ratio` normal points for each outlier."""
    from sklearn.model_selection import StratifiedKFold
    from sklearn.svm import SVC

    rng, is_flagged = np.random.default_rng(seed), np.zeros(len(truth), bool)
    for train, test in StratifiedKFold(4, shuffle=True, random_state=seed % 2**32).split(z_scores, truth):
        outlier_rows = rng.permutation(train[truth[train]])[:_MAX_SVM_OUTLIER_COUNT]
        normal_rows = rng.permutation(train[~truth[train]])[: normal_ratio * len(outlier_rows)]
        rows = np.concatenate([outlier_rows, normal_rows])
        is_flagged[test] = SVC(C=1, kernel="rbf").fit(z_scores[rows, None], truth[rows]).predict(z_scores[test, None])
    return is_flagged
