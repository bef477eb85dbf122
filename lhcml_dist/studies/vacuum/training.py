"""Training of the heating classifier, by the default ensemble or by the published method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import format_list
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.learn.tabular.scores import compute_recall_threshold
from lhcml_dist.learn.traces import pressure
from lhcml_dist.model_selection import search
from lhcml_dist.model_selection.binary import make_binary_problem, summarize_predictions
from lhcml_dist.model_selection.saved_model import Model, refit_pipelines
from lhcml_dist.model_selection.settings import ENSEMBLE
from lhcml_dist.model_selection.space import parse_space
from lhcml_dist.model_selection.validation import cross_validate
from lhcml_dist.studies.vacuum.fills import Fill

_CLASSES = ["normal", "heating"]
_ENSEMBLE_MEMBERS = ("lr", "nn", "svm", "rf", "gb")
_PAPER_COMPONENT_COUNT = 12
_PAPER_SEARCHES: dict[str, tuple[str, dict[str, Any]]] = {
    "knn": ("grid", {"n_neighbors": [1, 3, 5, 7, 9], "standardise": [True, False]}),
    "nn": ("random", {"hidden": {"low": 16, "high": 256}, "layers": [1, 2, 3]}),
}
_PAPER_GRID_SIZE = 10
_MAJORITY_THRESHOLD = 0.5 + 1e-9  # a tie is not flagged


class TrainingResult(NamedTuple):
    model: Model
    summary: dict[str, Any]
    fold_scores: pd.DataFrame
    """The table `scores`."""
    out_of_fold_scores: np.ndarray
    """Each labelled trace's score from a model that was not trained on it."""


def compute_model_input(fills: Sequence[Fill], method: str) -> np.ndarray:
    """Return a row for each fill and gauge: the pressure times 1e9 for method=paper, and else `pressure.FEATURES`."""
    if method == "paper":
        return np.vstack([10 ** (fill.log_pressures.astype(float) + 9) for fill in fills])
    return np.vstack(
        [pressure.compute_features(fill.log_pressures.astype(float), fill.intensity, fill.energy) for fill in fills]
    )


def train_ensemble(
    work: Work,
    x: np.ndarray,
    labels: np.ndarray,
    fill_names: np.ndarray,
    notes: list[str],
    *,
    uses_beam: bool,
    recall: float,
    max_fold_count: int,
    seed: int,
) -> TrainingResult:
    """Cross-validate the ensemble with folds grouped by fill, and set its threshold for `recall`."""
    groups, split_fills = _group_by_fill(labels, fill_names)
    problem = make_binary_problem(x, labels, pressure.FEATURES, _CLASSES, groups)
    problem.check_recall_confidence(recall, notes)
    if split_fills:
        notes.append(
            f"fill {format_list(split_fills)} is split between training and test folds, as no other fill has labels of "
            "the same class; the scores and the threshold may not hold on new fills. Label another fill"
        )
    fold_count = min(max_fold_count, *(len(set(groups[labels == label])) for label in (0, 1)))
    if 1 < fold_count < max_fold_count:
        notes.append(f"used {fold_count} folds, not {max_fold_count}, so that each has whole fills with both classes")
    (folds,) = problem.draw_folds(max(2, fold_count), 1, seed, "recall", notes)

    recipes = {name: Recipe(name) for name in _ENSEMBLE_MEMBERS}
    validation = cross_validate(work, problem, recipes, [folds], seed, "recall", _ENSEMBLE_MEMBERS)
    y, scores = problem.data.y, validation.out_of_fold_scores[ENSEMBLE]
    is_flagged = np.zeros(len(y), bool)
    for fold in range(folds.fold_count):  # each threshold excludes its test fold
        train_rows, test_rows = folds.split_rows(fold)
        is_flagged[test_rows] = scores[test_rows] >= compute_recall_threshold(y[train_rows], scores[train_rows], recall)

    pipelines = refit_pipelines(work, problem, list(recipes.values()), seed)
    metadata = {"study": "vacuum", "method": "ensemble", "uses_beam": uses_beam}
    model = Model(pipelines, problem.encoding, compute_recall_threshold(y, scores, recall), metadata)
    summary = summarize_predictions(y, is_flagged, scores, recall)
    summary |= {"labelled": len(scores), "model": ENSEMBLE, "whole_fills": not split_fills, "folds": folds.fold_count}
    return TrainingResult(model, summary, validation.scores, scores)


def train_paper_model(
    work: Work,
    x: np.ndarray,
    labels: np.ndarray,
    notes: list[str],
    *,
    recall: float,
    fold_count: int,
    trial_count: int,
    seed: int,
) -> TrainingResult:
    """Tune KNN and a network on principal components, and refit the one with the higher cross-validated recall."""
    problem = make_binary_problem(x, labels, [f"step_{index}" for index in range(pressure.STEP_COUNT)], _CLASSES)
    notes.append("method=paper splits fills between training and test folds, so its scores may not hold on new fills")
    (folds,) = problem.draw_folds(fold_count, 1, seed, "recall", notes)

    recipes = {}
    for name, (sampler, space) in _PAPER_SEARCHES.items():
        recipe = Recipe(name, components=_PAPER_COMPONENT_COUNT)
        max_trial_count = _PAPER_GRID_SIZE if sampler == "grid" else trial_count
        strategy = search.SearchStrategy(sampler, max_trial_count, seed, prune_after=0)
        recipes[name] = search.tune_recipe(work, problem, recipe, folds, "recall", parse_space(space, {}), strategy)
    validation = cross_validate(work, problem, recipes, [folds], seed, "recall", ())
    best_name = str(validation.scores.groupby("model")["recall"].mean().idxmax())
    scores = validation.out_of_fold_scores[best_name]

    pipelines = refit_pipelines(work, problem, [recipes[best_name]], seed)
    metadata = {"study": "vacuum", "method": "paper", "uses_beam": False}
    model = Model(pipelines, problem.encoding, _MAJORITY_THRESHOLD, metadata)
    summary = summarize_predictions(problem.data.y, scores > 0.5, scores, recall)
    summary |= {"labelled": len(scores), "model": best_name, "whole_fills": False, "folds": folds.fold_count}
    return TrainingResult(model, summary, validation.scores, scores)


def _group_by_fill(labels: np.ndarray, fill_names: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each trace's group, and the fills that hold all labels of a class, whose traces are separate groups."""
    fills_by_class = [set(fill_names[labels == label].tolist()) for label in (0, 1)]
    split_fills = sorted({min(names) for names in fills_by_class if len(names) == 1})
    fill_indices = np.unique(fill_names, return_inverse=True)[1]
    singleton_groups = len(fill_names) + np.arange(len(fill_names))
    return np.where(np.isin(fill_names, split_fills), singleton_groups, fill_indices), split_fills
