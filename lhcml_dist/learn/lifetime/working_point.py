"""Constrained optimisation of machine settings on a surrogate, and selection of the points to measure next."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from lhcml_dist.learn.lifetime.gaussian_process import GaussianProcess, split_into_blocks

_GENERATION_COUNT, _POPULATION_SIZE, _PARENT_COUNT = 12, 1500, 30
_HULL_TOLERANCE = 0.002
_STABILITY_Z_SCORE = 2.0
"""Standard deviations by which a point must be predicted stable."""
_MAX_SCAN_INSTABILITY_PROBABILITY = 0.3


class ScoredCandidates(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    """The predicted log lifetime."""
    std: np.ndarray
    second_objective: np.ndarray
    risk: np.ndarray
    """An upper bound on the probability that the second objective exceeds its limit."""
    is_trusted: np.ndarray

    @property
    def objective(self) -> np.ndarray:
        """The lower confidence bound that the search maximises."""
        return self.mean - self.std / 2

    @property
    def is_eligible(self) -> np.ndarray:
        """Whether it may be proposed. That implies stability only if the second objective has a limit."""
        return self.is_trusted & (self.risk < 0.5)

    def select_rows(self, rows: np.ndarray | slice) -> "ScoredCandidates":
        return ScoredCandidates(*(column[rows] for column in self))

    def rank_eligible(self) -> np.ndarray:
        """Return the indices of the eligible candidates, by descending objective."""
        indices = np.flatnonzero(self.is_eligible)
        return indices[np.argsort(-self.objective[indices])]


class Surrogate(NamedTuple):
    lifetime_process: GaussianProcess
    second_process: GaussianProcess | None
    min_second_objective: float
    """Predictions are clipped here, since a smooth model undershoots beside a sudden rise."""
    instability_process: GaussianProcess | None
    """Fitted to the indicator that the second objective exceeds its limit."""
    stable_hull: np.ndarray
    """The result of `compute_hull_facets` for the stable measurements."""
    to_stability_features: Callable[[np.ndarray], np.ndarray]
    """Maps points to the coordinates of `instability_process` and `stable_hull`."""
    max_relative_std: float
    """The largest standard deviation of a trusted prediction, as a fraction of the prior's."""

    def score_candidates(self, x: np.ndarray) -> ScoredCandidates:
        mean, std = self.lifetime_process.predict(x)
        second_objective = np.full(len(x), np.nan)
        if self.second_process:
            second_objective = self.second_process.predict(x)[0].clip(self.min_second_objective)
        is_trusted = std <= self.max_relative_std * np.sqrt(self.lifetime_process.signal_variance)
        return ScoredCandidates(x, mean, std, second_objective, self._predict_risk(x), is_trusted)

    def _predict_risk(self, x: np.ndarray) -> np.ndarray:
        risk, features = np.zeros(len(x)), self.to_stability_features(x)
        if process := self.instability_process:
            probability, std = process.predict(features)
            risk = probability.clip(0) + _STABILITY_Z_SCORE * np.sqrt(std**2 + process.noise_variance)
        normals, offsets = self.stable_hull[:, :-1], self.stable_hull[:, -1]
        hull_distances = np.concatenate([(block @ normals.T + offsets).max(1) for block in split_into_blocks(features)])
        risk[hull_distances > _HULL_TOLERANCE] = 1
        return risk


def estimate_limit(values: np.ndarray) -> float:
    """Return 0.5 for a flag, a threshold just above the lower cluster of bimodal values, or else the maximum."""
    if values.min() >= 0 and values.max() <= 1 and np.isin(values, [0, 1]).mean() > 0.8:
        return 0.5
    values, counts = np.sort(values), np.arange(1, len(values))
    between_variance = np.cumsum(values - values.mean())[:-1] ** 2 / (counts * counts[::-1])  # Otsu's criterion
    lower, upper = np.split(values, [between_variance.argmax() + 1])
    lower_median = np.median(lower)
    limit = lower_median + max(7 * np.median(np.abs(lower - lower_median)), (np.median(upper) - lower_median) / 10)
    return float(limit if np.quantile(upper, 0.1) > limit else values[-1])


def compute_hull_facets(points: np.ndarray) -> np.ndarray:
    """Return rows (a, b) with a x + b <= 0 inside the convex hull; above 4 dimensions, inside its projections.

    Instability is a threshold effect, so no model is allowed to extrapolate beyond the stable measurements.
    """
    dimension = points.shape[1]
    subspace_size = min(dimension, 4 if dimension < 7 else 2)
    identity = np.eye(dimension)
    facets = [np.column_stack([identity, -points.max(0)]), np.column_stack([-identity, points.min(0)])]
    if 1 < subspace_size < len(points) - 1:
        jitter = np.random.default_rng(0).normal(0, 1e-4, (len(points), subspace_size))  # avoids degenerate input
        for axes in combinations(range(dimension), subspace_size):
            equations = ConvexHull(points[:, axes] + jitter).equations
            facets.append(np.zeros((len(equations), dimension + 1)))
            facets[-1][:, [*axes, -1]] = equations
    return np.vstack(facets)


def find_pareto_front(candidates: ScoredCandidates, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced indices of trusted, non-dominated candidates, by second objective."""
    rows = np.flatnonzero(candidates.is_trusted)
    rows = rows[np.lexsort((-candidates.objective[rows], candidates.second_objective[rows]))]
    rows = rows[np.diff(np.maximum.accumulate(candidates.objective[rows]), prepend=-np.inf) > 0]
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(max_count, len(rows))).round().astype(int))]


def search_candidates(
    surrogate: Surrogate, low: np.ndarray, high: np.ndarray, is_allowed: Callable[[np.ndarray], np.ndarray], seed: int
) -> ScoredCandidates:
    """Run an evolution strategy between `low` and `high`, and return every allowed point that it evaluated."""
    rng = np.random.default_rng(seed)
    random_points = rng.uniform(low, high, (2 * _POPULATION_SIZE, len(low)))
    x = np.vstack([surrogate.lifetime_process.points.clip(low, high), random_points])
    candidates = surrogate.score_candidates(x).select_rows(is_allowed(x))
    for step_size in np.geomspace(0.15, 0.003, _GENERATION_COUNT):
        parents = np.append(candidates.rank_eligible()[:_PARENT_COUNT], find_pareto_front(candidates, _PARENT_COUNT))
        if not len(parents):
            break
        x = candidates.x[rng.choice(parents, _POPULATION_SIZE)]
        x = (x + rng.normal(0, step_size, x.shape)).clip(low, high)
        offspring = surrogate.score_candidates(x).select_rows(is_allowed(x))
        candidates = ScoredCandidates(*map(np.concatenate, zip(candidates, offspring, strict=True)))
    return candidates


def select_scan_points(surrogate: Surrogate, candidates: ScoredCandidates, count: int) -> np.ndarray:
    """Return the indices of `count` probably stable candidates, chosen greedily by upper confidence bound.

    After each choice, the variances are conditioned on a measurement at that point.
    """
    process, rows = surrogate.lifetime_process, np.arange(len(candidates.x))
    if surrogate.instability_process:
        probability, _ = surrogate.instability_process.predict(surrogate.to_stability_features(candidates.x))
        rows = rows[probability < _MAX_SCAN_INSTABILITY_PROBABILITY]
    x, variance = candidates.x[rows], candidates.std[rows] ** 2
    whitened = process.compute_covariance(x, process.points) @ process.whitening.T
    updates = np.empty((len(x), 0))  # a Cholesky column for each selected point
    selected: list[int] = []
    for _ in range(min(count, len(rows))):
        upper_bound = candidates.mean[rows] + 3 * np.sqrt(variance.clip(0))
        upper_bound[selected] = -np.inf
        best = int(upper_bound.argmax())
        selected.append(best)
        prior_covariance = process.compute_covariance(x, x[[best]])[:, 0]
        covariance = prior_covariance - whitened @ whitened[best] - updates @ updates[best]
        update = covariance / np.sqrt(max(variance[best], 0) + 1e-6 * process.signal_variance)
        updates, variance = np.column_stack([updates, update]), variance - update**2
    return rows[selected]
