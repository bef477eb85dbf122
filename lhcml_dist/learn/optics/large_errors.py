"""Sparse search for magnets or circuits whose errors lie far outside the prior."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_MIN_SIGNIFICANCE = 4.5
_MAX_LARGE_ERROR_COUNT, _MAX_ALTERNATIVE_COUNT = 12, 12
_MAX_CHI_SQUARE_GAP = 6.0
"""A candidate whose chi-square gain is within this of the selected one's is an alternative to it."""


class LargeError(NamedTuple):
    candidate_index: int
    significance: float
    variances: dict[int, float]
    """Squared error size times probability, by index of each candidate that fits as well, this one included."""


def locate_large_errors(
    candidates: sparse.csc_array, information: np.ndarray, gradient: np.ndarray
) -> list[LargeError]:
    """Forward stepwise selection with replacement of earlier choices. The most significant result comes first.

    `candidates` has shape (magnet, candidate). `information` and `gradient` are the Fisher information and the gradient
    of the marginal log-likelihood with respect to the magnets' errors.
    """
    information, gradient = candidates.T @ (candidates.T @ information).T, candidates.T @ gradient
    diagonal = np.diag(information)

    def fit_candidates(free_indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's chi-square gain and fitted size, with those in `free_indices` profiled out."""
        projection = np.linalg.solve(information[np.ix_(free_indices, free_indices)], information[free_indices])
        curvature = diagonal - (information[free_indices] * projection).sum(0)
        curvature = np.where(curvature > 1e-7 * diagonal, curvature, np.inf)
        slope = gradient - gradient[free_indices] @ projection
        return slope**2 / curvature, slope / curvature

    selected: list[int] = []

    def select_best_candidate() -> bool:
        gains, _ = fit_candidates(selected)
        if gains.max() >= _MIN_SIGNIFICANCE**2:
            selected.append(int(gains.argmax()))
            return True
        return False

    for _ in range(_MAX_LARGE_ERROR_COUNT):
        if not select_best_candidate():
            break
        for index in selected * 2:  # two replacement passes
            if index in selected:
                selected.remove(index)
                select_best_candidate()
    large_errors = [
        _weigh_alternatives(index, *fit_candidates([other for other in selected if other != index]))
        for index in selected
    ]
    return sorted(large_errors, key=lambda large_error: -large_error.significance)


def _weigh_alternatives(selected_index: int, gains: np.ndarray, sizes: np.ndarray) -> LargeError:
    """Of two candidates with equal `gains`, the one with the smaller fitted size is more probable."""
    indices = np.flatnonzero(gains >= gains[selected_index] - _MAX_CHI_SQUARE_GAP)
    odds = np.exp((gains[indices] - gains[indices].max()) / 2) / sizes[indices] ** 2
    order = np.argsort(-odds)[:_MAX_ALTERNATIVE_COUNT]
    variances = (odds / odds[order].sum() * sizes[indices] ** 2)[order]
    variance_by_index = dict(zip(indices[order].tolist(), variances, strict=True))
    return LargeError(int(indices[order[0]]), float(gains[selected_index] ** 0.5), variance_by_index)


def build_prior_factor(candidates: sparse.csc_array, large_errors: list[LargeError]) -> np.ndarray:
    """Return U (magnet, rank), such that `large_errors` add U @ U.T to the prior covariance."""
    indices = [index for large_error in large_errors for index in large_error.variances]
    variances = [variance for large_error in large_errors for variance in large_error.variances.values()]
    return candidates[:, indices].toarray() * np.sqrt(variances)
