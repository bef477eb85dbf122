"""Recognize table files by name, without importing any reader."""

import re
from pathlib import Path

BINARY_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "hdf5"),
    **dict.fromkeys([".npy", ".npz"], "numpy"),
    ".zarr": "zarr",
    ".root": "root",
}
"""The format name for each suffix of a binary table."""
COMPRESSION_SUFFIX_PATTERN = r"\.(?:gz|bz2|xz|zst|zip)"
"""A regular expression for the suffix of a compressed file."""
_TEXT_TABLE_NAME = re.compile(
    rf"(?i)(?!readme|notes?\.|license).*\.(csv|tsv|txt|dat|tfs)({COMPRESSION_SUFFIX_PATTERN})?"
)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in BINARY_FORMATS or bool(_TEXT_TABLE_NAME.fullmatch(path.name))
