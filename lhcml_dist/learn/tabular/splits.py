"""Cross-validation folds and holdout sets that respect classes, groups and time order."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from sklearn import model_selection

from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.scores import is_metric_defined

# StratifiedGroupKFold loops over groups and folds in Python, and gains little when a fold has this many groups.
_MAX_BALANCED_GROUPS_PER_FOLD = 30


@dataclass(frozen=True)
class Folds:
    """The fold assignment of one cross-validation repeat."""

    fold_indices: np.ndarray
    """The index of the fold that tests each row; -1 for a row that is only used for training."""
    is_time_ordered: bool
    """Whether each fold trains only on rows with a lower fold index, as in time-series validation."""

    @property
    def fold_count(self) -> int:
        return int(self.fold_indices.max()) + 1

    def split_rows(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and test row indices of `fold`."""
        is_training = self.fold_indices < fold if self.is_time_ordered else self.fold_indices != fold
        return np.flatnonzero(is_training), np.flatnonzero(self.fold_indices == fold)

    def count_undefined(self, data: Dataset, metric: str) -> int:
        """Return the number of folds on whose test rows `metric` is undefined."""
        return sum(
            not is_metric_defined(metric, data.y[self.fold_indices == fold], data.class_count)
            for fold in range(self.fold_count)
        )


@dataclass(frozen=True)
class RowStructure:
    """Splits rows, keeping each group on one side and training rows before test rows in time."""

    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    def select_rows(self, rows: np.ndarray) -> "RowStructure":
        """Return the groups and times of `rows`."""
        return RowStructure(*(None if values is None else values[rows] for values in (self.groups, self.time)))

    def draw_folds(self, data: Dataset, fold_count: int, repeat_count: int, seed: int) -> list[Folds]:
        """Return the folds of each repeat. With `time` there is one repeat, and rows of equal time share a fold."""
        random_state = np.random.RandomState(seed % 2**32)
        if self.time is not None:
            time_ranks = self._rank_times()
            rank_count = time_ranks.max() + 1
            splits = model_selection.TimeSeriesSplit(fold_count).split(np.arange(rank_count))
            folds = Folds(_index_test_folds(splits, rank_count)[time_ranks], True)
            self._check_time_order(map(folds.split_rows, range(fold_count)))
            return [folds]
        if self.groups is None:
            splitter_class = model_selection.StratifiedKFold if data.class_count else model_selection.KFold
        elif data.class_count and len(np.unique(self.groups)) > _MAX_BALANCED_GROUPS_PER_FOLD * fold_count:
            return [self._assign_round_robin(data, fold_count, random_state) for _ in range(repeat_count)]
        else:
            splitter_class = model_selection.StratifiedGroupKFold if data.class_count else model_selection.GroupKFold
        splitter = splitter_class(fold_count, shuffle=True, random_state=random_state)
        return [
            Folds(_index_test_folds(splitter.split(data.y, data.y, self.groups), len(data.y)), False)
            for _ in range(repeat_count)
        ]

    def draw_folds_for_metric(
        self, data: Dataset, fold_count: int, repeat_count: int, seed: int, metric: str
    ) -> list[Folds]:
        """Draw stratified folds such that `metric` is defined on each.

        Parameters
        ----------
        data
            Only its labels and class count are used.
        fold_count
            The maximum number of folds. It is reduced until `metric` is defined on every fold.
        repeat_count
            The number of independent repeats. It is ignored if `time` is set.
        seed
            Seeds the shuffling.
        metric
            A scikit-learn metric name.

        Returns
        -------
        list of Folds
            One for each repeat.

        Raises
        ------
        ValueError
            If there are fewer than `fold_count` groups, groups overlap in time, or two folds are too many.
        """

        def is_usable(repeats: list[Folds], expected_count: int) -> bool:
            return all(
                folds.fold_count == expected_count and not folds.count_undefined(data, metric) for folds in repeats
            )

        if self.time is not None:
            merged = _merge_undefined_folds(self.draw_folds(data, fold_count, repeat_count, seed)[0], data, metric)
            if merged.fold_count > 1:
                return [merged]
        else:
            group_count = len(np.unique(self._index_groups(data)))
            if group_count < fold_count:
                raise ValueError(f"there are only {group_count} {'rows' if self.groups is None else 'groups'}.")
            repeats = self.draw_folds(data, fold_count, repeat_count, seed)
            if is_usable(repeats, fold_count):
                return repeats
            for reduced_count in range(fold_count, 1, -1):
                random_state = np.random.RandomState(seed % 2**32)
                repeats = [self._assign_round_robin(data, reduced_count, random_state) for _ in range(repeat_count)]
                if is_usable(repeats, reduced_count):
                    return repeats
        raise ValueError(
            f"{metric} is undefined in some folds, even with 2 folds, because "
            f"{'a class is missing from them' if data.class_count else 'the label is constant in them'}. "
            f"Give more groups or periods, or use metric={'accuracy' if data.class_count else 'rmse'}."
        )

    def split_holdout(self, data: Dataset, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and holdout row indices. With `time`, the latest rows are held out.

        `fraction` of the rows is held out, rounded to whole groups and timestamps.
        """
        random_state, row_count = np.random.RandomState((seed + 1) % 2**32), len(data.y)
        if self.time is not None:
            time_ranks = self._rank_times()
            later_row_counts = row_count - np.cumsum(np.bincount(time_ranks))[:-1]
            if not len(later_row_counts):
                raise ValueError("all rows have the same time.")
            is_held = time_ranks > np.abs(later_row_counts - fraction * row_count).argmin()
            self._check_time_order([(~is_held, is_held)])
        elif self.groups is not None:
            is_held = self._choose_held_out_groups(data, fraction, random_state)
        else:
            _, held_rows = model_selection.train_test_split(
                np.arange(row_count),
                test_size=max(1, round(fraction * row_count)),
                stratify=data.y if data.class_count else None,
                random_state=random_state,
            )
            is_held = np.isin(np.arange(row_count), held_rows)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def _index_groups(self, data: Dataset) -> np.ndarray:
        """Return each row's dense group index. Without `groups`, each row is a group."""
        return np.arange(len(data.y)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    def _rank_times(self) -> np.ndarray:
        """Return each row's dense rank in time. Every row of a group takes the group's earliest time."""
        assert self.time is not None
        time = self.time
        if self.groups is not None:
            starts = np.full(self.groups.max() + 1, np.inf)
            np.minimum.at(starts, self.groups, time)
            time = starts[self.groups]
        return np.unique(time, return_inverse=True)[1]

    def _check_time_order(self, splits: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        assert self.time is not None
        if any(self.time[train].max() > self.time[test].min() for train, test in splits):
            raise ValueError("groups overlap in time, so no split keeps both them and the order. Leave one key out.")

    def _assign_round_robin(self, data: Dataset, fold_count: int, random_state: np.random.RandomState) -> Folds:
        """With two classes, every fold gets both if each class occurs in at least `fold_count` groups."""
        groups = self._index_groups(data)
        order = np.concatenate(_stratify_groups(data, groups, random_state))
        return Folds((np.argsort(order) % fold_count).astype(np.int16)[groups], False)

    def _choose_held_out_groups(
        self, data: Dataset, fraction: float, random_state: np.random.RandomState
    ) -> np.ndarray:
        """Return a row mask. Each stratum of two or more groups has at least one group on each side."""
        groups = self._index_groups(data)
        sizes = np.bincount(groups)
        if len(sizes) < 2:
            raise ValueError("all rows belong to one group.")
        strata = [random_state.permutation(stratum) for stratum in _stratify_groups(data, groups, random_state)]
        is_held, missing_rows, tolerance = np.zeros(len(sizes), bool), 0.0, sizes.min() / 2
        for stratum in strata:
            missing_rows += fraction * sizes[stratum].sum()
            for group in stratum:
                if sizes[group] <= missing_rows + tolerance:
                    is_held[group], missing_rows = True, missing_rows - sizes[group]
            if len(stratum) > 1 and np.ptp(is_held[stratum].astype(int)) == 0:
                smallest = stratum[sizes[stratum].argmin()]
                is_held[smallest] ^= True
                missing_rows += -sizes[smallest] if is_held[smallest] else sizes[smallest]
        return is_held[groups]


def _stratify_groups(data: Dataset, groups: np.ndarray, random_state: np.random.RandomState) -> list[np.ndarray]:
    """Shuffle the group indices and bucket them by their rarest class, rarest first. Mixed groups end a bucket."""
    order = random_state.permutation(groups.max() + 1)
    if not data.class_count:
        return [order]
    has_class = np.zeros((len(order), data.class_count), bool)
    has_class[groups, data.y] = True
    rarest = has_class[:, np.argsort(has_class.sum(0), kind="stable")].argmax(1)
    order = order[np.argsort(has_class.sum(1)[order], kind="stable")]
    return [order[rarest[order] == stratum] for stratum in np.unique(rarest)]


def _merge_undefined_folds(folds: Folds, data: Dataset, metric: str) -> Folds:
    """Merge each time-ordered fold with undefined `metric` into the next, and a last one into the previous."""
    merged, count = folds.fold_indices.copy(), 0
    for fold in range(folds.fold_count):
        merged[folds.fold_indices == fold] = count
        count += is_metric_defined(metric, data.y[(merged == count) & (folds.fold_indices <= fold)], data.class_count)
    return Folds(np.minimum(merged, max(0, count - 1)), True)


def _index_test_folds(splits: Iterable[tuple[np.ndarray, np.ndarray]], row_count: int) -> np.ndarray:
    fold_indices = np.full(row_count, -1, np.int16)
    for fold, (_, test) in enumerate(splits):
        fold_indices[test] = fold
    return fold_indices
