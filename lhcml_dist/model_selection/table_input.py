"""A user's labelled table: header checks for planning, and reading it as a `Problem`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import Needs
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.headers import TableHeader, read_header
from lhcml_dist.formats.numerals import is_number
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import Table, find_tables, join_tables, normalize_name
from lhcml_dist.formats.times import convert_to_nanoseconds
from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.splits import RowStructure
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.settings import TableSettings
from lhcml_dist.studies.columns import select_feature_columns

_MAX_FEATURE_COUNT = 10_000
_MAX_CATEGORY_COUNT = 100
_MAX_INTEGER_CLASS_COUNT = 20
_MAX_HEADER_COUNT = 20
_POSSIBLE_CLASS_COUNTS = {"auto": (2, 0), "classification": (2,), "regression": (0,)}


@dataclass(frozen=True)
class TableInput:
    """The files of a table and the roles of its columns. The fields are described in `TableSettings`."""

    sources: Sequence[Source]
    label: str
    columns: Sequence[str] | None
    exclude: Sequence[str]
    groups: str | None
    time: str | None
    task: str
    positive: str | bool | None

    @property
    def possible_class_counts(self) -> tuple[int, ...]:
        """A class count for each task that the label may turn out to have: 2 for classification, 0 for regression."""
        return _POSSIBLE_CLASS_COUNTS[self.task]

    def check_headers(self) -> None:
        """Raise InputError if a header lacks a column that the settings name, or that the first file has."""
        required_names = [*self.exclude, self.label, self.groups, self.time, *(self.columns or ())]
        first_names = self._headers[0].names if self._headers[0] else []
        for source, header in zip(self.sources, self._headers, strict=False):
            if header is not None:
                header.check_columns([name for name in required_names if name is not None] + first_names, source)

    def estimate_needs(self, gpus_per_worker: float) -> Needs:
        """Estimate the memory from the first headers, extrapolated by file size."""
        sizes = [source.size for source in self.sources]
        matrix_bytes = sum(
            8 * header.row_count * len(self.columns or header.names) if header else size
            for header, size in zip(self._headers, sizes, strict=False)
        )
        if sampled_size := sum(sizes[:_MAX_HEADER_COUNT]):
            matrix_bytes = matrix_bytes * sum(sizes) // sampled_size
        driver_memory = 500_000_000 + 3 * matrix_bytes
        worker_memory = 700_000_000 + 25 * min(matrix_bytes, 10**8) + 4 * matrix_bytes
        return Needs(driver_memory, worker_memory, gpus_per_worker)

    def read_problem(self, notes: list[str]) -> Problem:
        """Read and encode the table. `notes` receives what was dropped or is missing."""
        return self.make_problem(join_tables(self.sources, notes), notes)

    def make_problem(self, table: Table, notes: list[str]) -> Problem:
        """Encode the table that `sources` hold."""
        role_names = [self.label, self.groups, self.time]
        columns = select_feature_columns(table, self.columns, [*self.exclude, *role_names], _MAX_FEATURE_COUNT, notes)
        label, groups, time = (None if name is None else _get_complete_column(table, name) for name in role_names)
        y, classes = _encode_label(table, label, self.task, self.positive)
        categories = {name: _list_categories(table, name) for name in columns if not table.is_numeric(name)}
        encoding = Encoding(columns, classes, categories)
        x = encoding.encode_table(table)
        if missing_count := int(np.isnan(x).sum()):
            notes.append(
                f"{missing_count} values are missing; built-in models fill them within each fold, or split on them"
            )
        text_indices = tuple(index for index, name in enumerate(columns) if name in categories)
        if time is not None and time.dtype.kind not in "iuf":
            time = convert_to_nanoseconds(time, str(table.source))
        time_ranks = None if time is None else np.unique(time, return_inverse=True)[1]
        group_indices = None if groups is None else pd.factorize(groups, sort=True)[0]
        data = Dataset(x, y, len(classes), text_indices)
        return Problem(data, encoding, RowStructure(group_indices, time_ranks), str(table.source))

    @cached_property
    def _headers(self) -> list[TableHeader | None]:
        return [read_header(source) for source in self.sources[:_MAX_HEADER_COUNT]]


def find_table_input(settings: TableSettings, sources: Sequence[Source] | None = None) -> TableInput:
    """List the files of `settings.data` without reading them, unless a plan has listed them as `sources`."""
    sources = sources or find_tables("data", settings.data)
    if settings.label is None:
        raise InputError("label is missing. Name the column to predict.")
    options = {key: getattr(settings, key) for key in ("columns", "exclude", "groups", "time", "task", "positive")}
    return TableInput(sources, settings.label, **options)


def _get_complete_column(table: Table, name: str) -> pd.Series:
    column = table.frame[table.find_column(name)]
    is_invalid = column.isna() | column.isin([np.inf, -np.inf])
    if is_invalid.any():
        raise InputError(
            f"{table.source}: column '{name}' has no value in row {is_invalid.argmax() + 1}. Fill or remove that row."
        )
    return column


def _encode_label(table: Table, label: pd.Series, task: str, positive: object) -> tuple[np.ndarray, list[Any]]:
    """Return the class indices and the classes, or the regression target and an empty list."""
    is_numeric, is_text = label.dtype.kind in "iuf", label.dtype.kind not in "biuf"
    is_integer = is_numeric and bool((label % 1 == 0).all())
    if is_text:  # Yes and yes are one class, but B and b are two
        label = label.astype("str")
        label = label.groupby(label.str.casefold().where(label.str.len() > 1, label)).transform("first")
    if label.nunique() == 1:
        raise InputError(
            f"{table.source}: column '{label.name}' has one class only, '{label.iloc[0]}'. Give rows of another."
        )
    is_continuous = is_numeric and not (is_integer and label.nunique() <= _MAX_INTEGER_CLASS_COUNT)
    if task == "regression" or (task == "auto" and is_continuous):
        return table.numbers([str(label.name)])[:, 0], []
    if is_text:
        _list_categories(table, str(label.name))  # for its checks
    label = label.astype(int) if is_integer else label
    classes = sorted(label.unique().tolist(), key=lambda value: value if is_numeric else str(value).casefold())
    if positive is not None:
        positive = str(positive).removesuffix(".0") if is_integer else positive
        if len(classes) != 2 or normalize_name(positive) not in map(normalize_name, classes):
            raise InputError(f"positive={positive} must be one of two classes, but they are {format_list(classes)}.")
        classes.sort(key=lambda value: normalize_name(value) == normalize_name(positive))
    return pd.Index(classes).get_indexer(label), classes


def _list_categories(table: Table, name: str) -> list[str]:
    """Return a text column's sorted values. Raises InputError if there are too many, or if most are numbers."""
    categories = sorted(table.frame[name].dropna().astype("str").unique())
    sample = categories[:1000]
    if 2 * sum(map(is_number, sample)) > len(sample) and not all(map(is_number, categories)):
        raise InputError(f"{table.source}: {table.describe_first_text(name)}, among numbers. Correct it.")
    if len(categories) > _MAX_CATEGORY_COUNT:
        raise InputError(
            f"{table.source}: column '{name}' has {len(categories)} different texts, and {_MAX_CATEGORY_COUNT} is the "
            "limit. Leave it out with exclude, or give it as groups or time."
        )
    return categories
