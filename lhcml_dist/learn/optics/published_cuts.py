"""The published cleaning: omc3's cuts with its default limits, and outlier detectors on the monitors that pass."""

import numpy as np
from scipy import special

from lhcml_dist.learn.optics import harmonics
from lhcml_dist.learn.optics.faults import MAX_SCORE, MotionAnalysis, Scores

_MODE_COUNT = 12
_MAX_LOADING = 0.925
"""A monitor with a larger component in a normalised SVD mode dominates that mode."""
_DOMINANCE_PASS_COUNT = 3
_TUNE_SEARCH_HALF_WIDTH = 0.005
_MIN_TUNE_TOLERANCE = 1e-5
_MIN_RELATIVE_PEAK_TO_PEAK = 1e-8 / 0.02
"""omc3's default minimum peak-to-peak, over its default maximum peak."""


def score_raw_readings(positions: np.ndarray, max_peak: float) -> Scores:
    """Apply omc3's threshold cuts to `positions` (monitor, turn)."""
    with np.errstate(invalid="ignore"):
        masks = {
            "nan": ~np.isfinite(positions).all(1),
            "flat": np.ptp(positions, axis=1) < _MIN_RELATIVE_PEAK_TO_PEAK * max_peak,
            "zero": (positions == 0).any(1),
            "range": np.abs(positions).max(1) > max_peak,
        }
    return {test: MAX_SCORE * mask for test, mask in masks.items()}


def analyse_motion(positions: np.ndarray) -> MotionAnalysis:
    """Apply omc3's SVD and tune cuts to `positions` (monitor, turn)."""
    turn_count, orbit = positions.shape[1], positions.mean(1, keepdims=True)
    centred = positions - orbit
    singular_values, modes = harmonics.compute_truncated_svd(centred, 2 * _MODE_COUNT)
    loadings = centred @ modes.T / singular_values
    dominates_mode = np.zeros(loadings.shape, bool)
    for _ in range(_DOMINANCE_PASS_COUNT):
        dominates_mode |= np.abs(loadings) > _MAX_LOADING
        loadings[dominates_mode] = 0
        norms = np.linalg.norm(loadings, axis=0).clip(1e-30)
        loadings, singular_values = loadings / norms, singular_values * norms
    mode_indices = np.argsort(singular_values)[::-1][:_MODE_COUNT]
    weights = (loadings * singular_values)[:, mode_indices].astype(modes.dtype)
    is_dominant = np.any(dominates_mode[:, : mode_indices.max() + 1], axis=1)
    spectra = weights @ harmonics.compute_spectra(modes[mode_indices])
    tune = harmonics.find_common_tune(spectra, turn_count)
    lines = harmonics.find_main_lines(
        spectra, turn_count, tune - _TUNE_SEARCH_HALF_WIDTH, tune + _TUNE_SEARCH_HALF_WIDTH
    )
    scores = {"dominant": MAX_SCORE * is_dominant, "tune": MAX_SCORE * _find_tune_outliers(lines.tune, ~is_dominant)}
    motion = weights @ modes[mode_indices]
    return MotionAnalysis(scores, lines, (centred - motion).std(1), motion + orbit, has_oscillation=True)


def _find_tune_outliers(tunes: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Iterative sigma clipping, at the quantile beyond which one of the candidates is expected."""
    is_inlier, count = is_candidate.copy(), is_candidate.sum()
    sigma_count = special.stdtrit(count, 1 - 0.5 / max(1, count))
    for _ in range(20):
        if is_inlier.sum() > 2:
            inliers = tunes[is_inlier]
            is_inlier &= np.abs(tunes - inliers.mean()) < max(_MIN_TUNE_TOLERANCE, sigma_count * inliers.std())
    return is_candidate & ~is_inlier


def score_outliers(features: np.ndarray, contamination: float, detector: str, seed: int) -> np.ndarray:
    """Score each row of `features`, whose columns are scaled to [0, 1]. An outlier scores above 1.

    `detector` is dbscan, lof, or anything else for Isolation Forest.
    """
    from sklearn.cluster import DBSCAN
    from sklearn.ensemble import IsolationForest
    from sklearn.neighbors import LocalOutlierFactor

    if detector == "dbscan":
        return 2.0 * (DBSCAN(eps=0.15, min_samples=5).fit_predict(features) < 0)
    if detector == "lof":
        model = LocalOutlierFactor(min(20, len(features) - 1), contamination=contamination).fit(features)
        return model.negative_outlier_factor_ / model.offset_
    scores = -IsolationForest(random_state=seed % 2**32).fit(features).score_samples(features)
    return scores / np.quantile(scores, 1 - contamination)
