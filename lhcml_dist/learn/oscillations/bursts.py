"""The burst in an envelope: its onset, its growth time, and its shape normalised in time and amplitude."""

import math

import numba
import numpy as np

SHAPE_POINTS = 64
_EDGE_FRACTION = 0.2
"""The fraction of its peak at which a burst begins and ends."""
_MAX_TEMPLATES = 300
_MATCH_TOLERANCE = 0.035


def subtract_noise(envelopes: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Return the oscillation amplitudes. Noise adds in quadrature, and an empty slot has amplitude 0."""
    return np.sqrt(np.maximum(np.square(np.nan_to_num(envelopes), dtype=float) - np.square(baselines)[:, None], 0))


@numba.njit(cache=True)
def measure_onset_and_growth(amplitudes: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Return each row's onset and e-folding time, in points. The latter is NaN if the rise has under 3 points."""
    result = np.full((len(amplitudes), 2), np.nan)
    for row, amplitude in enumerate(amplitudes):
        peak = amplitude.max()
        noise = min(1.2 * baselines[row], 0.5 * peak)
        if not peak > 0:
            continue
        half_peak_index = np.argmax(amplitude >= 0.5 * peak)
        onset = half_peak_index
        while onset > 0 and amplitude[onset - 1] > noise:
            onset -= 1
        result[row, 0] = onset
        rise_end = onset + np.argmax(amplitude[onset:] >= 0.85 * peak)
        if rise_end - onset >= 3:
            rise, plateau = amplitude[onset:rise_end], amplitude[rise_end:][amplitude[rise_end:] >= 0.85 * peak]
            saturates = len(plateau) >= 2 * (rise_end - half_peak_index)
            exponential_error, exponential_rate = _fit_logistic(rise, 0.0)
            logistic_error, logistic_rate = _fit_logistic(rise, 1 / max(plateau.mean(), 0.9 * peak))
            rate = logistic_rate if saturates and logistic_error < exponential_error else exponential_rate
            result[row, 1] = 1 / rate if rate > 0 else np.nan
    return result


@numba.njit(cache=True, error_model="numpy")
def _fit_logistic(rise: np.ndarray, inverse_limit: float) -> tuple[float, float]:
    """Return the squared error and the rate of a logistic fit. With `inverse_limit` 0 it is an exponential fit."""
    y, weights = np.log(rise / (1 - inverse_limit * rise)), np.square(rise * (1 - inverse_limit * rise))
    t = np.arange(len(rise)) * 1.0
    t -= np.sum(weights * t) / weights.sum()
    rate = np.sum(weights * t * y) / np.sum(weights * t * t)
    exponential = np.exp(np.sum(weights * y) / weights.sum() + rate * t)
    return np.square(exponential / (1 + inverse_limit * exponential) - rise).sum(), rate


@numba.njit(cache=True)
def crop_bursts(amplitudes: np.ndarray, baselines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each burst's shape, its length in points, and whether the record truncates its start and its end.

    A shape has `SHAPE_POINTS` points and a peak of about 1. Injection or loss of the bunch is not a truncation.
    """
    row_count, point_count = amplitudes.shape
    shapes, lengths = np.zeros((row_count, SHAPE_POINTS), np.float32), np.ones(row_count)
    is_truncated = np.zeros((row_count, 2), np.bool_)
    max_index = point_count - 1
    for row in range(row_count):
        peak = max(amplitudes[row].max(), 1e-300)
        normalized = amplitudes[row] / peak
        core_indices = np.flatnonzero(normalized >= min(1.0, max(0.5, 1.5 * baselines[row] / peak)))
        first, last = (core_indices[0], core_indices[-1]) if len(core_indices) else (0, max_index)
        while first > 0 and normalized[first - 1] > _EDGE_FRACTION:
            first -= 1
        while last < max_index and normalized[last + 1] > _EDGE_FRACTION:
            last += 1
        is_truncated[row, 0], is_truncated[row, 1] = first == 0, last == max_index
        start = first - _interpolate_edge(normalized, first, last)
        stop = last + _interpolate_edge(normalized[::-1], max_index - last, max_index - first)
        shapes[row] = _resample_burst(normalized, start, stop)
        lengths[row] = max(stop - start, 1.0)
    return shapes, lengths, is_truncated


@numba.njit(cache=True)
def _interpolate_edge(amplitude: np.ndarray, first: int, last: int) -> float:
    """Return how many points before index `first` the amplitude crosses `_EDGE_FRACTION`."""
    if first == 0:
        return 0.0
    # A step fills its first point only partly. Dropping that point makes the shape independent of the step's phase.
    if first + 2 <= last and amplitude[first + 1] > 0.6 and amplitude[first + 2] < 1.15 * amplitude[first + 1]:
        return -1.0 if amplitude[first] < amplitude[first + 1] else 0.0
    return (amplitude[first] - _EDGE_FRACTION) / (amplitude[first] - amplitude[first - 1])


@numba.njit(cache=True)
def _resample_burst(amplitude: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Average four samples per point and divide by the mean of the highest points, both to suppress noise."""
    oversampled = np.interp(np.linspace(start, stop, 4 * SHAPE_POINTS), np.arange(len(amplitude)), amplitude)
    shape = oversampled.reshape(-1, 4).sum(1)
    plateau = shape[shape >= 0.9 * shape.max()]
    return shape / max(plateau.mean(), 1e-300)


def complete_truncated_bursts(
    shapes: np.ndarray, durations: np.ndarray, is_truncated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each truncated burst that matches a complete one at the same speed. Return new `shapes` and flags.

    Open-ended DTW cannot replace this: a saturated instability would match a plateau without its fall.
    """
    template_rows = np.flatnonzero(~is_truncated.any(1))
    template_rows = template_rows[:: math.ceil(len(template_rows) / _MAX_TEMPLATES) or 1]
    shapes, is_truncated = shapes.copy(), is_truncated.copy()
    for side, direction in ((1, 1), (0, -1)):
        rows = np.flatnonzero(is_truncated[:, side] & ~is_truncated[:, 1 - side])
        fragments = np.ascontiguousarray(shapes[rows, ::direction])
        templates = np.ascontiguousarray(shapes[template_rows, ::direction])
        is_extended = _extend_fragments(fragments, durations[rows], templates, durations[template_rows])
        shapes[rows] = fragments[:, ::direction]
        is_truncated[rows[is_extended], side] = False
    return shapes, is_truncated


@numba.njit(cache=True)
def _extend_fragments(
    fragments: np.ndarray, durations: np.ndarray, templates: np.ndarray, template_durations: np.ndarray
) -> np.ndarray:
    """Append the end of the best matching template to each fragment, in place. Return which ones had a match."""
    is_extended, grid = np.zeros(len(fragments), np.bool_), np.arange(SHAPE_POINTS) * 1.0
    # A fragment must extend well past the template's rise, since all rises look alike.
    min_coverages = np.array([np.argmax(template >= 0.9) / SHAPE_POINTS + 0.15 for template in templates])
    for row, fragment in enumerate(fragments):
        best_error, best_index = _MATCH_TOLERANCE**4 * SHAPE_POINTS, -1
        for index, template in enumerate(templates):
            coverage, error = durations[row] / template_durations[index], 0.0
            if not min_coverages[index] <= coverage <= 1.02:
                continue
            for point in range(SHAPE_POINTS):
                position = min(point * coverage, SHAPE_POINTS - 1.001)
                left = int(position)
                expected = template[left] + (position - left) * (template[left + 1] - template[left])
                error += (fragment[point] - expected) ** 4  # a long plateau must not mask a different rise
                if error >= best_error:
                    break
            if error < best_error:
                best_error, best_index = error, index
        if best_index >= 0:
            positions = grid * template_durations[best_index] / durations[row]
            fragment[:] = np.where(positions <= grid[-1], np.interp(positions, grid, fragment), templates[best_index])
            is_extended[row] = True
    return is_extended
