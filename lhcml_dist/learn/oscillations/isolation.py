"""scikit-learn's PCA and Isolation Forest, exported to plain arrays so that a detector is stored without a pickle."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numba
import numpy as np

if TYPE_CHECKING:
    from sklearn.ensemble import IsolationForest

_TIE_TOLERANCE = 1e-12
"""Added to the threshold, so that rounding cannot flag a score that equals it."""


@dataclass(frozen=True)
class IsolationModel:
    """A projection on principal components, followed by an Isolation Forest."""

    mean: np.ndarray
    axes: np.ndarray
    """Principal axes divided by the features' standard deviations, with shape (feature, component)."""
    links: np.ndarray
    """The split feature, left child and right child, with shape (tree, node, 3). A leaf's children are negative."""
    values: np.ndarray
    """The split value or, for a leaf, the normalised path length, with shape (tree, node)."""
    threshold: float
    estimator: "IsolationForest | None" = field(default=None, compare=False, repr=False)
    """The fitted forest. It is not stored, so a loaded model evaluates `links` and `values` instead."""

    @classmethod
    def fit(cls, features: np.ndarray, component_count: int, contamination: float, seed: int) -> "IsolationModel":
        """Fit a model that flags the fraction `contamination` of the rows of `features`."""
        from sklearn.decomposition import PCA
        from sklearn.ensemble import IsolationForest

        mean, scale, standardized = _standardize_features(features)
        with np.errstate(divide="ignore", invalid="ignore"):  # the variance of identical rows is 0
            pca = PCA(min(component_count, len(features)), svd_solver="full").fit(standardized)
        axes = pca.components_.T / scale[:, None]
        forest = IsolationForest(contamination=contamination, random_state=seed % 2**32)
        forest.fit(_project_features(features, mean, axes))
        return cls(mean, axes, *_export_trees(forest), float(_TIE_TOLERANCE - forest.offset_), forest)

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return anomaly scores between 0 and 1. Columns beyond those that were fitted are ignored."""
        points = _project_features(features[:, : len(self.mean)], self.mean, self.axes)
        if self.estimator is not None and len(points):
            return -self.estimator.score_samples(points)
        return 2 ** -_average_path_lengths(points, self.links, self.values)


def compute_explained_variance(features: np.ndarray) -> np.ndarray:
    """Return PCA's `explained_variance_ratio_`. Every report shows it, so it avoids importing scikit-learn."""
    standardized = _standardize_features(features)[2]
    variances = np.linalg.eigvalsh(standardized.T @ standardized)[::-1].clip(min=0)
    return variances / (variances.sum() or 1)


def _standardize_features(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the column means, the column scales and the z-scores. A non-finite value has z-score 0."""
    masked = np.ma.masked_invalid(features.astype(float))
    mean, scale = masked.mean(0).filled(0), masked.std(0).filled(0)
    scale[scale == 0] = 1
    return mean, scale, ((masked - mean) / scale).filled(0)


def _project_features(features: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(features - mean, posinf=0, neginf=0) @ axes).astype(np.float32)


def _export_trees(forest: "IsolationForest") -> tuple[np.ndarray, np.ndarray]:
    """Return `links` and `values` of `IsolationModel`."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    links = np.full((len(trees), max(tree.node_count for tree in trees), 3), -1, np.int32)
    values = np.zeros(links.shape[:2])
    normalization = _estimate_path_length(np.array(forest.max_samples_))
    for index, tree in enumerate(trees):
        path_lengths = tree.compute_node_depths() - 1 + _estimate_path_length(tree.n_node_samples)
        leaf_values = path_lengths / normalization if normalization else 1
        links[index, : tree.node_count] = np.column_stack([tree.feature, tree.children_left, tree.children_right])
        values[index, : tree.node_count] = np.where(tree.children_left < 0, leaf_values, tree.threshold)
    return links, values


def _estimate_path_length(size: np.ndarray) -> np.ndarray:
    """Return the mean depth of an unsuccessful search in a binary search tree of `size` nodes."""
    return np.where(size > 2, 2 * (np.log(np.maximum(size - 1, 1)) + np.euler_gamma - (size - 1) / size), size - 1)


@numba.njit(cache=True, nogil=True)
def _average_path_lengths(points: np.ndarray, links: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(points))
    for tree in range(len(links)):
        for row in range(len(points)):
            node = 0
            while links[tree, node, 1] >= 0:
                goes_right = points[row, links[tree, node, 0]] > values[tree, node]
                node = links[tree, node, 1 + goes_right]
            totals[row] += values[tree, node]
    return totals / len(links)
