"""Anomaly score of a series: its peak over its noise level, standardised by the distribution of quiet series."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lhcml_dist.learn.oscillations.feature_names import FEATURES, PEAK_FEATURES, PEAK_SCALES

_FLOOR, _LEVEL, _ROUGHNESS, _PRESENCE = map(FEATURES.index, ("floor", "level", "roughness", "presence"))
_PEAKS = [FEATURES.index(name) for name in PEAK_FEATURES]
_FLOOR_TO_MEAN = 1.06
_WHITE_NOISE_LOG_PEAKS = np.log([1.16, 1.07, 1.03])
"""The log of peak over mean for white noise in a full buffer, on each of `PEAK_SCALES`."""
_MAX_QUIET_RATIO = 2.0
"""The largest ratio of an envelope to its noise level that still counts as quiet."""
_MIN_FIT_SERIES, _MIN_QUANTILE_SERIES = 8, 30
_MIN_LIVE_NOISE = 2.0
"""In counts. If the typical noise is unknown, a lower floor means a dead readout."""
_MAX_RELATIVE_NOISE = 25.0
"""In units of the typical noise. A pilot bunch stays below this."""
# The minimum keeps changes of a few tens of per cent unflagged. The maximum keeps a training set with many anomalies
# from masking them.
_MIN_SPREAD, _MAX_SPREAD = 0.04, 0.08
_MAX_NOISE_FRACTION = 1 / _MAX_QUIET_RATIO
_FALSE_ALARM_PROBABILITY, _MIN_BLOCK_COUNT = 1e-8, 8
_COLOURED_NOISE_RATIO = 0.85
"""The fluctuation of quiet DOROS signals and of low-pass noise, relative to that of white noise."""


@dataclass(frozen=True)
class ExcursionModel:
    """The statistics of the quiet series of one beam and plane."""

    centre: np.ndarray
    """The median of log(peak / noise), on each of `PEAK_SCALES`."""
    spread: np.ndarray
    """A robust standard deviation of the same."""
    noise: float
    """The median level; NaN if there were too few quiet series."""
    roughness: float
    """The relative change from window to window. That of an oscillation is much lower."""
    threshold: float
    window: int = 0
    """Turns per envelope point. A detector that was saved without it skips `estimate_noise_fraction`."""

    @classmethod
    def fit(cls, features: np.ndarray, turn_counts: np.ndarray, window: int, threshold: float) -> "ExcursionModel":
        """Fit on the quiet rows of `features`. If there are too few, assume white noise."""
        white_roughness = _predict_white_noise_roughness(window)
        features = features[estimate_noise_fraction(features, turn_counts, window) == 1]
        steady = features[features[:, _PEAKS[0]] < _MAX_QUIET_RATIO * _FLOOR_TO_MEAN * features[:, _FLOOR]]
        steady = steady[np.isfinite(steady[:, _ROUGHNESS])]
        if len(steady) < _MIN_FIT_SERIES:
            spread = np.full(len(_PEAKS), _MIN_SPREAD)
            return cls(_WHITE_NOISE_LOG_PEAKS, spread, np.nan, white_roughness, threshold, window)
        noise_like = steady[steady[:, _ROUGHNESS] > 0.8 * white_roughness]
        if len(noise_like) and _MAX_QUIET_RATIO * np.median(noise_like[:, _LEVEL]) < np.median(steady[:, _LEVEL]):
            steady = noise_like  # most series oscillate throughout, so only these are quiet
        roughness = min(white_roughness, float(np.quantile(steady[:, _ROUGHNESS], 0.9)))
        quiet = steady[steady[:, _ROUGHNESS] >= 0.8 * roughness]
        lower_quantile = median = _WHITE_NOISE_LOG_PEAKS
        if len(quiet) >= _MIN_QUANTILE_SERIES:
            log_peaks = np.log(quiet[:, _PEAKS] / (_FLOOR_TO_MEAN * quiet[:, _FLOOR, None]))
            lower_quantile, median = np.quantile(log_peaks, [0.16, 0.5], axis=0)
        spread = np.clip(median - lower_quantile, _MIN_SPREAD, _MAX_SPREAD)
        noise = float(np.median(quiet[:, _LEVEL]))
        return cls(np.maximum(median, _WHITE_NOISE_LOG_PEAKS), spread, noise, roughness, threshold, window)

    def estimate_baselines(self, features: np.ndarray, turn_counts: np.ndarray | int) -> np.ndarray:
        """Return each series' noise level: its floor, unless it oscillates throughout or its readout was dead."""
        baselines = estimate_floor_noise(features)
        relative_roughness = features[:, _ROUGHNESS] / self.roughness
        is_oscillating = (relative_roughness > 0) & (relative_roughness < 0.6)
        if np.isnan(self.noise):
            typical_noise = features[:, _LEVEL] * relative_roughness
            was_dead = baselines < _MIN_LIVE_NOISE
            live_level = np.maximum(features[:, _PEAKS[-1]], 1)
        else:
            typical_noise = self.noise
            was_dead = baselines < 0.4 * self.noise
            live_level = np.minimum(features[:, _PEAKS[-1]], _MAX_QUIET_RATIO * self.noise)
            is_oscillating |= baselines > _MAX_RELATIVE_NOISE * self.noise  # beating tunes have a high roughness
        baselines = np.where(was_dead & (relative_roughness > 0.8), np.maximum(baselines, live_level), baselines)
        uses_typical_noise = is_oscillating & (baselines > _MAX_QUIET_RATIO * typical_noise)
        if self.window:
            fraction = estimate_noise_fraction(features, turn_counts, self.window)
            baselines = np.where(fraction < 1, np.minimum(baselines, fraction * features[:, _LEVEL]), baselines)
        return np.where(uses_typical_noise, typical_noise, baselines)

    def is_fitted_on_oscillations(self, window: int) -> bool:
        """Return whether the training series were too smooth to be noise."""
        return self.roughness < 0.5 * _predict_white_noise_roughness(window)

    def compute_scores(self, features: np.ndarray, baselines: np.ndarray) -> np.ndarray:
        """Return the z-score of log(peak / baseline), maximised over `PEAK_SCALES`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_peaks = np.log(features[:, _PEAKS] / baselines[:, None])
        return ((np.nan_to_num(log_peaks, nan=0, neginf=0) - self.centre) / self.spread).max(axis=1)


@np.errstate(divide="ignore", invalid="ignore")
def estimate_noise_fraction(features: np.ndarray, turn_counts: np.ndarray | int, window: int) -> np.ndarray:
    """Return the fraction of each series' level that is noise; or 1, unless it is significantly below a half.

    The envelope of noise fluctuates by a known fraction of its level, and that of a steady oscillation by less, so no
    quiet bunch is needed for comparison. One tune is smooth from window to window. Two tunes beat, but their means over
    blocks of 1024 turns are steady.
    """
    window_counts = turn_counts * features[:, _PRESENCE] / window
    window_fraction = features[:, _ROUGHNESS] / _predict_white_noise_roughness(window)
    # For noise, the standard deviation of this logarithm is 0.9 / sqrt(window_counts).
    is_smooth = np.log(window_fraction) < -8 / np.sqrt(window_counts)

    block_counts = np.maximum(turn_counts // PEAK_SCALES[1], 2)
    block_deviation = _predict_white_noise_roughness(PEAK_SCALES[1]) * np.sqrt(np.pi) / 2
    block_range = np.log(features[:, _PEAKS[1]] / features[:, _FLOOR]) / block_deviation
    block_fraction = block_range / (2 * special.ndtri((block_counts - 0.375) / (block_counts + 0.25)))
    # The lower tail of the range of normal variates.
    pair_probability = special.erf(block_range / _COLOURED_NOISE_RATIO / 8**0.5)
    probability = np.sqrt(block_counts) * pair_probability ** (block_counts - 1)
    is_complete = (block_counts >= _MIN_BLOCK_COUNT) & (features[:, _PRESENCE] > 0.999)
    is_steady = is_complete & (probability < _FALSE_ALARM_PROBABILITY)

    fraction = np.minimum(np.where(is_smooth, window_fraction, 1), np.where(is_steady, block_fraction, 1))
    return np.where((fraction < _MAX_NOISE_FRACTION) & (window_fraction > 0), np.maximum(fraction, 1e-4), 1)


def estimate_floor_noise(features: np.ndarray) -> np.ndarray:
    """Return each series' noise level, estimated from its feature `floor` alone."""
    return np.maximum(_FLOOR_TO_MEAN * features[:, _FLOOR], 1e-6 * features[:, _PEAKS[0]]).astype(float)


def _predict_white_noise_roughness(window: int) -> float:
    return 1.016 / np.sqrt(window)
