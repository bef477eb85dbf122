"""Detection of jaw stops in logged variables, and their loss windows, positions in sigma and labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table, normalize_name
from lhcml_dist.formats.timber import Series, merge_series
from lhcml_dist.formats.times import convert_to_nanoseconds
from lhcml_dist.learn.traces.spikes import SAMPLE_RATE, SAMPLES_BEFORE_PEAK, SAMPLES_FROM_PEAK, cut_window
from lhcml_dist.studies.labels import read_binary_labels
from lhcml_dist.studies.logged_variables import LogFiles

type Signals = dict[str, Series]
"""One collimator's signals by role: loss, left and right."""

_SECOND_NS = 10**9
_MATCH_TOLERANCE_SECONDS = 2
_MIN_REST_NS = 1.5 * _SECOND_NS
_MAX_SAMPLE_GAP_SECONDS = 0.051
_COLLIMATOR_NAME = re.compile(r"(?<![A-Z])T[CD][A-Z]*\.\w+\.B[12]", re.IGNORECASE)
# Patterns of normalized signal names, in order of precedence.
_ROLE_PATTERNS = {
    "loss": ("lossfast", "loss(es)?([([].*)?", "blm", "loss.*"),
    "left": ("meas(lvdt|motor)lu", "meas(lvdt|motor)ld", "(jaw)?left(jaw)?(mm|[([].*)?", "jaw|position"),
    "right": ("meas(lvdt|motor)ru", "meas(lvdt|motor)rd", "(jaw)?right(jaw)?(mm|[([].*)?"),
}


def group_signals(files: LogFiles, notes: list[str]) -> dict[str, Signals]:
    """Group the variables of `files` by collimator and role. Raises InputError if no collimator is complete."""
    segments: dict[str, dict[str, list[Series]]] = {}
    for source, variables in files:
        # Without a collimator name, a file with losses and a jaw is one collimator; incomplete files share one.
        is_separate = len(files) > 1 and _is_complete(_assign_roles(list(map(normalize_name, variables))))
        default_name = source.name.rsplit(".", 1)[0] if is_separate else "collimator"
        for variable_name, series in variables.items():
            device, _, signal_name = variable_name.rpartition(":")
            match = _COLLIMATOR_NAME.search(device or source.name)
            collimator = match[0].upper() if match else device or default_name
            segments.setdefault(collimator, {}).setdefault(normalize_name(signal_name), []).append(series)
    signals_by_collimator = {}
    for collimator, segments_by_name in segments.items():
        roles = _assign_roles(list(segments_by_name))
        if _is_complete(roles):
            signals_by_collimator[collimator] = {
                role: merge_series(segments_by_name[name]) for role, name in roles.items()
            }
        elif roles:
            notes.append(f"left out {collimator}, which has only {format_list(roles)}")
    if not signals_by_collimator:
        raise InputError(
            f"data: {format_list([source for source, _ in files], 3)} has no collimator with both losses and a jaw's "
            "position. Give variables such as ..._TCP.D6L7.B1:LOSS_FAST and TCP.D6L7.B1:MEAS_LVDT_LU, or columns "
            "time, loss, left and right."
        )
    return signals_by_collimator


def _assign_roles(signal_names: Sequence[str]) -> dict[str, str]:
    """Return the best-matching signal name for each role that has one."""
    matches = {
        role: [name for pattern in patterns for name in signal_names if re.fullmatch(pattern, name)]
        for role, patterns in _ROLE_PATTERNS.items()
    }
    return {role: names[0] for role, names in matches.items() if names}


def _is_complete(roles: Mapping[str, str]) -> bool:
    return "loss" in roles and len(roles) > 1


def find_stops(
    signals_by_collimator: Mapping[str, Signals], tolerance: float, notes: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the stops (collimator, jaw, time, position), sorted by collimator and time, and their loss windows."""
    rows, windows, skipped_count = [], [], 0
    for collimator, signals in signals_by_collimator.items():
        for side, time_ns, position, rest_ns in _detect_jaw_stops(signals, tolerance):
            window = _extract_window(signals["loss"], time_ns, rest_ns)
            if window is None:
                skipped_count += 1
            else:
                rows.append((collimator, side, time_ns, position))
                windows.append(window)
    if skipped_count:
        notes.append(
            f"left out {skipped_count} stops, around which the losses have gaps or fewer than 20 readings a second"
        )
    if not rows:
        raise InputError("data: no jaw stops with losses logged around it. Check tolerance, and that the clocks agree.")
    stops = pd.DataFrame(rows, columns=["collimator", "jaw", "time", "position"]).sort_values(["collimator", "time"])
    stops["time"] = pd.to_datetime(stops["time"], utc=True)
    return stops.reset_index(drop=True), np.array(windows)[stops.index]


def _detect_jaw_stops(signals: Signals, tolerance: float) -> Iterator[tuple[str, int, float, int]]:
    """Yield the side, time, position and rest duration of each inward move after which both jaws rest."""
    jaws = {side: signals[side] for side in ("left", "right") if side in signals}
    move_times = np.concatenate([jaw.time[1:][np.abs(np.diff(jaw.value)) > tolerance] for jaw in jaws.values()])
    move_times.sort()
    for side, jaw in jaws.items():
        is_positive_side = side == "left" if len(jaws) == 2 else np.median(jaw.value) > 0
        inward_steps = np.diff(jaw.value) * (-1 if is_positive_side else 1)
        for index in 1 + np.flatnonzero(inward_steps > tolerance):
            next_move = np.searchsorted(move_times, jaw.time[index], side="right")
            rest_ns = 10 * _SECOND_NS
            if next_move < len(move_times):  # that move began up to one reading earlier
                rest_ns = move_times[next_move] - _SECOND_NS - jaw.time[index]
            if rest_ns >= _MIN_REST_NS:
                yield side, jaw.time[index], jaw.value[index], rest_ns


def _extract_window(losses: Series, stop_time_ns: int, rest_ns: int) -> np.ndarray | None:
    """Return the resampled losses around a stop, with NaN after `rest_ns`; or None if they have a gap near it.

    Jaws are logged at 1 Hz, so the peak is the maximum from 1.3 s before `stop_time_ns` to 0.3 s after it.
    """
    start, end = np.searchsorted(losses.time, [stop_time_ns - 6 * _SECOND_NS, stop_time_ns + 7 * _SECOND_NS])
    seconds = (losses.time[start:end] - stop_time_ns) / _SECOND_NS
    required_seconds = np.concatenate([[-2.3], seconds[(seconds > -2.3) & (seconds < 1.5)], [1.5]])
    if np.diff(required_seconds).max() > _MAX_SAMPLE_GAP_SECONDS:
        return None
    stop_index = SAMPLES_BEFORE_PEAK + 13 * SAMPLE_RATE // 10
    grid_phase = seconds[np.abs(seconds).argmin()]  # interpolating between readings would lower the peak
    grid = np.arange(-stop_index, SAMPLES_FROM_PEAK + SAMPLE_RATE) / SAMPLE_RATE + grid_phase
    resampled = np.interp(grid, seconds, losses.value[start:end], left=np.nan, right=np.nan)
    resampled[grid > rest_ns / _SECOND_NS] = np.nan
    return cut_window(resampled, SAMPLES_BEFORE_PEAK, stop_index + 3 * SAMPLE_RATE // 10)


def group_simultaneous_stops(stops: pd.DataFrame) -> np.ndarray | None:
    """Return a group index for each stop, or None if every group would have one stop.

    When both jaws of a collimator stop together, their two rows share the loss window and the label.
    """
    delays = stops.groupby("collimator")["time"].diff()
    shares_window = (delays < pd.Timedelta(seconds=_MATCH_TOLERANCE_SECONDS)).to_numpy()
    return np.cumsum(~shares_window) if shares_window.any() else None


def get_centre_column(column_names: Iterable[str]) -> str:
    """Return the spelling that the `beam` table uses."""
    return "center" if "center" in map(normalize_name, column_names) else "centre"


def compute_positions_sigma(stops: pd.DataFrame, beam_table: Table) -> np.ndarray:
    """Return each stop's distance from the expected beam centre, in beam sigma."""
    values = beam_table.numbers([get_centre_column(beam_table.names), "sigma"])
    beam = pd.DataFrame(values, _match_collimator_names(beam_table, stops), ["centre", "sigma"])
    if beam.index.has_duplicates:
        raise InputError(f"{beam_table.source} has two rows for {beam.index[beam.index.duplicated()][0]}. Keep one.")
    beam = beam.reindex(stops["collimator"])
    is_invalid = ~(beam["sigma"] > 0) | beam["centre"].isna()
    if is_invalid.any():
        collimators = format_list(beam.index[is_invalid].unique(), 5)
        raise InputError(f"{beam_table.source} lacks a centre, or a sigma above 0, for {collimators}.")
    return np.abs(stops["position"].to_numpy() - beam["centre"].to_numpy()) / beam["sigma"].to_numpy()


def match_labels(stops: pd.DataFrame, table: Table, timezone: str, notes: list[str]) -> np.ndarray:
    """Return the label in `table` that is nearest in time to each stop, or NaN if none is within two seconds."""
    times_ns = convert_to_nanoseconds(table.frame[table.find_column("time")], str(table.source), timezone, notes)
    labels = pd.DataFrame(
        {
            "label": read_binary_labels(table, ("spike", "alignment", "aligned"), ("nonalignment", "nospike", "other")),
            "collimator": _match_collimator_names(table, stops).astype("str"),
            "time": pd.to_datetime(times_ns, utc=True),
        }
    ).dropna()
    matches = pd.merge_asof(
        stops[["collimator", "time"]].reset_index(names="stop_index").sort_values("time"),
        labels.reset_index(names="label_index").sort_values("time"),
        on="time",
        by="collimator",
        direction="nearest",
        tolerance=pd.Timedelta(seconds=_MATCH_TOLERANCE_SECONDS),
    ).sort_values("stop_index")
    unmatched_count = len(labels) - matches["label_index"].nunique()
    if unmatched_count == len(labels):
        raise InputError(
            f"{table.source}: no label lies within {_MATCH_TOLERANCE_SECONDS} s of a stop. "
            "Check the names, and timezone."
        )
    if unmatched_count:
        notes.append(
            f"{unmatched_count} of {len(labels)} labels lie within {_MATCH_TOLERANCE_SECONDS} s of no stop, "
            "and are unused"
        )
    return matches["label"].to_numpy(float)


def _match_collimator_names(table: Table, stops: pd.DataFrame) -> pd.Series:
    """Return each row's collimator as `stops` spells it. The column is optional if `stops` has one collimator."""
    spellings = {normalize_name(name): name for name in stops["collimator"].unique()}
    if len(spellings) == 1 and "collimator" not in map(normalize_name, table.names):
        return pd.Series(stops["collimator"].iloc[0], table.frame.index)
    return table.frame[table.find_column("collimator")].map(lambda name: spellings.get(normalize_name(name), str(name)))
