"""Scores the monitors of one file, and measures their tune, amplitude, phase and noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats import kicks
from lhcml_dist.formats.kicks import Turns
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.optics import faults, lhc_names, published_cuts, residuals
from lhcml_dist.learn.optics.faults import MAX_SCORE, MIN_MONITOR_COUNT, MotionAnalysis, Scores
from lhcml_dist.runtime.tasks import task
from lhcml_dist.studies.bpm.acquisition import MonitorSet, crop_turns, split_by_bunch
from lhcml_dist.studies.each_file import concatenate_columns

_METRES_PER_UNIT = {"m": 1.0, "mm": 1e-3, "um": 1e-6}
_FULL_SCALE_COUNTS = 2.0**31
_MEASURED_COLUMNS = ("s", "tune", "amplitude", "phase", "noise")


@dataclass(frozen=True)
class ScoringOptions:
    use_published_cuts: bool
    unit: str
    max_peak_metres: float
    turn_range: tuple[int, int] | None


class _ScoredSet(NamedTuple):
    monitor_set: MonitorSet
    columns: dict[str, np.ndarray]
    fitted_indices: np.ndarray
    """The rows of the set that `denoised` holds."""
    denoised: np.ndarray


@task("bpm.score_file", version=1, libraries=["turn_by_turn"])
def score_file(source: Source, notes: list[str], options: ScoringOptions) -> dict[str, np.ndarray]:
    """Return this file's columns of the table `bpms`. Raise InputError if the file is unusable."""
    if kicks.is_harmonic_analysis(source):
        return _score_harmonic_analysis(source, notes, options.use_published_cuts)
    planes = crop_turns(source, kicks.read_turns(source), options.turn_range, notes)
    return concatenate_columns([scored.columns for scored in _score_bunches(source, planes, notes, options)])


def denoise_file(source: Source, options: ScoringOptions) -> list[Turns]:
    """Return the low-rank positions in the file's unit. Faulty monitors keep their readings, so faults stay visible."""
    planes = crop_turns(source, kicks.read_turns(source), options.turn_range, [])
    for monitor_set, columns, fitted_indices, denoised in _score_bunches(source, planes, [], options):
        is_healthy = columns["score"][fitted_indices] <= 1
        monitor_set.turns.positions[monitor_set.row_indices[fitted_indices[is_healthy]]] = denoised[is_healthy]
    return planes


def _build_columns(
    plane: str, bunch: int, names: np.ndarray, unit: str, scores: Scores, measured: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    row_count, (score, reason) = len(names), faults.combine_scores(scores)
    return {
        "plane": np.full(row_count, plane),
        "bunch": np.full(row_count, bunch),
        "name": names,
        "unit": np.full(row_count, unit),
        "reason": reason,
        "score": score,
        **{column: measured.get(column, np.full(row_count, np.nan)) for column in _MEASURED_COLUMNS},
    }


def _scatter_by_mask(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return an array like `mask`, with `values` where it is true and NaN elsewhere."""
    result = np.full(len(mask), np.nan)
    result[mask] = values
    return result


def _merge_scores(scores: Scores, subset_scores: Scores, is_in_subset: np.ndarray) -> Scores:
    """Return the higher of each test's `scores` and `subset_scores`, which cover only the masked monitors."""
    return scores | {
        test: np.fmax(scores.get(test, 0), _scatter_by_mask(values, is_in_subset))
        for test, values in subset_scores.items()
    }


def _assign_noise_groups(names: np.ndarray) -> np.ndarray:
    """Return the `group_ids` of `faults.estimate_reference_noise`."""
    region_ids = [lhc_names.is_in_straight_section(name) for name in names]
    type_ids = np.unique([lhc_names.parse_element_type(name) for name in names], return_inverse=True)[1]
    return np.array([region_ids, 2 * type_ids + region_ids])


def _score_harmonic_analysis(source: Source, notes: list[str], use_published_cuts: bool) -> dict[str, np.ndarray]:
    plane, frame, table = kicks.read_harmonics(source)
    notes += table.notes
    names, measured = frame["name"].to_numpy(str), {name: frame[name].to_numpy(float) for name in _MEASURED_COLUMNS}
    is_finite = np.isfinite(measured["tune"]) & np.isfinite(measured["amplitude"])
    is_usable = is_finite & (measured["amplitude"] > 0)
    if is_usable.sum() < MIN_MONITOR_COUNT:
        raise InputError(
            f"{source} has {is_usable.sum()} monitors with a signal; comparing them needs {MIN_MONITOR_COUNT}."
        )
    scores = {"nan": MAX_SCORE * ~is_finite, "no_signal": MAX_SCORE * ~is_usable}
    if not use_published_cuts:
        usable_rows = frame.loc[is_usable, ["tune", "amplitude", "noise", "swing"]]
        tune, amplitude, noise, peak_to_peak = usable_rows.to_numpy(float).T
        group_ids = _assign_noise_groups(names[is_usable])
        scores = _merge_scores(
            scores, faults.score_harmonics(tune, amplitude, noise, peak_to_peak, group_ids), is_usable
        )
    return _build_columns(plane, 0, names, "", scores, measured)


def _score_bunches(
    source: Source, planes: list[Turns], notes: list[str], options: ScoringOptions
) -> Iterator[_ScoredSet]:
    """A bunch is skipped if it has too few monitors, or none that works, as in an acquisition without beam."""
    skip_reasons, has_results = [], False
    for monitor_sets in split_by_bunch(source, planes, notes):
        bunch_notes: list[str] = []
        scored_sets = [_score_monitor_set(monitor_set, bunch_notes, options) for monitor_set in monitor_sets]
        monitor_count = max(len(monitor_set.row_indices) for monitor_set in monitor_sets)
        working_count = sum((scored.columns["score"] <= 1).sum() for scored in scored_sets)
        if monitor_count < MIN_MONITOR_COUNT or not working_count:
            skip_reasons.append(bunch_notes[0] if bunch_notes else "no monitor works")
            continue
        has_results = True
        notes += [f"{source.name}: {note}" for note in bunch_notes]
        yield from scored_sets
    if not has_results:
        raise InputError(f"{source}: {skip_reasons[0] if skip_reasons else 'every reading is zero or NaN'}.")
    notes += [f"{source.name}: skipped a bunch or beam, since {reason}" for reason in skip_reasons]


def _score_monitor_set(monitor_set: MonitorSet, notes: list[str], options: ScoringOptions) -> _ScoredSet:
    label, turns, row_indices = monitor_set
    names, positions = turns.names[row_indices], turns.positions[row_indices]
    unit = _detect_unit(positions) if options.unit == "auto" else options.unit
    unit_factor, output_unit = (1, "counts") if unit == "counts" else (_METRES_PER_UNIT[unit], "m")
    max_peak = _FULL_SCALE_COUNTS if unit == "counts" else options.max_peak_metres / unit_factor
    score_raw_readings = published_cuts.score_raw_readings if options.use_published_cuts else faults.score_raw_readings
    scores = score_raw_readings(positions, max_peak)
    is_usable = faults.combine_scores(scores)[0] <= 1

    analysis = _analyse_motion(names[is_usable], positions[is_usable], options.use_published_cuts)
    if analysis and not options.use_published_cuts:
        is_noise_only = residuals.find_noise_only_monitors(analysis)
        if is_noise_only.any():
            scores["no_signal"] = MAX_SCORE * _scatter_by_mask(is_noise_only, is_usable)
            is_usable[is_usable] = ~is_noise_only
            analysis = _analyse_motion(names[is_usable], positions[is_usable], use_published_cuts=False)

    measured = {}
    if analysis is None:
        top_reasons = pd.Series(faults.combine_scores(scores)[1][~is_usable]).mode()
        cause = f" ({top_reasons[0]})" if len(top_reasons) else ""
        notes.append(
            f"{label} has {is_usable.sum()} working monitors of {len(is_usable)}{cause}, "
            f"and comparing them needs {MIN_MONITOR_COUNT}"
        )
    else:
        if not analysis.has_oscillation:
            notes.append(f"{label} shows hardly any oscillation, so its tunes were not tested")
        scores = _merge_scores(scores, analysis.scores, is_usable)
        lines = analysis.lines._replace(amplitude=analysis.lines.amplitude * unit_factor)
        fitted_columns = {**lines._asdict(), "noise": analysis.noise * unit_factor}
        measured = {name: _scatter_by_mask(values, is_usable) for name, values in fitted_columns.items()}
    columns = _build_columns(turns.plane, turns.bunch, names, output_unit, scores, measured)
    denoised = analysis.denoised if analysis else positions[is_usable]
    return _ScoredSet(monitor_set, columns, np.flatnonzero(is_usable), denoised)


def _analyse_motion(names: np.ndarray, positions: np.ndarray, use_published_cuts: bool) -> MotionAnalysis | None:
    """Return None if there are too few monitors."""
    if len(names) < MIN_MONITOR_COUNT:
        return None
    if use_published_cuts:
        return published_cuts.analyse_motion(positions)
    return residuals.analyse_motion(positions, _assign_noise_groups(names))


def _detect_unit(positions: np.ndarray) -> str:
    """An rms motion that exceeds any beam pipe even in micrometres is in ADC counts, as DOROS's oscillation data is."""
    sample = np.nan_to_num(positions[:: max(1, len(positions) // 64)]).astype(float)
    sample = sample[sample.std(1) > 0]
    motion, orbit = np.median([sample.std(1), np.abs(sample.mean(1))], 1) if len(sample) else (0, 0)
    if motion > 1e5:
        return "counts"
    if motion < 0.01 and orbit < 0.03:
        return "m"
    return "mm" if motion < 10 and orbit < 30 else "um"
