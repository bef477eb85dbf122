"""Decay rates of the beam intensity, in windows that contain no injection, dump or gap.

A step is the interval between two consecutive readings.
"""

import numpy as np
from scipy.ndimage import median_filter

_MIN_GAP_OVER_MEDIAN_STEP = 5.0
_MIN_DUMP_FRACTION = 0.5
_MIN_BEAM_OVER_PEAK = 0.005
_MIN_INJECTION_LOG_RISE = 5e-4


def has_beam(intensity: np.ndarray) -> np.ndarray:
    """An empty ring reads as offset and noise, so a low reading is beam only between an injection and a dump."""
    is_high = intensity > _MIN_BEAM_OVER_PEAK * median_filter(intensity, 3, mode="mirror").max()
    changes, is_low_step = np.diff(intensity), ~is_high[1:] & ~is_high[:-1]
    noise = np.median(np.abs(changes[is_low_step])) if is_low_step.any() else 0
    min_jump = np.maximum(10 * noise, _MIN_DUMP_FRACTION * np.abs([intensity[1:], intensity[:-1]]).max(0))
    jump_signs = np.append(0, np.sign(changes) * (np.abs(changes) > min_jump))
    last_jump_indices = np.maximum.accumulate(np.where(jump_signs != 0, np.arange(len(intensity)), 0))
    follows_injection = jump_signs[last_jump_indices] > 0
    return (intensity > 0) & (is_high | (follows_injection & (intensity > 10 * noise)))


def find_interruptions(
    seconds: np.ndarray, intensity: np.ndarray, is_beam: np.ndarray, window: float
) -> dict[str, np.ndarray]:
    """Return the masks `gap`, `injection` and `dump` over the steps."""
    durations, is_beam_step = np.diff(seconds), is_beam[1:] & is_beam[:-1]
    changes, log_changes = np.diff(intensity), np.diff(np.log(np.where(is_beam, intensity, 1))) * is_beam_step
    noise = _estimate_noise_threshold(changes, is_beam_step) if np.median(durations) < window else 0.0
    masks = {
        "gap": durations > max(_MIN_GAP_OVER_MEDIAN_STEP * np.median(durations), window),
        "injection": (is_beam[1:] & ~is_beam[:-1]) | ((log_changes > _MIN_INJECTION_LOG_RISE) & (changes > noise)),
        "dump": (is_beam[:-1] & ~is_beam[1:]) | (log_changes < np.log(_MIN_DUMP_FRACTION)),
    }
    for name in ("injection", "dump"):  # a monitor that averages spreads a jump over the adjacent steps
        padded = np.pad(masks[name] & ~masks["gap"], 1)
        masks[name] |= (padded[2:] | padded[:-2]) & (durations < window / 4) & is_beam_step
    return masks


def _estimate_noise_threshold(changes: np.ndarray, is_beam_step: np.ndarray) -> float:
    """Return the largest rise that noise or quantisation explains. It is absolute, so it matters more in a low beam."""
    second_differences = np.abs(np.diff(changes))[is_beam_step[1:] & is_beam_step[:-1]]
    if len(second_differences) <= 10:
        return 0.0
    nonzero_changes = np.abs(changes[is_beam_step & (changes != 0)])
    is_quantized = 0 < len(nonzero_changes) < is_beam_step.sum()
    return max(6 * np.median(second_differences) / 1.17, 2.5 * nonzero_changes.min() if is_quantized else 0)


def find_windows(seconds: np.ndarray, is_usable: np.ndarray, is_boundary: np.ndarray, window: float) -> np.ndarray:
    """Return the indices of the first and last reading of each window.

    A run of usable steps ends after a boundary step, and is split evenly into windows of about `window` seconds.
    """
    starts = np.flatnonzero(is_usable & np.append(True, (~is_usable | is_boundary)[:-1]))
    ends = np.flatnonzero(is_usable & (is_boundary | np.append(~is_usable[1:], True))) + 1
    spans = [np.empty((0, 2), int)]
    for first, last in zip(starts, ends, strict=True):
        duration = seconds[last] - seconds[first]
        if duration < window / 2:
            continue
        window_count = round(duration / window)
        edges = np.arange(first, last + 1)
        if window_count < last - first:
            edge_times = np.linspace(seconds[first], seconds[last], max(1, window_count) + 1)
            edges = np.unique(first + np.searchsorted(seconds[first:last], edge_times - 1e-6))
        spans.append(np.column_stack([edges[:-1], edges[1:]]))
    return np.concatenate(spans)


def expand_spans(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated reading indices of all inclusive spans, and the window index of each."""
    counts = spans[:, 1] - spans[:, 0] + 1
    window_indices = np.repeat(np.arange(len(spans)), counts)
    return np.arange(len(window_indices)) - (counts.cumsum() - counts - spans[:, 0])[window_indices], window_indices


def fit_slopes(x: np.ndarray, y: np.ndarray, window_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's least-squares slope and its standard error, which is 0 for two points."""
    counts = np.bincount(window_indices)
    x, y = (values - (np.bincount(window_indices, values) / counts)[window_indices] for values in (x, y))
    sum_of_squares = np.bincount(window_indices, x * x)
    slopes = np.bincount(window_indices, x * y) / sum_of_squares
    residual_variance = np.bincount(window_indices, (y - slopes[window_indices] * x) ** 2) / np.maximum(counts - 2, 1)
    return slopes, np.sqrt(residual_variance / sum_of_squares) * (counts > 2)
