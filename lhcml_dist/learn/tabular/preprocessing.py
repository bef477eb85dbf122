"""Fitted preprocessing steps, as plain arrays. Field names are keys of the stored model format."""

from dataclasses import dataclass

import numpy as np

_DECIMALS = 9
_CONSTANT_ULPS = 4
_SPLIT_POSITION = 0.5 + 2**-14


@dataclass(frozen=True)
class OneHotEncoder:
    """Outputs the indicators of `columns`, then the other columns. An unknown category sets no indicator."""

    columns: list[int]
    categories: list[np.ndarray]

    def transform(self, x: np.ndarray) -> np.ndarray:
        indicators = [x[:, [column]] == values for column, values in zip(self.columns, self.categories, strict=True)]
        return np.hstack([*indicators, np.delete(x, self.columns, axis=1)], dtype=float)


def fit_one_hot_encoder(x: np.ndarray, columns: list[int]) -> OneHotEncoder:
    return OneHotEncoder(columns, [np.unique(x[:, column]) for column in columns])


@dataclass(frozen=True)
class Imputer:
    fill_values: np.ndarray

    def transform(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), self.fill_values, x)


def fit_imputer(x: np.ndarray) -> Imputer:
    return Imputer(np.nanmedian(_zero_empty_columns(x), axis=0) if np.isnan(x).any() else np.median(x, axis=0))


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray
    components: np.ndarray

    def transform(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) @ self.components.T


def fit_projection(x: np.ndarray, component_count: int, seed: int) -> Projection:
    from sklearn.decomposition import PCA

    pca = PCA(min(component_count, *x.shape), random_state=seed).fit(x)
    return Projection(pca.mean_, pca.components_)


@dataclass(frozen=True)
class Standardizer:
    """Computes `(x - origin - mean) / scale`. `origin` is a training value, so a large offset cancels exactly."""

    origin: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    """0 for a constant column, whose output is 0."""
    decimals: int | None = None
    """Rounding removes the last-bit differences between units, which would otherwise break ties in the model."""

    def transform(self, x: np.ndarray) -> np.ndarray:
        x = (x - self.origin - self.mean) / np.where(self.scale > 0, self.scale, np.inf)
        return x if self.decimals is None else np.round(x, self.decimals)

    def inverse_transform(self, x: np.ndarray) -> np.ndarray:
        return x * self.scale + self.mean + self.origin


def fit_standardizer(x: np.ndarray) -> Standardizer:
    """Fit to a matrix or a vector. A column whose range is within rounding error is treated as constant."""
    x = _zero_empty_columns(x)
    origin = np.nanmin(x, axis=0)
    extent = np.nanmax(x, axis=0) - origin
    is_constant = extent <= _CONSTANT_ULPS * np.spacing(np.abs(origin))
    normalized = (x - origin) / np.where(is_constant, np.inf, extent)  # its square cannot overflow or underflow
    mean, scale = np.nanmean(normalized, axis=0) * extent, np.nanstd(normalized, axis=0) * extent
    return Standardizer(np.asarray(origin), np.asarray(mean), np.asarray(scale), _DECIMALS)


@dataclass(frozen=True)
class Binner:
    """Outputs each value's bin index minus its column's `zero_bins`. Missing values stay missing."""

    edges: list[np.ndarray]
    zero_bins: np.ndarray

    def transform(self, x: np.ndarray) -> np.ndarray:
        bins = np.column_stack([np.searchsorted(edges, column) for edges, column in zip(self.edges, x.T, strict=True)])
        return np.where(np.isnan(x), np.nan, bins - self.zero_bins)


def fit_binner(x: np.ndarray, max_bin_count: int, *, center: bool) -> Binner:
    """Fit bins with about equal numbers of distinct values. With `center`, the median's bin has index 0."""
    edges, zero_bins = [], np.zeros(x.shape[1], int)
    for index, column in enumerate(x.T):
        sorted_values = np.sort(column[~np.isnan(column)])
        boundaries = np.flatnonzero(sorted_values[1:] > sorted_values[:-1])
        if len(boundaries) >= max_bin_count:
            boundaries = boundaries[np.linspace(0, len(boundaries) - 1, max_bin_count + 1).round().astype(int)[1:-1]]
        edges.append(compute_thresholds(sorted_values[boundaries], sorted_values[boundaries + 1]))
        if center:
            zero_bins[index] = np.searchsorted(boundaries, len(sorted_values) // 2)
    return Binner(edges, zero_bins)


def compute_thresholds(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return thresholds in [lower, upper).

    They lie just above the midpoints, so that rounding does not decide the side of a value on a regular grid.
    """
    return np.minimum(lower + (upper - lower) * _SPLIT_POSITION, np.nextafter(upper, -np.inf))


def _zero_empty_columns(x: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(x).all(axis=0), 0.0, x)


type Step = OneHotEncoder | Imputer | Projection | Standardizer | Binner
