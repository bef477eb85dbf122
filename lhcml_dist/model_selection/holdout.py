"""Holdout of labels, for a sweep over a study that matches labels to logged data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import exclude_sources
from lhcml_dist.formats.tables import find_tables, join_tables, normalize_name
from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.splits import RowStructure
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.studies.base import InputSplit

_MIN_GROUP_COUNT = 2
_MAX_HOLDOUT_FRACTION = 0.6


@dataclass(frozen=True)
class TableSplit(InputSplit):
    """A split that gives the job its rows in memory."""

    reader_notes: list[str]
    """Notes from reading the files, which the job no longer reads itself."""


def split_labels(data: Any, labels: Any, fraction: float, seed: int, group_column: str | None = None) -> TableSplit:
    """Split the rows of `labels` between a sweep's search and its holdout set. Both keep all of `data`.

    Parameters
    ----------
    data, labels
        The values of the job's settings of those names.
    fraction
        The fraction of the labels to hold out.
    seed
        Seed of the split.
    group_column
        Labels with the same value in this column stay together. Each subset is cross-validated separately, so
        `fraction` is raised until both have every class in two groups.

    Returns
    -------
    TableSplit

    Raises
    ------
    InputError
        If there are no labels, or too few to split.
    """
    if labels is None:
        raise InputError("the job has no labels to hold out")
    label_sources, reader_notes = find_tables("labels", labels), list[str]()
    table = join_tables(label_sources, reader_notes)
    frame = table.frame.dropna(subset=table.find_column("label"))
    y, classes = frame[table.find_column("label")].map(normalize_name).factorize(sort=True)
    groups = (
        frame[table.find_column(group_column)].map(normalize_name).factorize(sort=True)[0] if group_column else None
    )
    label_data = Dataset(np.empty((len(y), 0)), y, len(classes))
    problem = Problem(label_data, Encoding([], list(classes)), RowStructure(groups), "labels")
    row_subsets = problem.split_holdout(fraction, seed, "accuracy")
    while groups is not None and not all(_has_enough_groups(y[rows], groups[rows], y) for rows in row_subsets):
        fraction += 0.5 / (groups.max() + 1)
        if fraction > _MAX_HOLDOUT_FRACTION:
            raise InputError(
                f"labels: the search and the held-out part each need every class in {_MIN_GROUP_COUNT} values of "
                f"'{group_column}', so that no {group_column} is split between training and test folds"
            )
        row_subsets = problem.split_holdout(fraction, seed, "accuracy")
    data_sources = exclude_sources(find_tables("data", data), label_sources)
    search_keys, holdout_keys = (
        {"data": data_sources, "labels": frame.iloc[rows].reset_index(drop=True)} for rows in row_subsets
    )
    return TableSplit(search_keys, holdout_keys, f"{len(row_subsets[1]):,} labels", reader_notes)


def _has_enough_groups(labels: np.ndarray, groups: np.ndarray, all_labels: np.ndarray) -> bool:
    return all(len(np.unique(groups[labels == label])) >= _MIN_GROUP_COUNT for label in np.unique(all_labels))
