"""A two-dimensional HDF5 dataset as a stream of tiles that fit the CPU cache. libdeflate decompresses gzip."""

import itertools
import math
from collections.abc import Iterator

import deflate
import h5py
import numba
import numpy as np

type Tile = tuple[int, int, np.ndarray]
"""Row offset, column offset and values."""

_TILE_BYTES = 1 << 19
_MIN_DIRECT_CHUNK_BYTES = 1 << 13
MAX_CHUNK_BYTES = 1 << 30
_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE


def iterate_tiles(dataset: h5py.Dataset) -> Iterator[Tile]:
    """Yield tiles such that each column's rows are in order. A tile's buffer is overwritten by the next tile."""
    chunk_bytes = math.prod(dataset.chunks or (0,)) * dataset.dtype.itemsize
    if chunk_bytes > MAX_CHUNK_BYTES:
        raise ValueError(f"its chunks have {chunk_bytes} bytes, and the limit is {MAX_CHUNK_BYTES}")
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    _check_complete(dataset)
    is_native_type = dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype))
    if filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) and chunk_bytes >= _MIN_DIRECT_CHUNK_BYTES and is_native_type:
        return _inflate_tiles(dataset, is_shuffled=_SHUFFLE in filters and dataset.dtype.itemsize > 1)
    return _read_tiles_with_hdf5(dataset, is_filtered=bool(filters))


def _check_complete(dataset: h5py.Dataset) -> None:
    """Raise ValueError if the last turn has no stored chunk. Other chunks may be absent, as for empty slots."""
    if dataset.is_virtual or dataset.external:
        raise ValueError("its data lie in other files, whose changes could not be noticed")
    if not dataset.id.get_storage_size():
        raise ValueError("it is half-written: its dataset holds no data yet")
    if dataset.chunks:
        height, width = dataset.chunks
        row_offsets, column_offsets = range(0, len(dataset), height), range(0, dataset.shape[1], width)
        if dataset.id.get_num_chunks() == len(row_offsets) * len(column_offsets):
            return
        offsets = itertools.product(reversed(row_offsets), column_offsets)
        written_row_count = next((offset[0] + height for offset in offsets if _read_chunk(dataset, offset)[1]), 0)
        if written_row_count < len(dataset):
            raise ValueError(
                f"it is half-written: only the first {written_row_count} of {len(dataset)} turns are there"
            )


def _read_chunk(dataset: h5py.Dataset, offset: tuple[int, int]) -> tuple[int, bytes]:
    """Return a chunk's mask of skipped filters and its stored bytes, which are empty if it was never written.

    In HDF5 2.0, `chunk_iter` and `get_chunk_info_by_coord` mix up chunks if only the second dimension is unlimited.
    """
    try:
        return dataset.id.read_direct_chunk(offset)
    except RuntimeError:
        return 0, b""


def _read_tiles_with_hdf5(dataset: h5py.Dataset, is_filtered: bool) -> Iterator[Tile]:
    row_count, column_count = dataset.shape
    row_bytes = column_count * dataset.dtype.itemsize
    height, width = dataset.chunks or (16, column_count)
    if width >= column_count and not is_filtered:
        height = 16
    height *= max(1, _TILE_BYTES // (height * row_bytes))
    width = min(column_count, width * max(1, 4 * _TILE_BYTES // (height * width * dataset.dtype.itemsize)))
    buffer = np.empty(min(row_count, height) * width, dataset.dtype)
    space = dataset.id.get_space()
    for row in range(0, row_count, height):
        for column in range(0, column_count, width):
            shape = min(height, row_count - row), min(width, column_count - column)
            tile = buffer[: math.prod(shape)].reshape(shape)
            space.select_hyperslab((row, column), shape)
            dataset.id.read(h5py.h5s.create_simple(shape), space, tile)
            yield row, column, tile


def _inflate_tiles(dataset: h5py.Dataset, is_shuffled: bool) -> Iterator[Tile]:
    (row_count, column_count), (height, width), item_size = dataset.shape, dataset.chunks, dataset.dtype.itemsize
    step = max(16, _TILE_BYTES // (width * item_size) // 16 * 16)
    buffer = np.empty((min(step, height), width), dataset.dtype)
    zeros = np.zeros_like(buffer)
    zero_chunk = None  # in a sparse filling scheme, most chunks are all zeros and compress to the same bytes
    for row in range(0, row_count, height):
        for column in range(0, column_count, width):
            filter_mask, compressed = _read_chunk(dataset, (row, column))
            # With H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS, an edge chunk is stored unfiltered but its filter mask is 0.
            if filter_mask or len(compressed) in (0, height * width * item_size):
                yield row, column, dataset[row : row + height, column : column + width]
                continue
            if compressed != zero_chunk:
                chunk_bytes = np.frombuffer(_inflate(compressed, height * width * item_size), np.uint8)
                if 100 * len(compressed) < len(chunk_bytes) and not chunk_bytes.any():
                    zero_chunk = compressed
            for offset in range(0, min(height, row_count - row), step):
                tile_height = min(step, height - offset, row_count - row - offset)
                if compressed == zero_chunk:
                    tile = zeros[:tile_height]
                elif is_shuffled:
                    tile = buffer[:tile_height]
                    _unshuffle(
                        chunk_bytes.reshape(item_size, -1), offset * width, tile.reshape(-1).view(f"u{item_size}")
                    )
                else:
                    tile = chunk_bytes.view(dataset.dtype).reshape(height, width)[offset : offset + tile_height]
                yield row + offset, column, tile[:, : column_count - column]


def _inflate(compressed: bytes, size: int) -> bytearray:
    try:
        data = deflate.zlib_decompress(compressed, size)
    except deflate.DeflateError:
        data = bytearray()
    if len(data) != size:
        raise ValueError("a compressed chunk is damaged")
    return data


@numba.njit(cache=True, nogil=True)
def _unshuffle(planes: np.ndarray, start: int, values: np.ndarray) -> None:
    """Invert the HDF5 shuffle filter: `planes[i]` has byte i of every value. Requires a little-endian CPU."""
    low, high = planes[0, start : start + len(values)], planes[1, start : start + len(values)]
    for index in range(len(values)):
        values[index] = low[index] | (np.uint16(high[index]) << 8)
    for byte in range(2, len(planes)):
        plane = planes[byte, start : start + len(values)]
        for index in range(len(values)):
            values[index] |= np.uint64(plane[index]) << np.uint64(8 * byte)
