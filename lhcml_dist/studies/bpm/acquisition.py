"""Splits a turn-by-turn file into the sets of monitors that can be compared, without padding or unmeasured planes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.kicks import Turns
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.optics import fill_values, lhc_names
from lhcml_dist.learn.optics.faults import MIN_MONITOR_COUNT, MIN_TURN_COUNT

MAX_MONITOR_COUNT = 20_000


class MonitorSet(NamedTuple):
    """The monitors that measure one plane of one bunch of one beam."""

    label: str
    turns: Turns
    row_indices: np.ndarray


def crop_turns(
    source: Source, planes: list[Turns], turn_range: tuple[int, int] | None, notes: list[str]
) -> list[Turns]:
    """Keep the turns of `turn_range` that are not padding. The results are views of `planes`."""
    turn_slice = slice(*turn_range) if turn_range else slice(None)
    selected = [turns.positions[:, turn_slice] for turns in planes]
    monitor_count, turn_count = max(map(len, selected)), min(positions.shape[1] for positions in selected)
    unpadded = fill_values.find_unpadded_turns(np.concatenate([turns.names for turns in planes]), selected)
    usable_count = unpadded.stop - unpadded.start
    if usable_count < MIN_TURN_COUNT or monitor_count > MAX_MONITOR_COUNT:
        raise InputError(
            f"{source} has {monitor_count:,} monitors and {max(usable_count, 0)} turns to use. It needs at least "
            f"{MIN_TURN_COUNT} turns, and at most {MAX_MONITOR_COUNT:,} monitors, with a row for each."
        )
    if usable_count < turn_count:
        notes.append(
            f"{source.name}: skipped {unpadded.start} leading and {turn_count - unpadded.stop} trailing turns "
            "that are padded with zeros or NaN"
        )
    return [turns._replace(positions=rows[:, unpadded]) for turns, rows in zip(planes, selected, strict=True)]


def split_by_bunch(source: Source, planes: list[Turns], notes: list[str]) -> Iterator[list[MonitorSet]]:
    """Yield the planes of each bunch. The beams that share a DOROS file count as separate bunches."""
    bunch_ids = dict.fromkeys(turns.bunch for turns in planes)
    for bunch_id in bunch_ids:
        bunch = [turns for turns in planes if turns.bunch == bunch_id]
        unmeasured = fill_values.find_unmeasured_rows(
            {turns.plane: pd.Series(fill_values.is_fill_value(turns.positions).all(1), turns.names) for turns in bunch}
        )
        sets_by_beam: dict[int, list[MonitorSet]] = {}
        for turns in bunch:
            is_unmeasured = unmeasured[turns.plane]
            label = f"plane {turns.plane} of bunch {bunch_id}" if len(bunch_ids) > 1 else f"plane {turns.plane}"
            if is_unmeasured.any():
                notes.append(
                    f"{source.name}: {is_unmeasured.sum()} of {len(is_unmeasured)} monitors do not measure {label}, "
                    "which is stored as zeros or NaN, and have no verdict there"
                )
            beams = _assign_beams(turns.names)
            for beam in np.unique(beams[~is_unmeasured]).tolist():
                row_indices = np.flatnonzero((beams == beam) & ~is_unmeasured)
                monitor_set = MonitorSet(f"{label} of beam {beam}" if beam else label, turns, row_indices)
                sets_by_beam.setdefault(beam, []).append(monitor_set)
        yield from sets_by_beam.values()


def _assign_beams(names: np.ndarray) -> np.ndarray:
    """Return each monitor's beam, or 0 for all if the file holds one beam, perhaps with a few misnamed monitors."""
    beams = np.array([lhc_names.parse_beam(name) for name in names])
    has_two_beams = np.bincount(beams, minlength=3)[1:].min() >= min(MIN_MONITOR_COUNT, len(beams) / 4)
    return beams if has_two_beams else np.zeros_like(beams)
