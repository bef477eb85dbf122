"""Significance tests for differences between cross-validation scores."""

import numpy as np
from scipy import stats

# Beyond both limits the studentized range's tail probability is negligible, and SciPy is slow to integrate it.
_MAX_STUDENTIZED_RANGE = 12
_MIN_ASYMPTOTIC_FOLD_COUNT = 30


def compute_corrected_standard_error(scores: np.ndarray, test_train_ratio: float) -> float:
    """Return the standard error of the mean of `scores`, corrected for overlapping training sets (Nadeau and Bengio).

    `test_train_ratio` is the size of a test set divided by the size of a training set.
    """
    return float(np.sqrt((1 / len(scores) + test_train_ratio) * scores.var(ddof=1)))


def compute_corrected_p_value(differences: np.ndarray, test_train_ratio: float) -> float:
    """Return the two-sided p-value of the corrected paired t-test on per-fold score `differences`."""
    standard_error = compute_corrected_standard_error(differences, test_train_ratio)
    if not standard_error:
        return 0.0 if differences.any() else 1.0
    return float(2 * stats.t.sf(abs(differences.mean()) / standard_error, len(differences) - 1))


def compute_tukey_p_values(scores: np.ndarray, first_columns: np.ndarray, second_columns: np.ndarray) -> np.ndarray:
    """Return Tukey's HSD p-value for each pair of columns of `scores`, which has shape (folds, models).

    The test assumes independent folds, so its p-values are too small.
    """
    fold_count, model_count = scores.shape
    means, standard_error = scores.mean(0), np.sqrt(scores.var(0, ddof=1).mean() / fold_count)
    studentized_ranges = np.abs(means[first_columns] - means[second_columns]) / max(standard_error, 1e-300)
    p_values = np.zeros(len(studentized_ranges))
    for index, q in enumerate(studentized_ranges.clip(max=1e3)):
        if q < _MAX_STUDENTIZED_RANGE or fold_count < _MIN_ASYMPTOTIC_FOLD_COUNT:
            p_values[index] = stats.studentized_range.sf(q, model_count, model_count * (fold_count - 1))
    return p_values
