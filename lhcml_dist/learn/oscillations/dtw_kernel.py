"""The recurrence of `dtw.compute_distances` as one Triton kernel for all pairs.

Each lane holds one pair. It sweeps a strip of rows of the cost matrix, which stay in registers, across the columns;
only the strip's last row goes through memory.
"""

from typing import no_type_check

import numpy as np
import torch
import triton
import triton.language as tl

from lhcml_dist.memory_budget import scale_to_budget

_LANES, _STRIP_HEIGHT = 128, 16
_MAX_PROGRAMS = 2048
_BATCH_ELEMENTS = 1 << 27


def compute_triton_distances(
    a: np.ndarray, b: np.ndarray, radius: int, a_ends: np.ndarray, b_ends: np.ndarray, upper: bool, device: str
) -> np.ndarray:
    """See `dtw.compute_distances`. The kernel runs on a CPU only under Triton's interpreter."""
    n, m = a.shape[1], b.shape[1]
    result = np.zeros((len(a), len(b)), np.float32)
    if not result.size:
        return result
    columns = torch.tensor(b, device=device).T.contiguous()
    b_ends_on_device = torch.tensor(b_ends, device=device, dtype=torch.int32)
    program_count = max(1, min(_MAX_PROGRAMS, scale_to_budget(_BATCH_ELEMENTS) // (m * _LANES)))
    scratch = columns.new_empty(program_count, m, _LANES)
    batch_size = max(1, scale_to_budget(_BATCH_ELEMENTS) // len(b))
    for start in range(0, len(a), batch_size):
        rows = torch.tensor(a[start : start + batch_size], device=device)
        row_ends = torch.tensor(a_ends[start : start + batch_size], device=device, dtype=torch.int32)
        block = columns.new_zeros(len(rows), len(b))
        diagonal_offset = start if upper else -len(a)
        sizes = len(rows), len(b), n, m, min(radius, max(n, m)), diagonal_offset
        _warp_pairs[(min(program_count, len(rows) * triton.cdiv(len(b), _LANES)),)](
            rows,
            columns,
            row_ends,
            b_ends_on_device,
            block,
            scratch,
            *sizes,
            _LANES,
            _STRIP_HEIGHT,
            enable_fp_fusion=True,
        )
        torch.from_numpy(result[start : start + batch_size]).copy_(block)
    return result


@triton.jit(do_not_specialize=["a_count", "b_count", "n", "m", "radius", "diagonal_offset"])
@no_type_check
def _warp_pairs(
    a, b, a_ends, b_ends, result, scratch, a_count, b_count, n, m, radius, diagonal_offset,
    LANES: tl.constexpr, HEIGHT: tl.constexpr,
):  # fmt: skip
    """`a` has shape (series, point) and `b` (point, series). A pair is skipped unless its index in `b` exceeds its
    index in `a` plus `diagonal_offset`."""
    infinity = float("inf")
    lanes = tl.arange(0, LANES)
    last_row = scratch + tl.program_id(0).to(tl.int64) * m * LANES + lanes
    left_radius, right_radius = radius + tl.maximum(n - m, 0), radius + tl.maximum(m - n, 0)
    for task in range(tl.program_id(0), a_count * tl.cdiv(b_count, LANES), tl.num_programs(0)):
        a_index, first_b_index = task % a_count, task // a_count * LANES
        if first_b_index + LANES - 1 > a_index + diagonal_offset:
            b_indices = tl.minimum(first_b_index + lanes, b_count - 1)
            a_lead, a_trail = tl.load(a_ends + 2 * a_index), tl.load(a_ends + 2 * a_index + 1)
            b_leads, b_trails = tl.load(b_ends + 2 * b_indices), tl.load(b_ends + 2 * b_indices + 1)
            for j in range(m):
                tl.store(last_row + j * LANES, tl.full((LANES,), 0.0, tl.float32) + tl.where(j < a_lead, 0.0, infinity))
            best = tl.full((LANES,), infinity, tl.float32)
            # The last strip ends at row n - 1, so the first may begin above row 0. Such rows copy row -1.
            for top in range(n - tl.cdiv(n, HEIGHT) * HEIGHT, n, HEIGHT):
                tl.debug_barrier()
                start, stop = tl.maximum(top - left_radius, 0), tl.minimum(top + HEIGHT + right_radius, m)
                points, lefts = (), ()
                for k in tl.static_range(HEIGHT):
                    points += (tl.load(a + a_index.to(tl.int64) * n + tl.maximum(top + k, 0)),)
                    lefts += (tl.where((start == 0) & (top + k < b_leads), 0.0, infinity),)
                corner = tl.load(last_row + tl.maximum(start - 1, 0) * LANES)
                corner = tl.where(start > 0, corner, tl.where(top - 1 < b_leads, 0.0, infinity))
                for j in range(start, stop):
                    values = tl.load(b + tl.cast(j, tl.int64) * b_count + b_indices)
                    above = tl.load(last_row + j * LANES)
                    if top > 0:  # beyond the previous strip's last column lie stale values of row -1
                        above = tl.where(j < top + right_radius, above, infinity)
                    diagonal, corner = corner, above
                    first_k, last_k = tl.maximum(j - right_radius, 0) - top, j + left_radius - top
                    costs = ()
                    for k in tl.static_range(HEIGHT):
                        difference = points[k] - values
                        cost = difference * difference + tl.minimum(tl.minimum(lefts[k], diagonal), above)
                        above = tl.where((k >= first_k) & (k <= last_k), cost, tl.where(top + k < 0, above, infinity))
                        diagonal = lefts[k]
                        costs += (above,)
                    lefts = costs
                    tl.store(last_row + j * LANES, above)
                for k in tl.static_range(HEIGHT):
                    is_end = (stop == m) & (top + k >= tl.maximum(n - 1 - b_trails, 0))
                    best = tl.minimum(best, tl.where(is_end, lefts[k], infinity))
            tl.debug_barrier()
            for j in range(tl.maximum(tl.maximum(n - 1 - left_radius, m - 1 - a_trail), 0), m):
                best = tl.minimum(best, tl.load(last_row + j * LANES))
            is_stored = (first_b_index + lanes < b_count) & (b_indices > a_index + diagonal_offset)
            tl.store(result + a_index.to(tl.int64) * b_count + b_indices, tl.sqrt_rn(best), is_stored)
            tl.debug_barrier()
