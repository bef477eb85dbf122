"""Reads and validates the events of the reference and of the batches."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from lhcml_dist.errors import EmptyFileError, InputError, format_list
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import Table, find_column, read_table
from lhcml_dist.studies.columns import select_feature_columns
from lhcml_dist.studies.nplm.batch import Batch, resample_batch
from lhcml_dist.studies.nplm.limits import MAX_COLUMN_COUNT


@dataclass
class EventReader:
    """Extracts the tested columns from any table, and records dropped rows in `notes`."""

    columns: list[str]
    reference_layout: list[str]
    """All columns of the reference, in order, for matching unnamed columns by position."""
    has_column_names: bool
    """Whether the reference names its columns."""
    drop_invalid: bool
    weight_column: str | None = None
    notes: list[str] = field(default_factory=list)

    def read_events(self, source: Source) -> np.ndarray:
        return self.extract_columns(read_table(source, self.columns if self.has_column_names else None), self.columns)

    def read_batch(self, source: Source, seed: int, *, keep_rate: bool) -> Batch:
        """Read a batch, which may be empty. If it has `weight_column`, `resample_batch` is applied."""
        table = None
        if not _has_zero_bytes(source):
            with suppress(EmptyFileError):
                table = read_table(source, self.columns if self.has_column_names and not self.weight_column else None)
        if table is None or table.frame.empty:
            return Batch(np.empty((0, len(self.columns))))
        if not self.weight_column or not self._has_column(table, self.weight_column):
            return Batch(self.extract_columns(table, self.columns, allow_empty=True))
        columns = [*self.columns, find_column(self.weight_column, self.reference_layout, source)]
        values = self.extract_columns(table, columns, allow_empty=True)
        events, weights = _split_weights(values, self.weight_column, source)
        batch = resample_batch(events, weights, seed, keep_rate=keep_rate)
        if len(batch.events) < len(events):
            self.notes.append(
                f"{source.name}: tested {len(batch.events)} of {len(events)} events, drawn with probabilities "
                f"proportional to '{self.weight_column}'"
            )
        return batch

    def extract_columns(self, table: Table, columns: Sequence[str], *, allow_empty: bool = False) -> np.ndarray:
        """Return `columns` as a matrix of finite numbers. With `allow_empty`, `drop_invalid` may drop every row."""
        if table.frame.empty:
            raise InputError(f"{table.source} has no rows. Remove it from the input, or fill it.")
        self.notes += table.notes
        events = table.numbers(columns if self._matches_by_name(table) else self._match_by_position(table, columns))
        is_finite = np.isfinite(events)
        if is_finite.all():
            return events
        is_valid_row = is_finite.all(axis=1)
        invalid_count = int((~is_valid_row).sum())
        if not self.drop_invalid or not (allow_empty or is_valid_row.any()):
            row = int(is_valid_row.argmin())
            column_index = int(is_finite[row].argmin())
            problem = "no value (NaN)" if np.isnan(events[row, column_index]) else "an infinite value"
            remedy = "Exclude the column" + (", or drop those rows with invalid=drop" if is_valid_row.any() else "")
            raise InputError(
                f"{table.source}: column '{columns[column_index]}' has {problem} in row {row + 1}; {invalid_count} of "
                f"{len(events)} rows have NaN or infinity. {remedy}."
            )
        self.notes.append(
            f"{table.source.name}: dropped {invalid_count} of {len(events)} rows, which have NaN or infinity"
        )
        return events[is_valid_row]

    def _matches_by_name(self, table: Table) -> bool:
        return table.has_names and self.has_column_names

    def _has_column(self, table: Table, column: str) -> bool:
        if self._matches_by_name(table):
            return table.has_columns(column)
        return len(_get_layout(table)) == len(self.reference_layout)

    def _match_by_position(self, table: Table, columns: Sequence[str]) -> list[str]:
        """Return the table's names for `columns`, if it has either the reference's layout or only `columns`."""
        names, layout = _get_layout(table), self.reference_layout
        if len(names) == len(layout) == len(columns) == len(self.columns) and layout != self.columns:
            raise InputError(
                f"{table.source}: columns without names could be in the reference's order or in that of columns. "
                f"Name them, or list columns as {format_list(layout)}."
            )
        for order in (layout, list(columns)):
            if len(order) == len(names):
                return [names[order.index(column)] for column in columns]
        raise InputError(
            f"{table.source} has {len(names)} columns and the reference has {len(layout)}, and one of the two does "
            f"not name them. Give both a header, or the same columns in the same order ({format_list(layout)})."
        )


def read_reference(
    sources: Sequence[Source],
    columns: list[str] | None,
    exclude: list[str],
    weight_column: str | None,
    notes: list[str],
    *,
    drop_invalid: bool,
) -> tuple[EventReader, np.ndarray, np.ndarray | None]:
    """Return a reader for the columns selected in the first table, and the events and weights of all `sources`."""
    weight_columns = [weight_column] if weight_column else []
    table = read_table(sources[0], [*columns, *exclude, *weight_columns] if columns else None)
    columns = select_feature_columns(table, columns, [*exclude, weight_column], MAX_COLUMN_COUNT, notes)
    _check_numeric(table, columns)
    reader = EventReader(columns, _get_layout(table), table.has_names, drop_invalid, weight_column, notes)
    requested_columns = [*columns, *map(table.find_column, weight_columns)]
    blocks = [reader.extract_columns(table, requested_columns)]
    del table  # lowers the peak memory
    for source in sources[1:]:
        blocks.append(reader.extract_columns(read_table(source, requested_columns), requested_columns))
    values = blocks[0] if len(blocks) == 1 else np.vstack(blocks)
    if weight_column:
        return reader, *_split_weights(values, weight_column, format_list(sources, 3))
    return reader, values, None


def _has_zero_bytes(source: Source) -> bool:
    """The fingerprint of a missing file has size 0 too, but no modification time."""
    return source.fingerprint.get("size") == 0 and bool(source.fingerprint.get("modified_ns"))


def _get_layout(table: Table) -> list[str]:
    return [name for name in table.names if not name.startswith("Unnamed: ")]


def _split_weights(values: np.ndarray, weight_column: str, origin: object) -> tuple[np.ndarray, np.ndarray]:
    """Return the events, and the weights, which are the last column of `values`."""
    if negative_count := np.count_nonzero(values[:, -1] < 0):
        raise InputError(
            f"{origin}: column '{weight_column}' has {negative_count} negative weights, which cannot be sampling "
            "probabilities. Resample to positive weights first."
        )
    return values[:, :-1], values[:, -1]


def _check_numeric(table: Table, columns: list[str]) -> None:
    text_columns = [name for name in columns if not table.is_numeric(name)]
    if text_columns and len(table.frame):
        names = ",".join(name if name.isidentifier() else json.dumps(name) for name in text_columns)
        raise InputError(
            f"{table.source}: {table.describe_first_text(text_columns[0])}, and only numbers can be tested. "
            f"Correct it, or leave text out with exclude=[{names}], or choose with columns=[...]."
        )
