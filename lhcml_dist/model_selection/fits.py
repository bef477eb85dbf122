"""Descriptions of model fits. They give each unit the libraries, resources and file tracking of its model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lhcml_dist.learn.tabular.models import Dataset, Recipe, fit_pipelines, predict
from lhcml_dist.learn.tabular.pipeline import FittedPipeline
from lhcml_dist.learn.tabular.scores import compute_metrics
from lhcml_dist.learn.tabular.splits import Folds
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.runtime.tasks import Task, task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources, Unit

# In addition to scikit-learn, which `Problem.setup` declares.
_MODEL_LIBRARIES = {"nn": ["torch"], "gb": ["lightgbm"]}
_RELATIVE_FIT_COSTS = {"lr": 0.1, "dt": 0.2, "gb": 0.2, "rf": 0.6, "nn": 0.6}
_MAX_SCORED_TRAINING_ROWS = 5000
_MIN_ROWS_PER_CLASS = 5


@dataclass(frozen=True)
class ModelFit:
    """A fit of one model on all rows."""

    recipe: Recipe
    seed: int

    @property
    def fit_count(self) -> int:
        return 1

    def get_cache_key(self) -> dict[str, Any]:
        """Results are equal across devices up to rounding, so the device is omitted."""
        return vars(self) | {"recipe": replace(self.recipe, device="cpu")}

    def create_unit(self, fit_task: Task[..., Arrays], problem: Problem, *args: object) -> Unit:
        """Describe the call `fit_task(problem.data, self, *args)`."""
        name, code = self.recipe.name, self.recipe.code
        return fit_task.create_unit(
            self,
            *args,
            setup=problem.setup,
            cost=self.fit_count * _RELATIVE_FIT_COSTS.get(name, 1),
            resources=TaskResources(gpu=self.recipe.device == "cuda"),
            libraries=code.libraries if code else _MODEL_LIBRARIES.get(name, ()),
            track_files=code is not None,
            input_paths=getattr(code, "input_paths", ()),
        )


class FittedFold(NamedTuple):
    pipeline: FittedPipeline
    training_set: Dataset
    test_set: Dataset


@dataclass(frozen=True)
class FoldFits(ModelFit):
    """Fits of one model on some folds of one repeat."""

    folds: Folds
    fold_indices: range
    columns: tuple[int, ...] | None = None
    """Indices of the features to use. Default: all."""
    training_fraction: float = 1.0
    """The stratified fraction of each training set to use."""

    @property
    def fit_count(self) -> int:
        return len(self.fold_indices)

    def fit(self, data: Dataset) -> list[FittedFold]:
        """Fit all folds in one call, so that networks train as a stack."""
        splits = [self.folds.split_rows(fold) for fold in self.fold_indices]
        training_sets = [data.select_subset(self._subsample_rows(data, rows), self.columns) for rows, _ in splits]
        with warnings.catch_warnings(action="ignore"):
            pipelines = fit_pipelines(self.recipe, training_sets, [self.seed % 2**31] * len(splits))
        test_sets = [data.select_subset(rows, self.columns) for _, rows in splits]
        return list(map(FittedFold, pipelines, training_sets, test_sets, strict=True))

    def iterate_running_means(self, data: Dataset, metric: str) -> Iterator[float]:
        """Fit one fold at a time, and yield the mean test score so far."""
        scores = []
        for fold in self.fold_indices:
            (fitted,) = replace(self, fold_indices=range(fold, fold + 1)).fit(data)
            scores.append(float(score_pipeline(fitted.pipeline, fitted.test_set, metric)))
            yield sum(scores) / len(scores)

    def _subsample_rows(self, data: Dataset, rows: np.ndarray) -> np.ndarray:
        if self.training_fraction == 1:
            return rows
        rows = np.random.default_rng(self.seed).permutation(rows)
        strata = [rows[data.y[rows] == label] for label in range(data.class_count)] or [rows]
        sizes = [max(_MIN_ROWS_PER_CLASS, round(self.training_fraction * len(stratum))) for stratum in strata]
        return np.sort(np.concatenate([stratum[:size] for stratum, size in zip(strata, sizes, strict=True)]))


def score_pipeline(pipeline: FittedPipeline, data: Dataset, metric: str) -> float:
    return compute_metrics(data.y, predict(pipeline, data.x, data.class_count), data.class_count, [metric])[metric]


@task("model_selection.score_folds", version=1)
def score_folds(data: Dataset, fits: FoldFits, metric: str, score_training_set: bool = False) -> Arrays:
    """Return each fold's training `rows` count, its `test` score and, if requested, its `train` score."""
    fitted_folds = fits.fit(data)
    result = {
        "test": [score_pipeline(fold.pipeline, fold.test_set, metric) for fold in fitted_folds],
        "rows": [len(fold.training_set.y) for fold in fitted_folds],
    }
    if score_training_set:
        result["train"] = [
            score_pipeline(fold.pipeline, _select_spaced_rows(fold.training_set), metric) for fold in fitted_folds
        ]
    return {name: np.array(values) for name, values in result.items()}


def _select_spaced_rows(data: Dataset) -> Dataset:
    """Select about `_MAX_SCORED_TRAINING_ROWS` evenly spaced rows, with at least one of every class."""
    rows = np.arange(0, len(data.y), -(-len(data.y) // _MAX_SCORED_TRAINING_ROWS))
    return data.select_subset(np.union1d(rows, np.unique(data.y, return_index=True)[1]) if data.class_count else rows)
