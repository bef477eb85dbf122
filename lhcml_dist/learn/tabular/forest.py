"""Breiman's random forest, on features discretized into at most 255 bins.

It is otherwise equivalent to scikit-learn's, and several times faster. LightGBM's forest mode is as fast only with
shallow trees, which lose a percentage point or more of precision.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numba
import numpy as np

from lhcml_dist.learn.tabular.constraints import COUNT, FRACTION, NONE, ConstrainedEstimator
from lhcml_dist.learn.tabular.pipeline import Prediction, expand_binary_probabilities

MAX_BIN_COUNT = 255
_MISSING_BIN = MAX_BIN_COUNT
_HISTOGRAM_SIZE = MAX_BIN_COUNT + 1
_MAX_INSERTION_SORT_SIZE = 16


@dataclass(frozen=True)
class BinnedForest:
    """Predicts from bin indices. `nodes` and `values` concatenate the results of `_grow_tree`, at offsets `roots`."""

    roots: np.ndarray
    nodes: np.ndarray
    values: np.ndarray

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        return _average_trees(_pack_bins(x), self.roots, self.nodes, self.values)

    def predict_classes(self, x: np.ndarray) -> Prediction:
        return {"probabilities": expand_binary_probabilities(self.predict_values(x))}


class RandomForest(ConstrainedEstimator):
    """`max_features` is a fraction. By default a split tries sqrt(n) of n features, or all for regression."""

    constraints: ClassVar = {
        "n_estimators": COUNT,
        "max_depth": COUNT | NONE,
        "min_samples_leaf": COUNT,
        "max_features": FRACTION | NONE,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        max_features: float | None = None,
        class_count: int = 2,
        random_state: int = 0,
    ) -> None:
        self.n_estimators, self.max_depth, self.min_samples_leaf = n_estimators, max_depth, min_samples_leaf
        self.max_features, self.class_count, self.random_state = max_features, class_count, random_state

    def fit_predictor(self, x: np.ndarray, y: np.ndarray) -> BinnedForest:
        """`x` holds bin indices below MAX_BIN_COUNT, or NaN."""
        self.check_parameters()
        split_feature_count = math.isqrt(x.shape[1]) if self.class_count else x.shape[1]
        if self.max_features:
            split_feature_count = max(1, int(self.max_features * x.shape[1]))
        # Squared error on one-hot targets is equivalent to Gini impurity.
        target = np.eye(self.class_count)[y] if self.class_count > 2 else y.astype(float)[:, None]
        rng, bins = np.random.default_rng(self.random_state), _pack_bins(x)
        trees = [
            _grow_tree(bins, target, split_feature_count, self.min_samples_leaf, self.max_depth or len(x), rng)
            for _ in range(self.n_estimators)
        ]
        roots = np.cumsum([0, *(len(nodes) for nodes, _ in trees[:-1])])
        return BinnedForest(roots, *(np.vstack(arrays) for arrays in zip(*trees, strict=True)))


def _pack_bins(x: np.ndarray) -> np.ndarray:
    """Return `x` as uint8, with shape (features, rows)."""
    return np.ascontiguousarray(np.nan_to_num(x.T, nan=_MISSING_BIN), np.uint8)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _grow_tree(
    bins: np.ndarray,
    target: np.ndarray,
    split_feature_count: int,
    min_leaf_size: int,
    max_depth: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Grow one tree on a bootstrap sample, and return its `nodes` and their mean targets.

    A node is (feature, highest bin that goes left, left child). The right child follows the left; a leaf's is 0.
    This is the hot loop, so all buffers are allocated once and shared between its phases.
    """
    row_count, output_count = target.shape
    weights = np.bincount(rng.integers(0, row_count, row_count), minlength=row_count).astype(np.float64)
    rows = np.flatnonzero(weights).astype(np.uint32)
    nodes, values = np.zeros((2 * len(rows), 3), np.int32), np.zeros((2 * len(rows), output_count))
    features, right_rows = np.arange(len(bins)), np.empty_like(rows)
    bin_sums, bin_weights = np.zeros((_HISTOGRAM_SIZE, output_count)), np.zeros(_HISTOGRAM_SIZE)
    bin_sizes, occupied_bins = np.zeros(_HISTOGRAM_SIZE, np.int64), np.empty(_HISTOGRAM_SIZE + 1, np.uint8)
    node_sums, left_sums = np.empty(output_count), np.empty(output_count)
    stack, node_count = [(0, 0, len(rows), 0)], 1
    while stack:
        node, start, stop, depth = stack.pop()

        # Compute the mean target of rows[start:stop].
        node_weight, is_pure = 0.0, True
        for output in range(output_count):
            node_weight, weighted_sum = 0.0, 0.0
            for index in range(start, stop):
                node_weight += weights[rows[index]]
                weighted_sum += weights[rows[index]] * target[rows[index], output]
                is_pure &= target[rows[index], output] == target[rows[start], output]
            node_sums[output], values[node, output] = weighted_sum, weighted_sum / node_weight
        if is_pure or depth == max_depth or stop - start < 2 * min_leaf_size:
            continue

        best_gain, tried_count = -1.0, 0
        for draw in range(len(features)):
            # Draw a feature without replacement, and fill its histogram.
            swap_index = draw + int(rng.random() * (len(features) - draw))
            features[draw], features[swap_index] = features[swap_index], features[draw]
            feature, occupied_count = features[draw], 0
            for index in range(start, stop):
                row = rows[index]
                bin_index = bins[feature, row]
                occupied_bins[occupied_count] = bin_index
                occupied_count += bin_sizes[bin_index] == 0
                bin_sizes[bin_index] += 1
                bin_weights[bin_index] += weights[row]
                for output in range(output_count):
                    bin_sums[bin_index, output] += weights[row] * target[row, output]
            _sort_occupied_bins(occupied_bins, occupied_count, bin_sizes)

            # Scan the histogram for the best threshold, and reset it to zero.
            left_sums[:], left_weight, left_size = 0, 0.0, 0
            for index in range(occupied_count):
                bin_index, left_squares, right_squares = occupied_bins[index], 0.0, 0.0
                left_weight, left_size = left_weight + bin_weights[bin_index], left_size + bin_sizes[bin_index]
                bin_weights[bin_index], bin_sizes[bin_index] = 0, 0
                for output in range(output_count):
                    left_sums[output] += bin_sums[bin_index, output]
                    bin_sums[bin_index, output] = 0
                    left_squares += left_sums[output] ** 2
                    right_squares += (node_sums[output] - left_sums[output]) ** 2
                if min_leaf_size <= left_size <= stop - start - min_leaf_size:
                    gain = left_squares / left_weight + right_squares / (node_weight - left_weight)
                    if gain > best_gain:
                        best_gain, nodes[node, 0] = gain, feature
                        nodes[node, 1] = (int(bin_index) + int(occupied_bins[index + 1]) - 1) // 2
            tried_count += occupied_count > 1  # a feature that is constant in this node does not count
            if tried_count >= split_feature_count and best_gain >= 0:
                break
        if best_gain < 0:
            continue

        # Partition the rows, stably and without branches.
        middle, right_count = start, 0
        for index in range(start, stop):
            row = rows[index]
            goes_left = bins[nodes[node, 0], row] <= nodes[node, 1]
            rows[middle], right_rows[right_count] = row, row
            middle, right_count = middle + goes_left, right_count + (not goes_left)
        for index in range(right_count):
            rows[middle + index] = right_rows[index]
        nodes[node, 2] = node_count
        stack.append((node_count, start, middle, depth + 1))
        stack.append((node_count + 1, middle, stop, depth + 1))
        node_count += 2
    return nodes[:node_count].copy(), values[:node_count].copy()


@numba.njit(cache=True, inline="always")
def _sort_occupied_bins(occupied_bins: np.ndarray, occupied_count: int, bin_sizes: np.ndarray) -> None:
    """Sort `occupied_bins[:occupied_count]` in place, by insertion sort or by a scan of `bin_sizes`."""
    if occupied_count > _MAX_INSERTION_SORT_SIZE:
        index = 0
        for bin_index in range(_HISTOGRAM_SIZE):
            occupied_bins[index] = bin_index
            index += bin_sizes[bin_index] > 0
        return
    for index in range(1, occupied_count):
        value, position = occupied_bins[index], index
        while position and occupied_bins[position - 1] > value:
            occupied_bins[position] = occupied_bins[position - 1]
            position -= 1
        occupied_bins[position] = value


@numba.njit(cache=True, nogil=True, boundscheck=True)  # the nodes may come from a file
def _average_trees(bins: np.ndarray, roots: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    leaf_sums = np.zeros((bins.shape[1], values.shape[1]))
    for root in roots:
        for row in range(len(leaf_sums)):
            node = root
            while root + nodes[node, 2] > node:
                node = root + nodes[node, 2] + (bins[nodes[node, 0], row] > nodes[node, 1])
            for output in range(values.shape[1]):
                leaf_sums[row, output] += values[node, output]
    return leaf_sums / len(roots)
