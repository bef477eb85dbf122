"""Class probabilities from the decision values of one-versus-one classifiers.

`decisions` has a column for each pair of classes, in the order of `get_class_pairs`.
A positive value favours the second class.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

_MIN_PAIR_PROBABILITY = 1e-7


def get_class_pairs(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second class of each pair."""
    first, second = np.triu_indices(class_count, 1)
    return first, second


def count_votes(decisions: np.ndarray, class_count: int) -> np.ndarray:
    first, second = np.eye(class_count)[np.array(get_class_pairs(class_count))]
    return (decisions <= 0) @ first + (decisions > 0) @ second


def score_one_versus_rest(decisions: np.ndarray, class_count: int) -> np.ndarray:
    """Return the votes, with ties broken by the summed decision values, as scikit-learn's SVC does."""
    first, second = np.eye(class_count)[np.array(get_class_pairs(class_count))]
    sums = decisions @ (second - first)
    return count_votes(decisions, class_count) + sums / (3 * (np.abs(sums) + 1))


@dataclass(frozen=True)
class PlattScaling:
    """A sigmoid for each pair of classes, coupled by the second method of Wu, Lin and Weng (2004)."""

    slopes: np.ndarray
    intercepts: np.ndarray
    iterative: bool = False
    """Use libsvm's truncated iteration, as format-1 models with `probability=True` did, not the exact solution."""

    def compute_probabilities(self, decisions: np.ndarray, class_count: int) -> np.ndarray:
        logits = decisions * self.slopes + self.intercepts
        if class_count == 2 and not self.iterative:
            return expit(logits * [-1, 1])
        first, second = get_class_pairs(class_count)
        pairwise = np.zeros((len(decisions), class_count, class_count))
        pairwise[:, second, first] = expit(logits).clip(_MIN_PAIR_PROBABILITY, 1 - _MIN_PAIR_PROBABILITY)
        pairwise[:, first, second] = 1 - pairwise[:, second, first]
        quadratic = np.square(pairwise).sum(1)[:, None] * np.eye(class_count) - pairwise * pairwise.mT
        return _minimize_iteratively(quadratic) if self.iterative else _minimize_exactly(quadratic)


@dataclass(frozen=True)
class MarginScaling:
    """The uncalibrated probabilities of format-1 models."""

    one_versus_rest: bool = True

    def compute_probabilities(self, decisions: np.ndarray, class_count: int) -> np.ndarray:
        if class_count > 2:
            decisions = score_one_versus_rest(decisions, class_count) if self.one_versus_rest else -decisions
        return convert_margins_to_probabilities(decisions)


def convert_margins_to_probabilities(margins: np.ndarray) -> np.ndarray:
    """Map scikit-learn's decision function to uncalibrated probabilities. A margin of 1 gives odds of 7.4 to 1."""
    return expit(2 * margins * [-1, 1]) if margins.shape[1] == 1 else softmax(2 * margins, 1)


def fit_platt_scaling(decisions: np.ndarray, y: np.ndarray, class_sizes: np.ndarray) -> PlattScaling:
    """Fit a sigmoid to each column of out-of-sample `decisions`, weighting rows to the proportions `class_sizes`."""
    weights = (class_sizes / np.bincount(y, minlength=len(class_sizes)).clip(min=1))[y]
    sigmoids = []
    for pair, (first, second) in enumerate(zip(*get_class_pairs(len(class_sizes)), strict=True)):
        rows = (y == first) | (y == second)
        targets = np.where(y[rows] == second, 1 - 1 / (class_sizes[second] + 2), 1 / (class_sizes[first] + 2))
        prior = np.log(class_sizes[second] / class_sizes[first])
        sigmoids.append(_fit_sigmoid(decisions[rows, pair], targets, weights[rows], prior))
    slopes, intercepts = np.transpose(sigmoids)
    return PlattScaling(slopes, intercepts)


def _fit_sigmoid(decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: float) -> tuple[float, float]:
    """Return the slope and intercept of minimum cross-entropy. The slope is not negative, which keeps the ranking."""
    if not len(decisions):
        return 0.0, prior
    mean, scale = decisions.mean(), decisions.std() or 1.0
    design, weights = np.column_stack([(decisions - mean) / scale, np.ones(len(decisions))]), weights / weights.mean()

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ parameters
        return weights @ (np.logaddexp(0, logits) - targets * logits), (weights * (expit(logits) - targets)) @ design

    slope, intercept = minimize(compute_loss, [1.0, prior], jac=True, bounds=[(0, None), (None, None)]).x
    return slope / scale, intercept - slope * mean / scale


def _minimize_exactly(quadratic: np.ndarray) -> np.ndarray:
    """For each matrix Q, minimize p Q p subject to sum(p) = 1. Q + 1 is invertible and has the same minimizer."""
    probabilities = np.linalg.solve(quadratic + 1, np.ones(quadratic.shape[1])).clip(min=0)
    return probabilities / probabilities.sum(1, keepdims=True)


def _minimize_iteratively(quadratic: np.ndarray) -> np.ndarray:
    class_count = quadratic.shape[1]
    probabilities = np.full(quadratic.shape[:2], 1 / class_count)

    def compute_residuals() -> np.ndarray:
        gradient = np.einsum("rij,rj->ri", quadratic, probabilities)
        return (probabilities * gradient).sum(1, keepdims=True) - gradient

    for _ in range(max(100, class_count)):
        unconverged = np.abs(compute_residuals()).max(1) >= 0.005 / class_count
        if not unconverged.any():
            break
        for index in range(class_count):
            probabilities[:, index] += unconverged * compute_residuals()[:, index] / quadratic[:, index, index]
            probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities
