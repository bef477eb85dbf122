"""Standardisation of columns, and the choice of a kernel width."""

import numpy as np
import torch
from torch import Tensor

_MAX_QUANTILE_ROWS = 1 << 16


class ColumnScaler:
    """Subtracts the median of `events` and, with `standardise`, divides by their standard deviation.

    With `robust`, the divisor is at most the interdecile range, so that a few outliers cannot compress the rest.
    """

    def __init__(self, events: np.ndarray, *, standardise: bool, robust: bool) -> None:
        self._medians = np.median(events[:_MAX_QUANTILE_ROWS], axis=0)
        self._scales = np.ones_like(self._medians)
        self._constant_columns = []
        for index, column in enumerate(events.T if standardise else ()):
            deviations = column - self._medians[index]
            max_deviation = np.abs(deviations).max()
            if not max_deviation:
                self._constant_columns.append(index)
                self._scales[index] = 1e-300  # any other value is at the maximum distance
                continue
            deviations /= max_deviation  # prevents overflow in the variance
            self._scales[index] = max_deviation * np.std(deviations)
            if robust and (interdecile_range := np.ptp(np.quantile(column[:_MAX_QUANTILE_ROWS], [0.1, 0.9]))):
                self._scales[index] = min(self._scales[index], interdecile_range)

    def transform(self, events: np.ndarray, limit: float, device: str) -> Tensor:
        """Return the scaled `events`, clipped to [-`limit`, `limit`]."""
        with np.errstate(over="ignore"):
            scaled = events - self._medians
            for index in self._constant_columns:  # the constant still matches after rounding to float32
                scaled[np.abs(scaled[:, index]) <= 2e-7 * abs(self._medians[index]), index] = 0
            scaled /= self._scales
        return torch.as_tensor(scaled.clip(-limit, limit, out=scaled), device=device)


def compute_distance_quantile(events: Tensor, level: float) -> float:
    """Return a quantile of the non-zero pair distances, rounded to three digits so that it is equal on every device."""
    distances = torch.pdist(events.contiguous()).cpu().numpy()
    distances = distances[(distances > 0) & np.isfinite(distances)]
    return float(f"{np.quantile(distances, level):.3g}") if len(distances) else 1.0
