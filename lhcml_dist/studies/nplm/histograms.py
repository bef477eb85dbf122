"""Histograms of each feature, with bin edges chosen from its values."""

import numpy as np

_MIN_BIN_COUNT, _MAX_BIN_COUNT = 8, 40
_MAX_BINNING_ROWS = 1 << 16


def compute_histograms(
    reference: np.ndarray, weights: np.ndarray, fitted_weights: np.ndarray, batch: np.ndarray
) -> dict[str, np.ndarray]:
    """Return columns with one row for each feature and bin. The outer bins include underflow and overflow."""
    histograms = []
    for feature, (reference_values, batch_values) in enumerate(zip(reference.T, batch.T, strict=True)):
        edges = _choose_edges(reference_values[:_MAX_BINNING_ROWS], batch_values)
        bin_count = len(edges) - 1
        reference_bins = np.searchsorted(edges[1:-1], reference_values, side="right")
        batch_bins = np.searchsorted(edges[1:-1], batch_values, side="right")
        histograms.append(
            {
                "feature": np.full(bin_count, feature),
                "low": edges[:-1],
                "high": edges[1:],
                "reference": np.bincount(reference_bins, weights, bin_count),
                "reweighted": np.bincount(reference_bins, fitted_weights, bin_count),
                "data": np.bincount(batch_bins, minlength=bin_count),
            }
        )
    return {column: np.concatenate([histogram[column] for histogram in histograms]) for column in histograms[0]}


def _choose_edges(reference: np.ndarray, batch: np.ndarray) -> np.ndarray:
    bin_count = int(np.clip(np.sqrt(len(batch)), _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    values = np.unique(np.concatenate([reference, batch]))
    if len(values) <= bin_count:  # one bin for each value
        margin = np.diff(values).min() / 2 if len(values) > 1 else max(0.5, abs(values[0]) * 1e-3)
        return np.concatenate([values[:1] - margin, (values[1:] + values[:-1]) / 2, values[-1:] + margin])
    levels = [0.002, 0.998]
    limits = np.concatenate([np.quantile(reference, levels), np.quantile(batch, levels, method="nearest")])
    low, high = (limits.min(), limits.max()) if np.ptp(limits) else (values[0], values[-1])
    if np.all(values == np.round(values)) and np.abs(values).max() < 1e12:  # the same number of integers in each bin
        step = np.ceil((high - low + 1) / bin_count)
        return np.floor(low) - 0.5 + step * np.arange(np.ceil((high - np.floor(low) + 1) / step) + 1)
    return np.linspace(low, high, bin_count + 1)
