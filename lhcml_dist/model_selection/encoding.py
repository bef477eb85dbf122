"""Encoding of table columns as a feature matrix."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.tables import Table


@dataclass(frozen=True)
class Encoding:
    """The mapping from a table to numbers. The field names are stored in model files."""

    columns: list[str]
    """Feature columns, in matrix order."""
    classes: list[Any]
    """Class labels by class index; empty for regression."""
    values: dict[str, list[str]] = field(default_factory=dict)
    """Categories of each text column, by category index."""

    def encode_table(self, table: Table) -> np.ndarray:
        """Return the float64 feature matrix of `table`. Raises InputError for a missing column or an infinite value."""
        x = np.empty((len(table.frame), len(self.columns)))
        for index, name in enumerate(self.columns):
            if name in self.values:
                x[:, index] = _encode_categories(table.frame[table.find_column(name)], self.values[name])
            else:
                x[:, index] = table.numbers([name])[:, 0]
            if np.isinf(x[:, index]).any():
                row = np.isinf(x[:, index]).argmax() + 1
                raise InputError(f"{table.source}: column '{name}' is infinite in row {row}. Correct or empty it.")
        return x


def _encode_categories(column: pd.Series, categories: list[str]) -> np.ndarray:
    """Return each cell's index in `categories`, or -1 if it is missing or unknown."""
    if column.dtype.kind not in "iuf":
        return pd.Index(categories).get_indexer(column.astype("str"))
    # Categories such as "01" are parsed as numbers in a file that has no other text in the column.
    indices = pd.Series(range(len(categories)), pd.to_numeric(categories, errors="coerce").astype(float))
    indices = indices[indices.index.notna() & ~indices.index.duplicated()]
    return indices.reindex(column.to_numpy(float)).fillna(-1).to_numpy()
