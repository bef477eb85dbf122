"""Feature correlations, permutation importance, forward selection and learning curves."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.tabular.models import Dataset, Recipe
from lhcml_dist.learn.tabular.scores import get_metric_sign
from lhcml_dist.learn.tabular.splits import Folds
from lhcml_dist.model_selection.fits import FoldFits, score_folds, score_pipeline
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays

MAX_FEATURE_COUNT = 200
_TRAINING_FRACTIONS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
_PATIENCE = 3


def compute_rank_correlations(problem: Problem) -> pd.DataFrame:
    """Return the table `spearman`: rho for each pair of the first `MAX_FEATURE_COUNT` numeric features."""
    data = problem.data
    indices = [index for index in range(data.x.shape[1]) if index not in data.categorical_columns][:MAX_FEATURE_COUNT]
    frame = pd.DataFrame(data.x[:, indices], columns=[problem.encoding.columns[index] for index in indices])
    matrix = frame.corr("spearman") if frame.isna().any(axis=None) else frame.rank().corr()
    first, second = np.indices(matrix.shape).reshape(2, -1)
    return pd.DataFrame(
        {"first": matrix.index[first], "second": matrix.index[second], "rho": matrix.to_numpy().ravel()}
    )


@task("model_selection.permutation_losses", version=1)
def compute_permutation_losses(data: Dataset, fits: FoldFits, metric: str) -> Arrays:
    """Return `loss`: for each fold and feature, how much the test score worsens when that feature is shuffled."""
    rng, losses = np.random.default_rng(fits.seed), np.empty((fits.fit_count, data.x.shape[1]))
    for fold, (pipeline, _, test_set) in enumerate(fits.fit(data)):
        baseline = score_pipeline(pipeline, test_set, metric)
        for index, column in enumerate(test_set.x.T):
            original = column.copy()
            rng.shuffle(column)
            losses[fold, index] = get_metric_sign(metric) * (baseline - score_pipeline(pipeline, test_set, metric))
            column[:] = original
    return {"loss": losses}


def compute_importance(
    work: Work, problem: Problem, recipes: Mapping[str, Recipe], folds: Folds, seed: int, metric: str
) -> pd.DataFrame:
    """Return the table `importance`: the mean permutation loss of each model and feature, and its rank."""
    units = {
        name: FoldFits(recipe, seed, folds, range(folds.fold_count)).create_unit(
            compute_permutation_losses, problem, metric
        )
        for name, recipe in recipes.items()
    }
    results = work.compute("Importance", list(units.values()))
    table = pd.concat(
        pd.DataFrame({"model": name, "feature": problem.encoding.columns, "loss": results[unit.key]["loss"].mean(0)})
        for name, unit in units.items()
    ).reset_index(drop=True)
    ranks = table.groupby("model")["loss"].rank(method="min", ascending=False, na_option="bottom")
    return table.assign(rank=ranks.astype(int))


def select_features(work: Work, problem: Problem, recipe: Recipe, folds: Folds, seed: int, metric: str) -> pd.DataFrame:
    """Return the table `selection`, by sequential forward selection.

    Each step adds the best feature, until `_PATIENCE` steps in a row bring no improvement. The column `kept` marks the
    smallest set whose paired scores are within one standard error of the best.
    """
    selected: list[int] = []
    step_scores: list[np.ndarray] = []
    feature_count, best_step = problem.data.x.shape[1], 0
    while len(selected) < feature_count and len(step_scores) - best_step <= _PATIENCE:
        candidates = [column for column in range(feature_count) if column not in selected]
        fits = [FoldFits(recipe, seed, folds, range(folds.fold_count), (*selected, column)) for column in candidates]
        units = [candidate_fits.create_unit(score_folds, problem, metric) for candidate_fits in fits]
        results = work.compute(f"Selection of feature {len(selected) + 1}", units)
        candidate_scores = [results[unit.key]["test"] for unit in units]
        best_candidate = _find_best_index(candidate_scores, metric)
        selected.append(candidates[best_candidate])
        step_scores.append(candidate_scores[best_candidate])
        best_step = _find_best_index(step_scores, metric)
    deficits = pd.DataFrame(get_metric_sign(metric) * (step_scores[best_step] - np.array(step_scores)))
    kept_count = 1 + int(np.argmax(deficits.mean(axis=1, skipna=False) <= deficits.sem(axis=1).fillna(0)))
    steps = np.arange(1, len(selected) + 1)
    names = [problem.encoding.columns[column] for column in selected]
    return pd.DataFrame(
        {"step": steps, "feature": names, "score": np.mean(step_scores, axis=1), "kept": steps <= kept_count}
    )


def _find_best_index(fold_scores: list[np.ndarray], metric: str) -> int:
    """Return the index of the best mean. A candidate whose score is undefined in any fold ranks last."""
    means = np.array([get_metric_sign(metric) * scores.mean() for scores in fold_scores])
    return int(np.where(np.isnan(means), -np.inf, means).argmax())


def compute_learning_curves(
    work: Work, problem: Problem, recipes: Mapping[str, Recipe], folds: Folds, seed: int, metric: str
) -> pd.DataFrame:
    """Return the table `learning`: each model's mean scores at several fractions of the training sets."""
    names, units = [], []
    for name, recipe in recipes.items():
        for fraction in _TRAINING_FRACTIONS:
            fits = FoldFits(recipe, seed, folds, range(folds.fold_count), training_fraction=fraction)
            names.append(name)
            units.append(fits.create_unit(score_folds, problem, metric, True))
    results = work.compute("Learning curves", units)
    return pd.DataFrame(
        {"model": name, **{column: results[unit.key][column].mean() for column in ("test", "rows", "train")}}
        for name, unit in zip(names, units, strict=True)
    )
