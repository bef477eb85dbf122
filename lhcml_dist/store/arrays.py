"""NumPy archives, written atomically and never pickled."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lhcml_dist.store.files import write_atomically

type Arrays = Mapping[str, np.ndarray]


def save_arrays(path: Path, arrays: Arrays, *, compress: bool = False) -> None:
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> Arrays | None:
    """Return the archive's members, or None if the file is missing or fails its checksums."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError, ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return None
