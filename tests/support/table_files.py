"""Read tables from paths and strings."""

from pathlib import Path

import numpy as np
import pandas as pd

from lhcml_dist.formats.tables import find_tables, read_table

NAMES = ["t", "energy", "hits"]
VALUES = np.array([[1.5, -2000.25, 3], [0.125, 5e-7, 40], [-7.75, 1234567.5, 0]])


def find_source(path):
    (source,) = find_tables("data", path)
    return source


def read_path(path):
    return read_table(find_source(path))


def read_content(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_path("t.csv")


def get_columns(table):
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in table.frame.items()}
