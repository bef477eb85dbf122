"""Zeros and NaN that a file stores in place of readings: padded turns, and planes that a monitor does not measure."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lhcml_dist.learn.optics import lhc_names

MAX_SHIFT_TURNS = 10
"""Longest padding that resynchronisation leaves in one monitor. A longer run of fill values is a dropout, unless
`_MIN_LONG_RUN_FRACTION` of the rows have one of that same length, of at most a quarter of the turns."""
_MIN_LONG_RUN_FRACTION = 1 / 3
_MAX_PLANE_RATIO = 4
"""Largest ratio of the planes' counts of single-plane monitors. Beyond it, one plane has mostly dead channels."""
_MIN_GROUP_SIZE, _MIN_GROUP_FRACTION = 4, 0.1
"""Minimum count and fraction of rows whose fill values are taken as systematic."""
_OTHER_PLANE_LETTER = {"x": "V", "y": "H"}


def is_fill_value(positions: np.ndarray) -> np.ndarray:
    return (positions == 0) | np.isnan(positions)


def find_unpadded_turns(names: np.ndarray, planes: Sequence[np.ndarray]) -> slice:
    """Return the turns that are padding in no row. `planes` have shape (monitor, turn), and `names` spans them all.

    A shift pads both planes of a monitor alike. Without such a pair, runs of fill values must be common to be padding.
    """
    turn_count = min(positions.shape[1] for positions in planes)
    is_filled = np.vstack([is_fill_value(positions[:, :turn_count]) for positions in planes])
    has_data = ~is_filled.all(1)
    if not has_data.any():
        return slice(0, turn_count)
    run_lengths = np.column_stack([is_filled.argmin(1), is_filled[:, ::-1].argmin(1)])[has_data]
    shifts = run_lengths - run_lengths.min(0)
    sharing_counts = np.column_stack([np.bincount(lengths)[lengths] for lengths in shifts.T])
    is_widespread = (sharing_counts >= _MIN_LONG_RUN_FRACTION * len(shifts)) & (shifts <= turn_count // 4)
    shifts[(shifts > MAX_SHIFT_TURNS) & ~is_widespread] = 0
    if shifts.any(1).sum() < max(_MIN_GROUP_SIZE, _MIN_GROUP_FRACTION * len(shifts)):
        shifts[~pd.MultiIndex.from_arrays([names[has_data], *shifts.T]).duplicated()] = 0
    leading, trailing = run_lengths.min(0) + shifts.max(0)
    return slice(int(leading), int(turn_count - trailing))


def find_unmeasured_rows(is_empty: Mapping[str, pd.Series]) -> dict[str, np.ndarray]:
    """Return, by plane, a mask of the rows that are empty by design. Other empty rows are dead channels.

    `is_empty` gives, by plane and monitor name, whether a row of one bunch holds only fill values. By design means: the
    whole plane; a whole monitor type that is named for the other plane, such as BPV in x; or all single-plane
    monitors, if each plane has many.
    """
    if not any(rows.any() for rows in is_empty.values()):
        return {plane: rows.to_numpy() for plane, rows in is_empty.items()}
    table = pd.DataFrame({plane: rows.astype("boolean") for plane, rows in is_empty.items()}).fillna(True).astype(bool)
    is_single_plane = table.where(~table.all(axis=1), False, axis=0)
    counts = is_single_plane.sum()
    min_count = max(_MIN_GROUP_SIZE, _MIN_GROUP_FRACTION * len(table), counts.max() / _MAX_PLANE_RATIO)
    is_interleaved = counts.min() >= min_count
    element_types = table.index.map(lhc_names.parse_element_type)
    masks = {}
    for plane, rows in is_empty.items():
        is_named_for_other_plane = element_types.str.contains(_OTHER_PLANE_LETTER[plane])
        is_single_plane_type = table[plane].groupby(element_types).transform("all") & is_named_for_other_plane
        is_by_design = is_single_plane[plane] & (is_interleaved | is_single_plane_type)
        masks[plane] = is_by_design[rows.index].to_numpy() | rows.all()
    return masks
