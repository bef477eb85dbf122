"""A labelled data set, and its validated splits into folds and holdout sets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.learn.tabular import scores
from lhcml_dist.learn.tabular.models import Dataset, Recipe
from lhcml_dist.learn.tabular.splits import Folds, RowStructure
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.units import Setup


# Every fit uses this setup, so it carries the version of the built-in models.
@task("model_selection.models", Recipe.version, libraries=["sklearn"])
def build_data(x: np.ndarray, y: np.ndarray, class_count: int, text_indices: tuple[int, ...]) -> Dataset:
    return Dataset(x, y, class_count, text_indices)


@dataclass(frozen=True)
class Problem:
    """A classification or regression problem."""

    data: Dataset
    encoding: Encoding
    structure: RowStructure = field(default_factory=RowStructure)
    """Groups and time order, which every split respects."""
    source_name: str = "data"
    """The file or setting that error messages name."""

    @cached_property
    def setup(self) -> Setup:
        """Worker state that holds `data`."""
        return build_data.create_setup(self.data.x, self.data.y, self.data.class_count, self.data.categorical_columns)

    def select_subset(self, rows: np.ndarray | None = None, columns: Sequence[int] | None = None) -> Problem:
        """Return the problem restricted to these row and column indices. None selects all."""
        names = self.encoding.columns if columns is None else [self.encoding.columns[index] for index in columns]
        rows = np.arange(len(self.data.y)) if rows is None else rows
        encoding = replace(self.encoding, columns=names)
        return Problem(
            self.data.select_subset(rows, columns), encoding, self.structure.select_rows(rows), self.source_name
        )

    def draw_folds(
        self, fold_count: int, repeat_count: int, seed: int, metric: str, notes: list[str] | None = None
    ) -> list[Folds]:
        """Draw cross-validation folds in each of which `metric` is defined.

        Parameters
        ----------
        fold_count
            The number of folds. Fewer are drawn if `metric` would be undefined in some.
        repeat_count
            The number of independent draws. Time-ordered rows have one.
        seed
            Seed of the shuffles.
        metric
            Name of the metric.
        notes
            Receives the reason if there are fewer than `fold_count` folds.

        Returns
        -------
        list of Folds
            One item for each repeat.

        Raises
        ------
        InputError
            If a class has too few rows, or the groups or times allow no such split.
        """
        with self._check_split(f"folds={fold_count}", min_class_size=fold_count):
            repeats = self.structure.draw_folds_for_metric(self.data, fold_count, repeat_count, seed, metric)
        for folds in repeats:
            for fold in range(folds.fold_count):
                if self.data.class_count and not np.ptp(self.data.y[folds.split_rows(fold)[0]]):
                    raise InputError(f"{self.source_name}: fold {fold} has one class to learn from. Lower folds.")
        if repeats[0].fold_count < fold_count and notes is not None:
            defect = "no rows of some class" if self.data.class_count else "a constant label"
            notes.append(
                f"used {repeats[0].fold_count} folds, not {fold_count}: "
                f"with more, {metric} is undefined in some folds, "
                f"which would have {defect}"
            )
        return repeats

    def count_possible_folds(self) -> int:
        """Return the maximum fold count that the smallest class, the groups and the distinct times allow."""
        groups, time = self.structure.groups, self.structure.time
        limits = [np.bincount(self.data.y).min() if self.data.class_count else len(self.data.y)]
        training_only_periods = 0 if time is None else 1
        limits += [len(np.unique(keys)) - training_only_periods for keys in (groups, time) if keys is not None]
        return int(min(limits))

    def split_holdout(self, fraction: float, seed: int, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training rows, and of the held-out `fraction` of the rows.

        Raises InputError if there is no such split, or if `metric` is undefined on the held-out rows.
        """
        setting = f"holdout={fraction:g}"
        with self._check_split(setting, min_class_size=round(1 / fraction)):
            training_rows, holdout_rows = self.structure.split_holdout(self.data, fraction, seed)
        if not scores.is_metric_defined(metric, self.data.y[holdout_rows], self.data.class_count):
            defect = "lack a class" if self.data.class_count else "have a constant label"
            raise InputError(
                f"{self.source_name}: {metric} is undefined on the {len(holdout_rows)} rows of {setting}, which "
                f"{defect}. Raise holdout, or change metric."
            )
        return training_rows, holdout_rows

    def check_recall_confidence(self, recall: float, notes: list[str]) -> None:
        """Add a note if there are too few positive rows to set a threshold for `recall` with 90% confidence."""
        positive_count, required_count = int(self.data.y.sum()), scores.count_required_positives(recall)
        if positive_count < required_count:
            notes.append(
                f"the threshold keeps recall={recall:g} with only {1 - recall**positive_count:.0%} confidence: 90% "
                f"needs {required_count} labels of '{self.encoding.classes[1]}' to train on, not {positive_count}"
            )

    @contextmanager
    def _check_split(self, setting: str, min_class_size: int) -> Iterator[None]:
        """Check the class sizes, and convert a ValueError in the block to an InputError that names `setting`."""
        if self.data.class_count:
            class_sizes = np.bincount(self.data.y, minlength=self.data.class_count)
            if class_sizes.min() < min_class_size:
                raise InputError(
                    f"{self.source_name}: class '{self.encoding.classes[class_sizes.argmin()]}' has "
                    f"{class_sizes.min()} rows, too few for {setting}. Give more, or split less."
                )
        try:
            yield
        except ValueError as error:
            raise InputError(f"{self.source_name}: cannot split the rows for {setting}: {error}") from None
