"""Cross-validation. Each unit fits one model on some folds of one repeat."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.tabular.models import Dataset, Recipe, combine_predictions, predict
from lhcml_dist.learn.tabular.pipeline import Prediction
from lhcml_dist.learn.tabular.scores import compute_metrics
from lhcml_dist.learn.tabular.splits import Folds
from lhcml_dist.model_selection.fits import FoldFits
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.settings import ENSEMBLE
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays

_ROWS_PER_UNIT = 200_000


@dataclass(frozen=True)
class ValidationResult:
    scores: pd.DataFrame
    """A row for each model, repeat and fold."""
    out_of_fold_scores: dict[str, np.ndarray]
    """For each model and row, in the first repeat: the probability of the last class, or the predicted value."""
    test_to_train_ratio: float
    """The mean test set size over the mean training set size."""


@task("model_selection.predict_folds", version=1)
def predict_folds(data: Dataset, fits: FoldFits) -> Arrays:
    """Return the predictions for the test rows, concatenated in fold order."""
    predictions = [predict(fold.pipeline, fold.test_set.x, data.class_count) for fold in fits.fit(data)]
    return {name: np.concatenate([prediction[name] for prediction in predictions]) for name in predictions[0]}


def cross_validate(
    work: Work,
    problem: Problem,
    recipes: Mapping[str, Recipe],
    repeats: Sequence[Folds],
    seed: int,
    metric: str,
    ensemble_members: Sequence[str] = (),
) -> ValidationResult:
    """Score each model on every fold.

    Parameters
    ----------
    work
        Runs and caches the fits.
    problem
        The data set.
    recipes
        The models, by name.
    repeats
        The folds of each repeat, from `Problem.draw_folds`.
    seed
        Seed of the fits.
    metric
        Computed in addition to the built-in scores.
    ensemble_members
        Names in `recipes`. Their majority vote is scored as the model `ensemble`, with no further fit.

    Returns
    -------
    ValidationResult

    Raises
    ------
    RunError
        If a fit fails.
    """
    data = problem.data
    names = [*recipes, ENSEMBLE] if ensemble_members else list(recipes)
    score_rows, out_of_fold_scores = [], {name: np.full(len(data.y), np.nan) for name in names}
    for name, repeat, fits, result in _iterate_predictions(work, problem, recipes, repeats, seed, ensemble_members):
        for fold, rows, prediction in _split_by_fold(fits, result):
            fold_scores = compute_metrics(data.y[rows], prediction, data.class_count, [metric])
            score_rows.append({"model": name, "repeat": repeat, "fold": fold, **fold_scores})
            if repeat == 0:
                out_of_fold_scores[name][rows] = (
                    prediction["probabilities"][:, -1] if data.class_count else prediction["labels"]
                )
    score_rows.sort(key=lambda row: (names.index(str(row["model"])), row["repeat"], row["fold"]))
    split_sizes = [list(map(len, repeats[0].split_rows(fold))) for fold in range(repeats[0].fold_count)]
    training_size, test_size = np.mean(split_sizes, axis=0)
    return ValidationResult(pd.DataFrame(score_rows), out_of_fold_scores, float(test_size / training_size))


def _iterate_predictions(
    work: Work,
    problem: Problem,
    recipes: Mapping[str, Recipe],
    repeats: Sequence[Folds],
    seed: int,
    ensemble_members: Sequence[str],
) -> Iterator[tuple[str, int, FoldFits, Arrays]]:
    """Yield the model's name, the repeat, the fits and their predictions, as each unit or ensemble completes."""
    all_folds = range(repeats[0].fold_count)
    folds_per_unit = max(1, _ROWS_PER_UNIT // len(problem.data.y))
    units, uses_by_key = [], defaultdict(list)  # equal recipes share a unit
    for repeat, folds in enumerate(repeats):
        for start in all_folds[::folds_per_unit]:
            for name, recipe in recipes.items():
                fits = FoldFits(recipe, seed, folds, all_folds[start : start + folds_per_unit])
                units.append(fits.create_unit(predict_folds, problem))
                uses_by_key[units[-1].key].append((name, repeat, fits))
    pending_votes: dict[tuple[int, range], dict[str, Prediction]] = defaultdict(dict)
    for unit, result in work.iterate_results("Cross-validation", units):
        for name, repeat, fits in uses_by_key[unit.key]:
            yield name, repeat, fits, result
            if name in ensemble_members:
                votes = pending_votes[repeat, fits.fold_indices]
                votes[name] = dict(result)
                if len(votes) == len(ensemble_members):
                    del pending_votes[repeat, fits.fold_indices]
                    yield ENSEMBLE, repeat, fits, combine_predictions([votes[member] for member in ensemble_members])


def _split_by_fold(fits: FoldFits, result: Arrays) -> Iterator[tuple[int, np.ndarray, Prediction]]:
    """Yield each fold's index, test rows and prediction from a result of `predict_folds`."""
    offset = 0
    for fold in fits.fold_indices:
        rows = np.flatnonzero(fits.folds.fold_indices == fold)
        yield fold, rows, {name: values[offset : offset + len(rows)] for name, values in result.items()}
        offset += len(rows)
