"""Parquet files, and directories of them."""

from pathlib import Path

import pandas as pd

from lhcml_dist.formats.containers import ColumnSelector, convert_arrow_table


def read_parquet(path: Path, select_columns: ColumnSelector) -> pd.DataFrame:
    from pyarrow import parquet

    names = _read_column_names(path)
    if path.is_dir():
        return convert_arrow_table(parquet.read_table(path, columns=names))
    return convert_arrow_table(parquet.ParquetFile(path).read(select_columns(names)))


def read_parquet_schema(path: Path) -> tuple[pd.DataFrame, int]:
    """Return the table without its rows, and its row count. Only file footers are read."""
    from pyarrow import parquet

    files = parquet.ParquetDataset(path).files if path.is_dir() else [path]
    return pd.DataFrame(columns=_read_column_names(path)), sum(parquet.read_metadata(file).num_rows for file in files)


def _read_column_names(path: Path) -> list[str]:
    from pyarrow import parquet

    return parquet.read_schema(sorted(path.rglob("*.parquet"))[0] if path.is_dir() else path).names
