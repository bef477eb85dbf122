"""Read-only access to HDF5 files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import h5py


def open_hdf5(path: Path, **options: Any) -> h5py.File:
    """Open `path` without locking, with the plugin filters registered. `options` go to `h5py.File`."""
    import h5py
    import hdf5plugin  # noqa: F401  (registers LZ4, Zstandard, Blosc and others with HDF5)

    return h5py.File(path, "r", locking=False, **options)
