"""Fault scores of beam position monitors. A score above 1 is a fault, so no fixed fraction of the monitors fails."""

from typing import NamedTuple

import numpy as np
from scipy import special

from lhcml_dist.learn.optics.harmonics import SpectralLines

MIN_MONITOR_COUNT, MIN_TURN_COUNT = 8, 32
MAX_SCORE = 100.0
FAULT_REASONS = {  # omc3's bad_bpms_summary matches on these phrases
    "nan": "Found NaN",
    "flat": "Flat BPM, the reading never changes",
    "zero": "Found an exact zero",
    "frozen": "Flat BPM for some turns, the reading froze",
    "range": "Spiky BPM, a reading is out of range",
    "dominant": "Dominant BPM in SVD",
    "no_signal": "The main resonance has not been found, there is hardly any signal",
    "spike": "Spiky BPM, a reading jumps away from the beam's motion",
    "step": "Step or drift that the other BPMs do not see",
    "tune": "Tune is too far from average",
    "line": "Spectral line that the other BPMs do not see",
    "noise": "Noisy BPM, far above others of its kind",
    "peak_to_peak": "Peak-to-peak does not fit the amplitude",
}
type Scores = dict[str, np.ndarray]
"""One score per monitor, by key of `FAULT_REASONS`."""

_MIN_GROUP_SIZE = 10
_MAX_P_VALUE_ZEROS, _MAX_P_VALUE_REPEATS = 1e-3, 1e-6


class MotionAnalysis(NamedTuple):
    """Result of fitting a low-rank model to the positions of one plane."""

    scores: Scores
    lines: SpectralLines
    noise: np.ndarray
    denoised: np.ndarray
    has_oscillation: bool


def combine_scores(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Return each monitor's highest score, and its reason if above 1. The order of `FAULT_REASONS` breaks ties."""
    tests = [test for test in FAULT_REASONS if test in scores]
    table = np.nan_to_num([scores[test] for test in tests]).clip(0, MAX_SCORE)
    reasons = np.array([FAULT_REASONS[test] for test in tests])[table.argmax(0)]
    return table.max(0), np.where(table.max(0) > 1, reasons, "")


def score_raw_readings(positions: np.ndarray, max_peak: float) -> Scores:
    """Test `positions` (monitor, turn) for NaN, constant rows, exact zeros, repeats and values beyond `max_peak`.

    Zeros and repeats are ignored on turns where 90% of the monitors have them, as before a kick.
    """
    is_finite = np.isfinite(positions).all(1)
    positions = np.where(is_finite[:, None], positions, 0)
    maxima, minima, steps = positions.max(1), positions.min(1), np.abs(np.diff(positions))
    is_varying, peaks = maxima > minima, np.maximum(maxima, -minima)
    masks = {"nan": ~is_finite, "flat": ~is_varying}
    if is_varying.any():
        is_zero = _drop_common_turns(positions == 0, is_varying)
        is_repeat = _drop_common_turns(steps == 0, is_varying)
        # Coarsely quantised readings hit zero, or repeat, by chance.
        probability = (_estimate_resolution(positions) / np.maximum(steps.mean(1), 1e-30) * 2).clip(1e-12, 1)
        expected_count = probability * positions.shape[1]
        masks["zero"] = special.gammainc(np.maximum(is_zero.sum(1), 1e-9), expected_count) < _MAX_P_VALUE_ZEROS
        run_p_value = expected_count * probability ** (_measure_longest_runs(is_repeat) - 1.0)
        masks["frozen"] = (run_p_value < _MAX_P_VALUE_REPEATS) & is_repeat.any(1)
        masks["range"] = peaks > max(max_peak, 5 * np.median(peaks[is_varying]))
    return {test: MAX_SCORE * mask for test, mask in masks.items()}


def _drop_common_turns(mask: np.ndarray, is_varying: np.ndarray) -> np.ndarray:
    """Clear the turns on which `mask` is set in at least 90% of the varying monitors."""
    return mask & (mask[is_varying & mask.any(1)].sum(0) < 0.9 * is_varying.sum())


def _estimate_resolution(positions: np.ndarray) -> float:
    """Return the quantisation step: the median over monitors of the smallest gap between distinct values."""
    gaps = np.diff(np.sort(positions[:: max(1, len(positions) // 32)]))
    min_gaps = np.where(gaps > 0, gaps, np.inf).min(1)
    min_gaps = min_gaps[np.isfinite(min_gaps)]
    return float(np.median(min_gaps)) if len(min_gaps) else 0.0


def _measure_longest_runs(mask: np.ndarray) -> np.ndarray:
    """Return the length of the longest run of True in each row."""
    run_lengths, row_indices = np.zeros(len(mask), int), np.flatnonzero(mask.any(1))
    counts = mask[row_indices].cumsum(1)
    run_lengths[row_indices] = (counts - np.maximum.accumulate(np.where(mask[row_indices], 0, counts), 1)).max(1)
    return run_lengths


def score_harmonics(
    tune: np.ndarray, amplitude: np.ndarray, noise: np.ndarray, peak_to_peak: np.ndarray, group_ids: np.ndarray
) -> Scores:
    """Test the columns of a harmonic analysis. NaN or 0 in `noise` or `peak_to_peak` means unknown.

    `group_ids` is as in `estimate_reference_noise`.
    """
    scores = {
        "tune": np.abs(tune - np.median(tune)) / compute_tune_tolerance(tune, 5e-5),
        "no_signal": score_weak_signal(amplitude),
    }
    has_noise = noise > 0
    if has_noise.sum() >= MIN_MONITOR_COUNT:
        relative_noise = noise[has_noise] / amplitude[has_noise]
        reference_noise, max_ratio = estimate_reference_noise(noise[has_noise], group_ids[:, has_noise], 10)
        # Old files estimate the noise from the spectrum, so it includes a term proportional to the amplitude.
        reference_noise = np.maximum(reference_noise, amplitude[has_noise] * np.quantile(relative_noise, 0.25))
        scores["noise"] = np.zeros(len(tune))
        scores["noise"][has_noise] = noise[has_noise] / reference_noise / max_ratio
        # The tune uncertainty grows with the relative noise.
        scores["tune"][has_noise] /= (relative_noise / np.median(relative_noise)).clip(1, 3)
    has_peak_to_peak = peak_to_peak > 0
    if has_peak_to_peak.sum() >= MIN_MONITOR_COUNT:
        log_ratios = np.log(peak_to_peak[has_peak_to_peak] / amplitude[has_peak_to_peak])
        tolerance = max(np.log(2), 5 * _estimate_robust_sigma(log_ratios))
        scores["peak_to_peak"] = np.zeros(len(tune))
        scores["peak_to_peak"][has_peak_to_peak] = np.exp(np.abs(log_ratios - np.median(log_ratios)) - tolerance)
    return scores


def estimate_reference_noise(
    noise: np.ndarray, group_ids: np.ndarray, max_group_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the median noise of each monitor's group, and the ratio to it above which the monitor is faulty.

    `group_ids` has two rows: regions, and monitor types within regions. The narrowest group with `_MIN_GROUP_SIZE`
    members is used, unless it is `max_group_ratio` times as noisy as the enclosing group, and so faulty as a whole.
    """
    log_noise = np.log(noise)
    log_reference = np.full(len(noise), np.median(log_noise))
    log_max_ratio = np.full(len(noise), max(np.log(3), 4 * _estimate_robust_sigma(log_noise)))
    for level_ids, (min_ratio, sigma_count) in zip(group_ids, [(2.5, 3.5), (2, 4.5)], strict=True):
        for group_id in np.flatnonzero(np.bincount(level_ids) >= _MIN_GROUP_SIZE):
            is_member = level_ids == group_id
            group_noise = log_noise[is_member]
            if np.median(group_noise - log_reference[is_member]) < np.log(max_group_ratio):
                log_reference[is_member] = np.median(group_noise)
                log_max_ratio[is_member] = max(np.log(min_ratio), sigma_count * _estimate_robust_sigma(group_noise))
    return np.exp(log_reference), np.exp(log_max_ratio)


def _estimate_robust_sigma(values: np.ndarray) -> float:
    """Use the interquartile range, or the lower half alone if outliers have reached the upper quartile."""
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    return float(min(upper - lower, 3 * (median - lower)) / 1.349)


def compute_tune_tolerance(tunes: np.ndarray, min_tolerance: float = 1e-5) -> float:
    """Return seven robust standard deviations of `tunes`, and at least `min_tolerance`."""
    return max(min_tolerance, 7 * float(np.quantile(np.abs(tunes - np.median(tunes)), 0.6)) / 0.84)


def score_weak_signal(amplitude: np.ndarray) -> np.ndarray:
    """Score above 1 below a fifth of the lower quartile. Beta varies a hundredfold in a ring, but mostly upwards."""
    return 0.2 * np.quantile(amplitude, 0.25) / np.maximum(amplitude, 1e-30)
