"""Twiss tables: the optics at each element of a ring."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.sources import Source, find_sources
from lhcml_dist.formats.tables import Table, read_table


def find_model(key: str, value: Any) -> Source:
    """Find the one twiss table of a setting. In an omc3 model directory, twiss_elements.dat is preferred."""
    sources = find_sources(key, value, _is_twiss_file)
    sources = [source for source in sources if "elements" in source.name.lower()] or sources
    if len(sources) > 1:
        raise InputError(f"{key}: give one twiss table, not {format_list(sources, 4)}.")
    return sources[0]


def _is_twiss_file(path: Path) -> bool:
    return path.name.lower().endswith(("twiss_elements.dat", "twiss.dat"))


def get_element_names(table: Table, column: str = "name") -> pd.Index:
    """Return a column in upper case, without the :1 that cpymad appends. The index replaces an absent NAME."""
    if column == "name" and table.has_columns("index") and not table.has_columns(column):
        column = "index"
    cells = table.frame[table.find_column(column)].astype("str").fillna("")
    return pd.Index(cells.str.strip(' "').str.upper().str.replace(r":\d+$", "", regex=True))


def get_finite_columns(table: Table, *columns: str) -> np.ndarray:
    """Return an array of shape (column, row). Raise InputError for a value that is not finite."""
    values = table.numbers(columns)
    if not np.isfinite(values).all():
        row_index, column_index = np.argwhere(~np.isfinite(values))[0]
        raise InputError(f"{table.source}: {columns[column_index].upper()} has no value in row {row_index + 1}.")
    return values.T


def get_keywords(table: Table) -> pd.Index:
    return get_element_names(table, "keyword") if table.has_columns("keyword") else pd.Index([""] * len(table.frame))


def get_monitor_mask(table: Table) -> np.ndarray:
    """Return a mask of the monitors. Without keywords or BPM names, every row with zero K1L counts as one."""
    is_monitor = np.asarray(
        get_element_names(table).str.startswith("BPM") | get_keywords(table).str.contains("MONITOR")
    )
    if is_monitor.any() or table.has_columns("keyword"):
        return is_monitor
    return table.numbers(["k1l"])[:, 0] == 0 if table.has_columns("k1l") else np.ones(len(is_monitor), bool)


def read_element_positions(source: Source) -> pd.Series:
    """Read the longitudinal position S of each element, indexed by name."""
    table = read_table(source, keep_index=True)
    positions = pd.Series(get_finite_columns(table, "s")[0], get_element_names(table))
    return positions[~positions.index.duplicated()]


def check_monitors_in_model(
    names: Collection[str], model_names: pd.Index, model: Source, notes: list[str], consequence: str
) -> None:
    """Note which of `names` the model lacks, with the `consequence`. Raise InputError if it lacks more than half."""
    missing_names = [name for name in names if name.upper() not in model_names]
    if len(missing_names) > len(names) / 2:
        prefix = missing_names[0][:3].upper()
        similar_names = [name for name in model_names if name[:3] == prefix]
        example = next(iter([*similar_names, *model_names]), "none")
        raise InputError(
            f"model: {model} lacks {len(missing_names)} of the {len(names)} monitors measured, such as "
            f"{missing_names[0]}; it has {example}. Is it for the other beam, or another machine?"
        )
    if missing_names:
        notes.append(
            f"{len(missing_names)} monitors are not in the model, and {consequence}: {format_list(missing_names, 5)}"
        )
