"""Dynamic time warping (DTW) with a Sakoe-Chiba band and open ends, vectorised over pairs of series."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from lhcml_dist.errors import InputError

LANES = 32
"""Pairs per SIMD vector: enough to hide the latency of each cell's left neighbour, and few enough to fit the cache.

It must be a power of two, or LLVM scalarises the vectors.
"""


def dtw_matrix(series: Any, radius: int | None = None, psi: int = 0, device: str = "cpu") -> np.ndarray:
    """Compute the dynamic time warping distance between each pair of series.

    A distance is the square root of the minimum sum of squared differences along a warping path. It equals
    dtaidistance's with `window=radius + 1`. Sums are in single precision.

    Parameters
    ----------
    series : 2-D array, DataFrame or sequence of 1-D arrays
        One series per row. Lengths may differ.
    radius : int, optional
        The maximum distance of a path from the diagonal, in points. By default there is no limit.
    psi : int, default 0
        The number of points that a path may skip at each end of a series.
    device : {"cpu", "cuda"}, default "cpu"
        Where the distances are computed.

    Returns
    -------
    numpy.ndarray
        The symmetric matrix of distances.

    Raises
    ------
    InputError
        If a series is empty or not finite, `radius` or `psi` is negative, `psi` is not below every length, or
        `device` is unknown.
    """
    if device not in ("cpu", "cuda"):
        raise InputError(f"device={device!r}: give cpu or cuda.")
    rows = [np.asarray(row, dtype=float) for row in (series.to_numpy() if hasattr(series, "to_numpy") else series)]
    for index, row in enumerate(rows):
        if row.ndim != 1 or not len(row) or not np.isfinite(row).all():
            raise InputError(f"series {index} must be a row of one or more finite numbers; its shape is {row.shape}.")
    lengths = np.array([len(row) for row in rows], int)
    if (radius or 0) < 0 or psi < 0 or (len(rows) and psi >= lengths.min()):
        raise InputError(f"radius={radius}, psi={psi}: neither may be negative, and psi must be below every length.")
    matrix = np.zeros((len(rows), len(rows)))
    if not rows:
        return matrix
    radius = lengths.max() if radius is None else radius
    # A common offset and scale are removed to avoid cancellation and overflow in single precision.
    offset = np.median([row[len(row) // 2] for row in rows])
    scale = max(np.abs(row - offset).max() for row in rows) / 1e12 or 1.0
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    blocks = [((np.array([rows[index] for index in group]) - offset) / scale).astype(np.float32) for group in groups]
    for i, j in combinations_with_replacement(range(len(groups)), 2):
        ends = [np.full((len(blocks[index]), 2), psi) for index in (i, j)]
        distances = compute_distances(blocks[i], blocks[j], radius, ends, i == j, device)
        _fill_symmetric(matrix, groups[i], groups[j], distances, scale)
    return matrix


@numba.njit(cache=True)
def _fill_symmetric(
    matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, distances: np.ndarray, scale: float
) -> None:
    for start in range(0, len(columns), LANES):
        for i, row in enumerate(rows):
            for j in range(start, min(start + LANES, len(columns))):
                if distances[i, j]:
                    matrix[row, columns[j]] = matrix[columns[j], row] = distances[i, j] * scale


def compute_distances(
    a: np.ndarray, b: np.ndarray, radius: int, ends: Sequence[np.ndarray], upper: bool = False, device: str = "cpu"
) -> np.ndarray:
    """Compute the DTW distance from each row of `a` to each row of `b`.

    Parameters
    ----------
    a, b : arrays of shape (series, point)
    radius : int
        The half-width of the band.
    ends : two integer arrays of shape (series, 2)
        For each row of `a` and of `b`, how many points of the other series a path may skip at the start and at the
        end. A truncated series should allow some.
    upper : bool
        Compute only above the diagonal, and leave 0 elsewhere.
    device : {"cpu", "cuda"}

    Returns
    -------
    float32 array of shape (len(a), len(b))
    """
    a, b = (np.ascontiguousarray(block, np.float32) for block in (a, b))
    a_ends, b_ends = (np.ascontiguousarray(block_ends, np.int64) for block_ends in ends)
    if device == "cuda":
        from lhcml_dist.learn.oscillations.dtw_kernel import compute_triton_distances

        return compute_triton_distances(a, b, int(radius), a_ends, b_ends, upper, device)
    return _compute_cpu_distances(a, b, int(radius), a_ends, b_ends, upper)


@intrinsic
def _advance_row(context: Any, row: Any, lanes: Any, value: Any, start: Any, stop: Any, left: Any) -> Any:
    """Advance `row`, the costs by column and lane, to the next point of a series. Column j is at row[j + 1].

    Numba would keep the left and diagonal neighbours in memory. As explicit vectors they stay in registers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)
        row, lanes, left = (
            context.make_array(signature.args[index])(context, builder, arguments[index]) for index in (0, 1, 5)
        )
        value, start, stop = arguments[2:5]

        def get_pointer(array: Any, index: Any) -> Any:
            return builder.bitcast(
                builder.gep(array.data, [builder.mul(index, index.type(LANES))]), vector.as_pointer()
            )

        def emit_minimum(x: Any, y: Any) -> Any:
            """Compare as integers, which is faster and gives the same order for non-negative floats."""
            bits = [builder.bitcast(cost, ir.VectorType(ir.IntType(32), LANES)) for cost in (x, y)]
            return builder.bitcast(builder.select(builder.icmp_signed("<", *bits), *bits), vector)

        point = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
        point = builder.shuffle_vector(point, point, ir.VectorType(ir.IntType(32), LANES)(None))
        diagonal = cgutils.alloca_once_value(builder, builder.load(get_pointer(row, start), align=4))
        previous = cgutils.alloca_once_value(builder, builder.load(get_pointer(left, start.type(0)), align=4))
        builder.store(builder.load(previous), get_pointer(row, start), align=4)
        with cgutils.for_range(builder, stop, start=start) as loop:
            cell = get_pointer(row, builder.add(loop.index, start.type(1)))
            above = builder.load(cell, align=4)
            difference = builder.fsub(point, builder.load(get_pointer(lanes, loop.index), align=4))
            best = emit_minimum(emit_minimum(above, builder.load(diagonal)), builder.load(previous))
            cost = builder.fadd(builder.fmul(difference, difference), best)
            builder.store(cost, cell, align=4)
            builder.store(cost, previous)
            builder.store(above, diagonal)
        return context.get_dummy_value()

    return numba.void(row, lanes, numba.float32, numba.intp, numba.intp, left), generate_code


@numba.njit(cache=True, nogil=True)
def _compute_cpu_distances(
    a: np.ndarray, b: np.ndarray, radius: int, a_ends: np.ndarray, b_ends: np.ndarray, upper: bool
) -> np.ndarray:
    n, m = a.shape[1], b.shape[1]
    result = np.zeros((len(a), len(b)), np.float32)
    lanes, row = _allocate_aligned(m), _allocate_aligned(m + 1)
    closed_boundary, left, best = _allocate_aligned(1)[0], _allocate_aligned(1)[0], _allocate_aligned(1)[0]
    closed_boundary[:] = np.inf
    for last in range(len(b), 0, -LANES):  # backwards: with `upper`, the partial block then has the least work
        first = max(0, last - LANES)
        lane_count, leads, trails = last - first, b_ends[first:last, 0], b_ends[first:last, 1]
        max_lead, max_trail = leads.max(), trails.max()
        lanes[:, :lane_count] = b[first:last].T
        for a_index in range(min(len(a), last - 1) if upper else len(a)):
            row[:] = np.inf
            row[: a_ends[a_index, 0] + 1] = 0
            best[:] = np.inf
            start = 0
            for i in range(n):
                start, stop = max(0, i - max(0, n - m) - radius), min(m, i + max(0, m - n) + radius + 1)
                is_open = start == 0 and i < max_lead
                if is_open:
                    for lane in range(lane_count):
                        left[lane] = 0 if i < leads[lane] else np.inf
                _advance_row(row, lanes, a[a_index, i], start, stop, left if is_open else closed_boundary)  # type: ignore[call-arg]
                if i == 0:
                    row[stop + 1 :] = np.inf
                if stop == m and n - 1 - i <= max_trail:
                    for lane in range(lane_count):
                        if n - 1 - i <= trails[lane]:
                            best[lane] = min(best[lane], row[m, lane])
            for column in range(max(start + 1, m - a_ends[a_index, 1]), m):
                for lane in range(LANES):
                    best[lane] = min(best[lane], row[column, lane])
            for lane in range(max(0, a_index + 1 - first) if upper else 0, lane_count):
                result[a_index, first + lane] = np.sqrt(best[lane])
    return result


@numba.njit(cache=True)
def _allocate_aligned(row_count: int) -> np.ndarray:
    """Return zeros of shape (row_count, LANES), aligned to a 64-byte cache line."""
    storage = np.zeros(row_count * LANES + 16, np.float32)
    offset = (16 - storage.ctypes.data // np.uint64(4) % np.uint64(16)) % 16
    return storage[int(offset) : int(offset) + row_count * LANES].reshape(row_count, LANES)
