"""Features of a vacuum gauge's pressure over one fill, from the residual of a fit to the beam intensity and energy."""

import numpy as np
from scipy import ndimage, optimize

STEP_COUNT = 3000
"""Samples in a resampled trace."""
_POOLED_STEP_COUNT = 300
_FILTER_WIDTHS = (3, 12, 48)
_SHAPE_BIN_COUNT = 10
_MIN_GAUGES_FOR_INTENSITY = 10
# Saved models list these names as their columns.
FEATURES = (
    *(f"{name}_{width}" for width in _FILTER_WIDTHS for name in ("excess", "rise")),
    *("spread", "skew", "noise", "range", "late_rise", "peak_time", "above", "afterglow"),
    *(f"residual_{index}" for index in range(_SHAPE_BIN_COUNT)),
    *(f"pressure_{index}" for index in range(_SHAPE_BIN_COUNT)),
)


def compute_features(log_pressures: np.ndarray, intensity: np.ndarray | None, energy: np.ndarray | None) -> np.ndarray:
    """Compute `FEATURES` for each gauge of one fill.

    Parameters
    ----------
    log_pressures
        Base-10 logarithms, with shape (gauges, `STEP_COUNT`).
    intensity
        The beam intensity at the same times. If None, it is estimated from the gauges, given at least ten.
    energy
        The beam energy at the same times, or None.

    Returns
    -------
    numpy.ndarray
        Shape (gauges, features).
    """
    log_pressures = _pool_samples(log_pressures)
    intensity = _estimate_intensity(log_pressures) if intensity is None else _pool_samples(intensity)
    intensity = intensity.clip(min=0) / (intensity.max() if intensity.max() > 0 else 1)
    energy = np.zeros_like(intensity) if energy is None else _pool_samples(energy) / (np.abs(energy).max() or 1)
    synchrotron_light = intensity * energy**4
    beam_terms = [intensity, intensity**2, intensity * energy, synchrotron_light, intensity * (1 - energy)]
    regressors = np.column_stack([np.ones_like(intensity), *beam_terms])
    beam_steps = np.flatnonzero(intensity >= 0.3 * intensity.max())
    # Without heating, the pressure stops rising once the intensity and the energy do.
    flat_top_steps = beam_steps[beam_steps >= np.argmax(synchrotron_light + 1e-3 * intensity)]
    rows = [_compute_gauge_features(trace, regressors, flat_top_steps, beam_steps[-1]) for trace in log_pressures]
    return np.array(rows).reshape(-1, len(FEATURES))


def compute_anomaly_scores(features: np.ndarray) -> np.ndarray:
    """Return each gauge's sustained rise above the fit minus its noise, in decades."""
    sustained_rises = features[:, [FEATURES.index(name) for name in ("excess_12", "rise_48", "late_rise")]]
    return sustained_rises.mean(1) - features[:, FEATURES.index("noise")]


def _pool_samples(values: np.ndarray, bin_count: int = _POOLED_STEP_COUNT) -> np.ndarray:
    """Average the last axis into `bin_count` equal bins."""
    return values.reshape(*values.shape[:-1], bin_count, -1).mean(-1)


def _estimate_intensity(log_pressures: np.ndarray) -> np.ndarray:
    """Return the median of the gauges' normalized pressures, as a proxy for the beam intensity."""
    if len(log_pressures) < _MIN_GAUGES_FOR_INTENSITY:
        return np.zeros(_POOLED_STEP_COUNT)
    rises = 10 ** (log_pressures - log_pressures.max(1, keepdims=True))
    rises -= rises.min(1, keepdims=True)
    return np.median(rises / np.quantile(rises, 0.95, axis=1, keepdims=True).clip(min=1e-12), axis=0)


def _compute_max_rise(values: np.ndarray) -> float:
    return (values - np.minimum.accumulate(values)).max()


def _compute_gauge_features(
    log_pressure: np.ndarray, regressors: np.ndarray, flat_top_steps: np.ndarray, last_beam_step: int
) -> list[float]:
    log_pressure = log_pressure - np.quantile(log_pressure, 0.02)
    smoothed = ndimage.median_filter(log_pressure, 5, mode="nearest")
    # Dividing by the pressure makes the fit minimize relative errors.
    coefficients, _ = optimize.nnls(regressors / 10 ** smoothed[:, None], np.ones(len(smoothed)), maxiter=1000)
    residual = smoothed - np.log10((regressors @ coefficients).clip(min=1e-6))
    features = []
    for width in _FILTER_WIDTHS:
        moving_average = ndimage.uniform_filter1d(residual, width, mode="nearest")
        features += [moving_average.max(), _compute_max_rise(moving_average)]
    flat_top = np.zeros(1)
    if len(flat_top_steps):
        flat_top = ndimage.median_filter(smoothed[flat_top_steps], 7, mode="nearest")
    after_dump = smoothed[last_beam_step + 2 :]
    return [
        *features,
        residual.std(),  # spread
        np.mean(residual**3) / (residual.std() ** 3 + 1e-12),  # skew
        np.quantile(np.abs(np.diff(log_pressure)), 0.75),  # noise
        np.ptp(smoothed),  # range
        _compute_max_rise(flat_top),  # late_rise
        flat_top.argmax() / len(flat_top),  # peak_time
        np.mean(residual > 0.05),  # above
        after_dump.mean() - smoothed[:3].mean() if len(after_dump) else 0.0,  # afterglow
        *_pool_samples(residual, _SHAPE_BIN_COUNT),
        *_pool_samples(smoothed / (np.ptp(smoothed) + 0.05), _SHAPE_BIN_COUNT),
    ]
