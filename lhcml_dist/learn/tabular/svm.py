"""Support vector machines from scikit-learn, as arrays, with calibrated probabilities."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier

from lhcml_dist.learn.tabular.calibration import (
    MarginScaling,
    PlattScaling,
    count_votes,
    fit_platt_scaling,
    get_class_pairs,
    score_one_versus_rest,
)
from lhcml_dist.learn.tabular.pipeline import Prediction

KERNELS = ("rbf", "linear", "poly", "sigmoid")
_BLOCK_SIZE = 250_000
_MAX_CALIBRATION_ROWS_PER_CLASS = 1000
_MAX_FREE_VECTORS = 2000
_HOLDOUT_STRIDE = 5


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float

    def compute_matrix(self, x: np.ndarray, other: np.ndarray) -> np.ndarray:
        if self.name == "rbf":
            return np.exp(-self.gamma * cdist(x, other, "sqeuclidean"))
        return self._transform_products(x @ other.T)

    def compute_diagonal(self, x: np.ndarray) -> np.ndarray:
        return np.ones(len(x)) if self.name == "rbf" else self._transform_products(np.square(x).sum(1))

    def _transform_products(self, products: np.ndarray) -> np.ndarray:
        if self.name == "linear":
            return products
        affine = self.gamma * products + self.coef0
        return affine**self.degree if self.name == "poly" else np.tanh(affine)


@dataclass(frozen=True)
class SupportVectorMachine:
    kernel: Kernel
    vectors: np.ndarray
    coefficients: np.ndarray
    """Shape (vectors, pairs of classes), with the sign convention of `calibration`. Regression has one column."""
    intercepts: np.ndarray
    class_count: int = 0
    break_ties: bool = False
    calibration: PlattScaling | MarginScaling | None = None

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        blocks = _split_rows(x, len(self.vectors))
        return self.intercepts + np.vstack(
            [self.kernel.compute_matrix(block, self.vectors) @ self.coefficients for block in blocks]
        )

    def predict_classes(self, x: np.ndarray) -> Prediction:
        assert self.calibration
        decisions = self.predict_values(x)
        blocks = _split_rows(decisions, self.class_count**2)
        probabilities = np.vstack([self.calibration.compute_probabilities(block, self.class_count) for block in blocks])
        score_classes = score_one_versus_rest if self.break_ties else count_votes
        prediction = {"probabilities": probabilities, "labels": score_classes(decisions, self.class_count).argmax(1)}
        if self.class_count == 2:
            prediction["margins"] = decisions[:, 0]
        return prediction


def _split_rows(x: np.ndarray, row_size: int) -> list[np.ndarray]:
    """Split `x` so that an intermediate array of `row_size` values per row has about `_BLOCK_SIZE` values."""
    return np.array_split(x, max(1, min(len(x), len(x) * row_size // _BLOCK_SIZE)))


def export_machine(estimator: Any, gamma: float, support_counts: np.ndarray | None) -> SupportVectorMachine:
    """Read a fitted SVC or SVR. `support_counts` is the number of support vectors of each class; None for an SVR."""
    kernel = Kernel(estimator.kernel, float(gamma), int(estimator.degree), float(estimator.coef0))
    duals, intercepts = estimator.dual_coef_, estimator.intercept_
    machine = SupportVectorMachine(kernel, estimator.support_vectors_, duals.T, intercepts)
    if support_counts is None:
        return machine
    class_count = len(support_counts)
    if class_count > 2:  # libsvm's layout, in which a positive value favours the first class
        first, second = get_class_pairs(class_count)
        vector_classes = np.repeat(np.arange(class_count), support_counts)[:, None]
        coefficients = (vector_classes == first) * duals[second - 1].T + (vector_classes == second) * duals[first].T
        machine = replace(machine, coefficients=-coefficients, intercepts=-intercepts)
    return replace(machine, class_count=class_count, break_ties=bool(estimator.break_ties))


def fit_machine(estimator: Any, x: np.ndarray, y: np.ndarray) -> SupportVectorMachine:
    """Fit an SVR, or fit and calibrate an SVC.

    Calibration uses leave-one-out decision values, estimated from the one fit. With more than `_MAX_FREE_VECTORS`
    free support vectors, it uses a second fit with a fifth of the rows held out.
    """
    if isinstance(estimator.gamma, str):
        variance = x.var() if estimator.gamma == "scale" else 1
        estimator.set_params(gamma=1 / (x.shape[1] * (variance or 1)))
    machine = _fit_uncalibrated(estimator, x, y)
    if not machine.class_count:
        return machine
    _, class_indices, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
    rng = np.random.default_rng(estimator.random_state)
    class_rows = [rng.permutation(np.flatnonzero(class_indices == index)) for index in range(machine.class_count)]
    bounds = estimator.C * estimator.class_weight_[class_indices[estimator.support_], None]
    is_free = (machine.coefficients != 0) & (np.abs(machine.coefficients) < bounds * (1 - 1e-9))
    if is_free.sum(0).max() <= _MAX_FREE_VECTORS:
        rows = np.concatenate([rows[:_MAX_CALIBRATION_ROWS_PER_CLASS] for rows in class_rows])
        decisions = machine.predict_values(x[rows])
        _, positions, vector_indices = np.intersect1d(rows, estimator.support_, return_indices=True)
        decisions[positions] -= _estimate_self_influence(machine, is_free, vector_indices)
    else:
        rows = np.concatenate([rows[1::_HOLDOUT_STRIDE] for rows in class_rows])
        training_rows = np.delete(np.arange(len(y)), rows)
        decisions = _fit_uncalibrated(clone(estimator), x[training_rows], y[training_rows]).predict_values(x[rows])
    return replace(machine, calibration=fit_platt_scaling(decisions, class_indices[rows], class_sizes))


def _fit_uncalibrated(estimator: Any, x: np.ndarray, y: np.ndarray) -> SupportVectorMachine:
    estimator.fit(x, y)
    return export_machine(estimator, estimator.gamma, estimator.n_support_ if is_classifier(estimator) else None)


def _estimate_self_influence(machine: SupportVectorMachine, is_free: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return how much the support vectors `indices` contribute to their own decision values, for each pair of classes.

    That is the coefficient times the squared span (Vapnik and Chapelle, 2000): the distance in feature space from the
    affine hull of the other free support vectors, whose coefficients are not at a bound. It is exact if removing the
    vector leaves the sets of free and bounded vectors unchanged.
    """
    influence = machine.coefficients[indices]
    for pair in range(influence.shape[1]):
        rows = np.flatnonzero(influence[:, pair])
        influence[rows, pair] *= _compute_squared_spans(machine, np.flatnonzero(is_free[:, pair]), indices[rows])
    return influence


def _compute_squared_spans(machine: SupportVectorMachine, free_indices: np.ndarray, indices: np.ndarray) -> np.ndarray:
    kernel, vectors, free_vectors = machine.kernel, machine.vectors[indices], machine.vectors[free_indices]
    spans, magnitude = kernel.compute_diagonal(vectors), np.abs(kernel.compute_diagonal(machine.vectors)).max() or 1
    if len(free_indices):
        # The border enforces the affine combination. The ridge allows duplicate rows.
        gram = kernel.compute_matrix(free_vectors, free_vectors) + 1e-8 * magnitude * np.eye(len(free_indices))
        bordered = np.pad(gram, (0, 1), constant_values=1)
        bordered[-1, -1] = 0
        inverse, is_free = np.linalg.inv(bordered), np.isin(indices, free_indices)
        cross = np.pad(kernel.compute_matrix(vectors[~is_free], free_vectors), ((0, 0), (0, 1)), constant_values=1)
        spans[~is_free] -= (cross @ inverse * cross).sum(1)
        spans[is_free] = 1 / inverse.diagonal()[np.searchsorted(free_indices, indices[is_free])].clip(min=1e-300)
    return spans.clip(0, 4 * magnitude)  # a span is at most the diameter of the data
