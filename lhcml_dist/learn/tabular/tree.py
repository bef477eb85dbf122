"""scikit-learn's decision trees, with thresholds in double precision."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from lhcml_dist.learn.tabular.pipeline import Prediction
from lhcml_dist.learn.tabular.preprocessing import compute_thresholds


@dataclass(frozen=True)
class Tree:
    """Each array has a row for each node. A node's children follow it; a leaf has -1."""

    left_children: np.ndarray
    right_children: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    """A value goes left if it is at most this."""
    missing_goes_left: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class DecisionTrees:
    """The mean of one or more trees."""

    trees: list[Tree]
    single_precision: bool = False
    """Whether the trees were fitted on features rounded to float32."""

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x.astype(np.float32) if self.single_precision else x, float)
        return np.divide(sum(tree.values[_route_rows(tree, x)[0]] for tree in self.trees), len(self.trees))

    def predict_classes(self, x: np.ndarray) -> Prediction:
        return {"probabilities": self.predict_values(x)}


def fit_decision_tree(estimator: Any, x: np.ndarray, y: np.ndarray, target_scale: float) -> DecisionTrees:
    """Fit `estimator` to the dense ranks of `x`, then set each threshold between the adjacent training values.

    Ranks are used because scikit-learn rounds features to float32 and merges values closer than 1e-7.
    `y` is the target divided by `target_scale`; the impurity parameters of `estimator` are in the unscaled unit.
    """
    impurity_scale = (target_scale or 1) ** (1 if estimator.criterion in ("absolute_error", "poisson") else 2)
    estimator.set_params(
        ccp_alpha=estimator.ccp_alpha / impurity_scale,
        min_impurity_decrease=estimator.min_impurity_decrease / impurity_scale,
    )
    ranks = np.where(np.isnan(x), np.nan, np.column_stack([_compute_dense_ranks(column) for column in x.T]))
    nodes = estimator.fit(ranks, y).tree_
    splits = (nodes.children_left, nodes.children_right, nodes.feature, nodes.threshold, nodes.missing_go_to_left)
    tree = Tree(*map(np.array, (*splits, nodes.value[:, 0])))
    _, lower, upper = _route_rows(tree, np.ascontiguousarray(ranks.astype(np.float32), float), x)
    # A split of the missing values from all others has no training value on one side.
    tree.thresholds[:] = np.where(np.isinf(upper), np.inf, -np.inf)
    two_sided = np.isfinite(lower) & np.isfinite(upper)
    tree.thresholds[two_sided] = compute_thresholds(lower[two_sided], upper[two_sided])
    return DecisionTrees([tree])


def _compute_dense_ranks(column: np.ndarray) -> np.ndarray:
    return np.unique(column, return_inverse=True)[1]


def _route_rows(tree: Tree, x: np.ndarray, raw_x: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """Return each row's leaf; and for each node, the maximum of `raw_x` on its left and the minimum on its right."""
    splits = (tree.left_children, tree.right_children, tree.features, tree.thresholds, tree.missing_goes_left)
    return _traverse_tree(*splits, x, x if raw_x is None else np.ascontiguousarray(raw_x, float))


@numba.njit(cache=True, nogil=True, boundscheck=True)  # the nodes may come from a file
def _traverse_tree(
    left_children: np.ndarray,
    right_children: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    missing_goes_left: np.ndarray,
    x: np.ndarray,
    raw_x: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    leaves = np.empty(len(x), np.int64)
    lower, upper = np.full(len(features), -np.inf), np.full(len(features), np.inf)
    for row in range(len(x)):
        node = 0
        while min(left_children[node], right_children[node]) > node:
            value, raw_value = x[row, features[node]], raw_x[row, features[node]]
            if np.isnan(value):
                node = left_children[node] if missing_goes_left[node] else right_children[node]
            elif value <= thresholds[node]:
                lower[node], node = max(lower[node], raw_value), left_children[node]
            else:
                upper[node], node = min(upper[node], raw_value), right_children[node]
        leaves[row] = node
    return leaves, lower, upper
