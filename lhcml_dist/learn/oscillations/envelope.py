"""The envelope of turn-by-turn positions: the mean of |x[t] - x[t-1]| over windows of turns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numba
import numpy as np

_EMPTY_MARKER = -1.0
_STRIP_POINTS = 32


@dataclass(frozen=True)
class Envelopes:
    """A lazy array of shape (filled slot, window). Rows are transposed on access, so that they are in the CPU cache.

    A value is NaN where the slot is empty, and in the adjacent windows, which may contain the jump from zero.
    """

    means: np.ndarray
    """Window means with shape (window, slot), including empty slots."""
    slots: np.ndarray
    """The indices of the filled slots."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.slots), len(self.means)

    def __getitem__(self, rows: slice) -> np.ndarray:
        series = np.empty((len(self.slots[rows]), len(self.means)), np.float32)
        _gather_slots(self.means, self.slots[rows], series)
        return series


def compute_envelopes(
    tiles: Iterable[tuple[int, int, np.ndarray]], turn_count: int, slot_count: int, window: int
) -> Envelopes:
    """Compute the envelopes of one buffer, tile by tile.

    Parameters
    ----------
    tiles : iterable of (first turn, first slot, positions of shape (turn, slot))
        Each slot's turns must arrive in order.
    turn_count, slot_count : int
        The buffer's shape. Turns after the last complete window are ignored.
    window : int
        Turns per envelope point.

    Returns
    -------
    Envelopes
    """
    means = np.empty((turn_count // window, slot_count), np.float32)
    is_filled, sums, previous = np.zeros(slot_count, bool), np.zeros(slot_count, np.float32), None
    for first_turn, first_slot, tile in tiles:
        if previous is None:
            previous = np.empty(slot_count, np.promote_types(tile.dtype, np.float32))
        if tile.dtype == np.float16 or not tile.dtype.isnative:
            tile = tile.astype(previous.dtype)
        tile = np.ascontiguousarray(tile[: max(0, len(means) * window - first_turn)])
        slots = slice(first_slot, first_slot + tile.shape[1])
        _accumulate_tile(tile, first_turn, first_slot, window, previous[slots], sums[slots], is_filled[slots], means)
    return Envelopes(means, np.flatnonzero(is_filled))


@numba.njit(cache=True, nogil=True)
def _accumulate_tile(
    tile: np.ndarray,
    first_turn: int,
    first_slot: int,
    window: int,
    previous: np.ndarray,
    sums: np.ndarray,
    is_filled: np.ndarray,
    means: np.ndarray,
) -> None:
    """Add the tile's absolute differences to `sums`, and move each completed window to `means`."""
    to_float, slot_count = previous.dtype.type, tile.shape[1]
    if first_turn == 0 and len(tile):
        previous[:] = tile[0]
    offset = 0
    while offset < len(tile):
        turn = first_turn + offset
        if min(len(tile) - offset, window - turn % window) >= 4:  # unrolled: one load and store of `sums` per 4 turns
            row0, row1, row2, row3 = tile[offset], tile[offset + 1], tile[offset + 2], tile[offset + 3]
            for slot in range(slot_count):
                x0, x1, x2, x3 = to_float(row0[slot]), to_float(row1[slot]), to_float(row2[slot]), to_float(row3[slot])
                sums[slot] += abs(x0 - previous[slot]) + abs(x1 - x0) + abs(x2 - x1) + abs(x3 - x2)
                previous[slot] = x3
            offset += 4
        else:
            row0 = tile[offset]
            for slot in range(slot_count):
                sums[slot] += abs(to_float(row0[slot]) - previous[slot])
                previous[slot] = row0[slot]
            offset += 1
        if (first_turn + offset) % window == 0:
            window_means = means[turn // window, first_slot : first_slot + slot_count]
            scale = np.float32(1 / (window - 1 if turn < window else window))  # the first turn has no difference
            for slot in range(slot_count):
                is_present = (sums[slot] < np.inf) & ((sums[slot] != 0) | (previous[slot] != 0))
                window_means[slot] = sums[slot] * scale if is_present else np.float32(_EMPTY_MARKER)
                is_filled[slot] |= is_present
                sums[slot] = 0


@numba.njit(cache=True, nogil=True)
def _gather_slots(means: np.ndarray, slots: np.ndarray, series: np.ndarray) -> None:
    """Transpose the columns `slots` of `means` into `series` in cache-sized strips, and mask empty windows."""
    point_count = len(means)
    for start in range(0, point_count, _STRIP_POINTS):
        strip = means[start : start + _STRIP_POINTS]
        for row in range(len(slots)):
            target, slot = series[row, start : start + _STRIP_POINTS], np.uintp(slots[row])
            for point in range(len(strip)):
                target[point] = strip[point, slot]
    padded = np.zeros(point_count + 2, np.float32)
    for row in range(len(series)):
        envelope = series[row]
        for point in range(point_count):
            padded[point + 1] = envelope[point]
        for point in range(point_count):
            is_masked = (padded[point] < 0) | (padded[point + 1] < 0) | (padded[point + 2] < 0)
            envelope[point] = np.float32(np.nan) if is_masked else padded[point + 1]
