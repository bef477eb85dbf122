"""Tiles of HDF5 datasets."""

import ctypes

import h5py
import numpy as np
import pytest

from lhcml_dist.formats.hdf5_tiles import iterate_tiles


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("max_shape", [None, (h5py.h5s.UNLIMITED, 100), (300, h5py.h5s.UNLIMITED)])
def test_unfiltered_partial_chunks(rng, shuffle, max_shape):
    expected = rng.integers(-50, 50, (300, 100), np.int16)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((128, 64))
    if shuffle:
        properties.set_shuffle()
    properties.set_deflate(1)
    # h5py does not wrap H5Pset_chunk_opts. 2 is H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS.
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    with h5py.File("t.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(expected.shape, max_shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT16, space, properties))[:] = expected
    actual = np.zeros_like(expected)
    with h5py.File("t.h5") as file:
        for row, column, tile in iterate_tiles(file["x"]):
            actual[row : row + len(tile), column : column + tile.shape[1]] = tile
    np.testing.assert_array_equal(actual, expected)
