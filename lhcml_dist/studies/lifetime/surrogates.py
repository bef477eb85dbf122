"""The two methods that fit a surrogate to measured lifetimes and optimise it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.lifetime import working_point
from lhcml_dist.learn.lifetime.gaussian_process import GaussianProcess, fit_process
from lhcml_dist.learn.lifetime.working_point import ScoredCandidates, Surrogate
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.lifetime.space import SearchSpace

_PAPER_MODELS = ("lr", "knn", "svm", "nn", "rf", "gb")
_MAX_FRONT_SIZE = 20
_CONSTRAINT_PENALTY = 1e6


@dataclass(frozen=True)
class TrainingSet:
    x: np.ndarray
    """The scaled knobs."""
    y: np.ndarray
    """The log lifetime."""
    groups: np.ndarray
    folds: np.ndarray
    second_objective: np.ndarray | None
    limit: float | None
    has_stability_limit: bool
    """Whether `limit` separates stable from unstable. It does not if it is merely the highest value measured."""


class OptimizationResult(NamedTuple):
    score_candidates: Callable[[np.ndarray], ScoredCandidates]
    out_of_fold_predictions: dict[str, np.ndarray]
    """By model. The last is the surrogate."""
    out_of_fold_std: np.ndarray | None
    points: dict[str, np.ndarray]
    """By table: `proposal`, which has at most one row, and optionally `front` and `next_scan`."""


@task("lifetime.fit_process", version=1)
def fit_all_rows(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Arrays:
    """Return the fields of a GaussianProcess."""
    return {name: np.asarray(value) for name, value in asdict(fit_process(x, y, groups)).items()}


@task("lifetime.predict_fold", version=1)
def predict_fold(x: np.ndarray, y: np.ndarray, groups: np.ndarray, is_test: np.ndarray) -> Arrays:
    """Return the predictive `mean` and `std` of the test rows, from a fit to the others."""
    process = fit_process(x[~is_test], y[~is_test], groups[~is_test])
    mean, std = process.predict(x[is_test])
    return {"mean": mean, "std": np.sqrt(std**2 + process.noise_variance)}


def optimize_process(
    work: Work, data: TrainingSet, space: SearchSpace, trust: float, suggestion_count: int, seed: int
) -> OptimizationResult:
    """Fit Gaussian processes, and search them with an evolution strategy."""
    processes, out_of_fold_mean, out_of_fold_std = _fit_processes(work, data, space)
    stable_points, min_second_objective = data.x, 0.0
    if data.second_objective is not None:
        stable_points = data.x[data.second_objective <= data.limit]
        min_second_objective = float(np.nanquantile(data.second_objective, 0.1))
    surrogate = Surrogate(
        lifetime_process=processes["lifetime"],
        second_process=processes.get("second"),
        min_second_objective=min_second_objective,
        instability_process=processes.get("instability"),
        stable_hull=working_point.compute_hull_facets(space.append_separation(stable_points)),
        to_stability_features=space.append_separation,
        max_relative_std=trust,
    )
    candidates = working_point.search_candidates(surrogate, space.low, space.high, space.is_allowed, seed)
    indices_by_table = {
        "proposal": candidates.rank_eligible()[:1],
        "next_scan": working_point.select_scan_points(surrogate, candidates, suggestion_count),
    }
    if surrogate.second_process:
        indices_by_table["front"] = working_point.find_pareto_front(candidates, _MAX_FRONT_SIZE)
    points = {name: candidates.x[indices] for name, indices in indices_by_table.items()}
    return OptimizationResult(surrogate.score_candidates, {"process": out_of_fold_mean}, out_of_fold_std, points)


def _fit_processes(
    work: Work, data: TrainingSet, space: SearchSpace
) -> tuple[dict[str, GaussianProcess], np.ndarray, np.ndarray]:
    """Return the processes by target, and the out-of-fold mean and standard deviation of the log lifetime."""
    arguments = {"lifetime": (data.x, data.y, data.groups)}
    if data.second_objective is not None:
        is_measured = np.isfinite(data.second_objective)
        x, values, groups = data.x[is_measured], data.second_objective[is_measured], data.groups[is_measured]
        arguments["second"] = x, values, groups
        if (is_unstable := values > data.limit).any():
            arguments["instability"] = space.append_separation(x), is_unstable.astype(float), groups
    resources = TaskResources(memory=700_000_000 + 100 * data.x.size)
    fit_units = {name: fit_all_rows.create_unit(*args, resources=resources) for name, args in arguments.items()}
    test_masks = [data.folds == fold for fold in np.unique(data.folds)]
    fold_units = [predict_fold.create_unit(*arguments["lifetime"], mask, resources=resources) for mask in test_masks]
    results = work.compute("Processes", [*fit_units.values(), *fold_units])
    mean, std = np.empty((2, len(data.y)))
    for is_test, unit in zip(test_masks, fold_units, strict=True):
        mean[is_test], std[is_test] = results[unit.key]["mean"], results[unit.key]["std"]
    return {name: GaussianProcess(**results[unit.key]) for name, unit in fit_units.items()}, mean, std


def optimize_boosting(work: Work, data: TrainingSet, space: SearchSpace, seed: int) -> OptimizationResult:
    """The paper's method: compare six regressors, and run Nelder-Mead on LightGBM."""
    from lhcml_dist.learn.tabular.models import Dataset, Recipe
    from lhcml_dist.learn.tabular.splits import Folds
    from lhcml_dist.model_selection.encoding import Encoding
    from lhcml_dist.model_selection.problem import Problem
    from lhcml_dist.model_selection.saved_model import refit_pipelines
    from lhcml_dist.model_selection.validation import cross_validate

    problem = Problem(Dataset(data.x, data.y, 0), Encoding(space.names, []))
    recipes = {name: Recipe(name) for name in _PAPER_MODELS}
    validation = cross_validate(work, problem, recipes, [Folds(data.folds, False)], seed, "r2")
    (model,) = refit_pipelines(work, problem, [recipes["gb"]], seed)

    def score_candidates(x: np.ndarray) -> ScoredCandidates:
        missing = np.full(len(x), np.nan)
        return ScoredCandidates(x, model.predict(x), missing, missing, missing, np.zeros(len(x), bool))

    proposal = _run_nelder_mead(model.predict, space)
    return OptimizationResult(score_candidates, validation.out_of_fold_scores, None, {"proposal": proposal})


def _run_nelder_mead(predict: Callable[[np.ndarray], np.ndarray], space: SearchSpace) -> np.ndarray:
    """Return the maximum as one row, or none if it is not allowed. The first simplex spans 20% of each range."""

    def compute_loss(x: np.ndarray) -> float:
        return -predict(x[None])[0] if space.is_allowed(x[None])[0] else _CONSTRAINT_PENALTY

    start = space.nominal.clip(space.low, space.high)
    steps = np.diag((space.high - space.low) * np.where(start > (space.low + space.high) / 2, -0.2, 0.2))
    options = {"initial_simplex": np.vstack([start, start + steps])}
    bounds = optimize.Bounds(space.low, space.high)
    optimum = optimize.minimize(compute_loss, start, method="Nelder-Mead", bounds=bounds, options=options).x[None]
    return optimum[space.is_allowed(optimum)]
