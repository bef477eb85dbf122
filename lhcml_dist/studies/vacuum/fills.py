"""Splitting of logged variables into fills, their resampling, and the matching of labels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table, normalize_name
from lhcml_dist.formats.timber import Series, classify_variable, merge_series, sample_series
from lhcml_dist.learn.traces.pressure import STEP_COUNT
from lhcml_dist.studies.labels import read_binary_labels
from lhcml_dist.studies.logged_variables import LogFiles

_MIN_READING_COUNT = 5
_BEAM_MARGIN_NS = 60 * 10**9
_HOUR_NS = 3.6e12


@dataclass(frozen=True)
class Fill:
    """The variables of one fill, resampled to `STEP_COUNT` equally spaced times."""

    name: str
    hours: float
    gauges: list[str]
    log_pressures: np.ndarray
    """Base-10 logarithms, with shape (gauges, steps)."""
    intensity: np.ndarray | None
    energy: np.ndarray | None


def build_fills(files: LogFiles, gauge_patterns: Sequence[str] | None, notes: list[str]) -> list[Fill]:
    """Group the variables of `files` by fill. Beam variables and the fill number may be in any of the files."""
    beam_segments: dict[str, list[Series]] = {}
    for _, variables in files:
        for name, series in variables.items():
            if classify_variable(name) in ("fill", "intensity", "energy"):
                beam_segments.setdefault("fill" if classify_variable(name) == "fill" else name, []).append(series)
    beam_variables = {name: merge_series(segments) for name, segments in beam_segments.items()}

    gauge_segments: dict[str, dict[str, list[Series]]] = {}
    for source, variables in files:
        match = re.search(r"(?i)fill\D?(\d+)", source.name)
        default_fill_name = str(int(match[1])) if match else source.name
        # A number in the file name takes precedence over fill numbers from other files.
        fill_numbers = None if match and "fill" not in map(classify_variable, variables) else beam_variables.get("fill")
        for gauge in _select_gauges(list(variables), gauge_patterns):
            for fill_name, series in _split_by_fill(variables[gauge], fill_numbers, default_fill_name):
                gauge_segments.setdefault(fill_name, {}).setdefault(gauge, []).append(series)

    fills = []
    for fill_name, segments_by_gauge in gauge_segments.items():
        pressures = {gauge: merge_series(segments) for gauge, segments in segments_by_gauge.items()}
        if pressures := _drop_invalid_readings(fill_name, pressures, notes):
            fills.append(_resample_fill(fill_name, pressures, beam_variables))
    if not fills:
        variable_names = dict.fromkeys(name for _, variables in files for name in variables)
        raise InputError(
            f"data: {format_list([source for source, _ in files], 3)} has no gauge with {_MIN_READING_COUNT} readings "
            f"above 0 among {format_list(variable_names, 6)}. Set gauges."
        )
    return fills


def _select_gauges(names: list[str], patterns: Sequence[str] | None) -> list[str]:
    if patterns:
        return [name for name in names if any(fnmatchcase(name.casefold(), pattern.casefold()) for pattern in patterns)]
    return [name for name in names if name.upper().endswith(".PR")] or [
        name for name in names if not classify_variable(name)
    ]


def _select_readings(series: Series, mask: np.ndarray) -> Series:
    return Series(series.time[mask], series.value[mask])


def _split_by_fill(series: Series, fill_numbers: Series | None, default_name: str) -> Iterator[tuple[str, Series]]:
    """Yield each fill's name and readings. Readings before the first fill number get `default_name`."""
    numbers = np.full(len(series.time), -1.0) if fill_numbers is None else sample_series(fill_numbers, series.time, -1)
    for number in pd.unique(numbers):
        yield f"{number:.0f}" if number >= 0 else default_name, _select_readings(series, numbers == number)


def _drop_invalid_readings(fill_name: str, pressures: Mapping[str, Series], notes: list[str]) -> dict[str, Series]:
    """Drop non-positive readings, and then gauges with fewer than `_MIN_READING_COUNT`."""
    if dropped_count := sum(np.count_nonzero(series.value <= 0) for series in pressures.values()):
        notes.append(f"fill {fill_name}: left out {dropped_count} readings that are not above 0")
    pressures = {gauge: _select_readings(series, series.value > 0) for gauge, series in pressures.items()}
    sparse_gauges = [gauge for gauge, series in pressures.items() if len(series.value) < _MIN_READING_COUNT]
    if sparse_gauges:
        notes.append(
            f"fill {fill_name}: left out {format_list(sparse_gauges, 5)}, with under {_MIN_READING_COUNT} readings"
        )
    return {gauge: series for gauge, series in pressures.items() if gauge not in sparse_gauges}


def _resample_fill(name: str, pressures: Mapping[str, Series], beam_variables: Mapping[str, Series]) -> Fill:
    start_ns = min(series.time[0] for series in pressures.values())
    end_ns = max(series.time[-1] for series in pressures.values())
    grid = np.linspace(0, end_ns - start_ns, STEP_COUNT)

    def average_beam_variables(variable_role: str) -> np.ndarray | None:
        """Average the variables of `variable_role`, using only their readings during this fill."""
        resampled = []
        for variable_name, series in beam_variables.items():
            if classify_variable(variable_name) == variable_role:
                in_fill = (series.time >= start_ns - _BEAM_MARGIN_NS) & (series.time <= end_ns + _BEAM_MARGIN_NS)
                if np.count_nonzero(in_fill) > 1:
                    resampled.append(np.interp(grid, series.time[in_fill] - start_ns, series.value[in_fill]))
        return np.mean(resampled, axis=0) if resampled else None

    log_pressures = [np.interp(grid, series.time - start_ns, np.log10(series.value)) for series in pressures.values()]
    return Fill(
        name,
        float(end_ns - start_ns) / _HOUR_NS,
        list(pressures),
        np.array(log_pressures, np.float32),
        average_beam_variables("intensity"),
        average_beam_variables("energy"),
    )


def match_labels(traces: pd.DataFrame, table: Table, notes: list[str]) -> np.ndarray:
    """Return the label in `table` for each fill and gauge in `traces`, or NaN."""
    label_values = read_binary_labels(table, ("heating", "heated", "abnormal"), ("normal", "ok"))
    label_keys = _make_trace_keys(table.frame[table.find_column("fill")], table.frame[table.find_column("gauge")])
    labels = pd.Series(label_values, label_keys).dropna()
    has_conflict = labels.groupby(level=0).nunique() > 1
    if has_conflict.any():
        raise InputError(f"{table.source} labels fill {has_conflict.idxmax()} both ways. Keep one row.")
    labels = labels[~labels.index.duplicated()]
    matches = labels.reindex(_make_trace_keys(traces["fill"], traces["gauge"]))
    if not matches.count():
        raise InputError(
            f"{table.source}: no label is of a gauge in the fills {format_list(traces['fill'].unique(), 6)}."
        )
    if matches.count() < len(labels):
        notes.append(f"{len(labels) - matches.count()} of {len(labels)} labels match no fill and gauge, and are unused")
    return matches.to_numpy()


def _make_trace_keys(fills: pd.Series, gauges: pd.Series) -> pd.Index:
    pairs = zip(fills, gauges, strict=True)
    return pd.Index([f"{normalize_name(fill).removesuffix('.0')} {normalize_name(gauge)}" for fill, gauge in pairs])
