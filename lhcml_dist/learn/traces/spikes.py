"""Features of the beam loss signal in a window around the stop of a collimator jaw."""

import warnings

import numpy as np

SAMPLE_RATE = 100
"""In Hz."""
SAMPLES_BEFORE_PEAK = 4 * SAMPLE_RATE
SAMPLES_FROM_PEAK = 6 * SAMPLE_RATE
WINDOW_SECONDS = np.arange(-SAMPLES_BEFORE_PEAK, SAMPLES_FROM_PEAK) / SAMPLE_RATE
"""The time of each sample of a window, relative to the peak."""

PAPER_FEATURES = ("height", "decay_a", "decay_b", "decay_c", "position_sigma")
FEATURES = (
    *PAPER_FEATURES,
    *("contrast", "steady_ratio", "steady_rise", "misfit", "lead_in", "half_width", "rebound", "tail", "roughness"),
)

_DECAY_RATES = np.geomspace(0.1, 100, 140)


def cut_window(losses: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return the window around the maximum of `losses[start:stop]`, padded with NaN outside `losses`."""
    peak_index = start + int(np.nanargmax(losses[start:stop]))
    indices = np.arange(peak_index - SAMPLES_BEFORE_PEAK, peak_index + SAMPLES_FROM_PEAK)
    return np.where((indices >= 0) & (indices < len(losses)), losses.take(indices, mode="clip"), np.nan)


def compute_features(windows: np.ndarray, positions_sigma: np.ndarray) -> np.ndarray:
    """Compute `FEATURES` for each window. All but `PAPER_FEATURES` are independent of the unit of the losses.

    Parameters
    ----------
    windows
        Results of `cut_window`, with shape (stops, samples).
    positions_sigma
        Each jaw's distance from the expected beam centre, in beam sigma.

    Returns
    -------
    numpy.ndarray
        Shape (stops, features).
    """
    peak, second = SAMPLES_BEFORE_PEAK, SAMPLE_RATE
    with warnings.catch_warnings(action="ignore"):  # a truncated window has slices that are all NaN
        before_peak, from_peak = windows[:, peak - 2 * second : peak - second // 5], windows[:, peak:]
        baseline, peak_loss = np.nanmedian(before_peak, axis=1), from_peak[:, 0]
        min_loss = 1e-4 * np.abs(peak_loss) + 1e-300
        height, clipped_baseline = np.maximum(peak_loss - baseline, min_loss), np.maximum(baseline, min_loss)
        amplitude, decay_rate, offset, rms_residual = _fit_decays(from_peak)
        normalized = (windows - baseline[:, None]) / height[:, None]
        decay, noise = normalized[:, peak:], np.nanstd(np.diff(before_peak), axis=1) / np.sqrt(2)
        pooled_decay = np.nanmean(decay[:, 10 : 4 * second].reshape(len(decay), -1, 10), axis=2)
        final_level = np.nanmedian(from_peak[:, 3 * second :], axis=1)
        final_level = np.where(np.isnan(final_level), offset, final_level)
        features = {
            "height": peak_loss - baseline,
            "decay_a": amplitude,
            "decay_b": decay_rate,
            "decay_c": offset,
            "position_sigma": positions_sigma,
            "contrast": np.log10(height / clipped_baseline),
            "steady_ratio": np.log10(np.maximum(final_level, min_loss) / clipped_baseline),
            "steady_rise": np.arcsinh(30 * (final_level - baseline) / height),
            "misfit": np.log10(np.maximum(rms_residual, min_loss) / np.maximum(noise, min_loss)),
            "lead_in": np.nanmean(normalized[:, peak - 20 : peak - 3], axis=1),
            "half_width": np.log10(np.sum(decay > 0.5, axis=1).clip(min=1) / SAMPLE_RATE),
            "rebound": np.nanmax(pooled_decay - np.fmin.accumulate(pooled_decay, axis=1), axis=1),
            "tail": np.arcsinh(30 * np.nanmean(decay[:, second : 2 * second], axis=1)),
            "roughness": np.nanmean(np.abs(np.diff(decay[:, : second // 2])), axis=1),
        }
    return np.column_stack([features[name] for name in FEATURES])


def apply_log_scale(features: np.ndarray) -> np.ndarray:
    """Replace height, decay_a, decay_b and decay_c, which span decades, with their base-10 logarithms."""
    lower_bounds = 1e-4 * np.abs(features[:, :1]) * [1, 1, 0, 1] + 1e-300  # relative to height, except for the rate
    scaled = features.copy()
    scaled[:, :4] = np.log10(np.maximum(features[:, :4], lower_bounds))
    return scaled


def _fit_decays(signals: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit a exp(-b t) + c to each row, with t in seconds. Return a, b, c and the RMS residual.

    The model is linear in a and c, so they are solved by least squares for each b in `_DECAY_RATES`.
    """
    is_finite, y = np.isfinite(signals).astype(float), np.nan_to_num(signals)
    curves = np.exp(-np.arange(signals.shape[1])[:, None] / SAMPLE_RATE * _DECAY_RATES)
    sample_counts, signal_sums = is_finite.sum(1, keepdims=True), y.sum(1, keepdims=True)
    curve_sums = is_finite @ curves
    centered_squares = np.maximum(is_finite @ curves**2 - curve_sums**2 / sample_counts, 1e-300)
    slopes = (y @ curves - curve_sums * signal_sums / sample_counts) / centered_squares
    best_indices, rows = (slopes**2 * centered_squares).argmax(1), np.arange(len(y))
    a, b = slopes[rows, best_indices], _DECAY_RATES[best_indices]
    c = (signal_sums[:, 0] - a * curve_sums[rows, best_indices]) / sample_counts[:, 0]
    residuals = signals - a[:, None] * curves.T[best_indices] - c[:, None]
    return a, b, c, np.sqrt(np.nanmean(np.square(residuals), axis=1))
