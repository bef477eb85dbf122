"""Lifetimes from logged intensities, joined in time with the machine settings."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.timber import Series, classify_variable, sample_series
from lhcml_dist.learn.lifetime import decay
from lhcml_dist.studies.lifetime import variables
from lhcml_dist.studies.lifetime.measurements import Measurements, combine_objectives, get_mode_mask
from lhcml_dist.studies.lifetime.variables import Selection

_MAX_AGE_IN_SAMPLING_PERIODS = 10.0
_MIN_JUMP_OVER_RANGE = 0.02
_MAX_RELATIVE_RATE_ERROR = 0.3


def measure_lifetimes(
    logs: Mapping[str, Series], intensity_glob: str | None, selection: Selection, window: float, notes: list[str]
) -> Measurements:
    """Fit the intensity's decay in windows of `window` seconds, and average the other variables over each."""
    intensity_name = variables.find_intensity(intensity_glob, selection.beam, list(logs))
    beam_names = variables.filter_by_beam(list(logs), selection.beam or variables.parse_beam(intensity_name))
    names = [name for name in beam_names if name != intensity_name and classify_variable(name) != "mode"]
    objective_names = variables.find_second_objectives(selection.second, names)
    other_names = [name for name in names if name not in objective_names]
    knob_names = variables.find_knobs(selection.knobs, other_names, [], notes)

    times, intensity = logs[intensity_name]
    readings = _tabulate_readings(logs, times, intensity)
    jump_masks = [_find_jumps(logs[name], times, window) for name in knob_names]
    spans = (
        _find_spans(readings, jump_masks, selection.mode, window, notes) if len(times) > 1 else np.empty((0, 2), int)
    )
    if not len(spans):
        raise InputError(
            f"data: {intensity_name} has no stretch of {window / 2:g} s with beam and without injection, dump, "
            "gap or change of settings. Lower window, or check mode."
        )
    windows = _Windows(times, spans, window)
    slopes, errors = windows.fit_slopes(np.log(intensity[windows.rows] / intensity[spans[windows.indices, 0]]))
    loss_rates = -slopes
    has_loss = loss_rates > 0
    if not has_loss.any():
        raise InputError(f"data: {intensity_name} never falls within {window:g} s. Raise window.")
    if not has_loss.all() or np.median(errors) > _MAX_RELATIVE_RATE_ERROR * np.median(loss_rates):
        notes.append(
            f"{(~has_loss).sum()} of {len(spans)} windows show no loss, and single ones are noisy; raise window"
        )

    rows = readings.loc[spans[:, 0], ["fill", "mode", "intensity"]].reset_index(drop=True)
    rows["start"], rows["end"] = (pd.to_datetime(edge_times, utc=True) for edge_times in times[spans.T])
    min_rates = np.where(has_loss, errors, np.maximum(errors, np.quantile(loss_rates[has_loss], 0.01)))
    return Measurements(
        rows.assign(lifetime=1 / np.where(has_loss, loss_rates, np.nan), loss_rate=loss_rates, loss_rate_error=errors),
        pd.DataFrame({name: windows.compute_means(logs[name]) for name in knob_names}, rows.index),
        combine_objectives(dict(_compute_objective(name, logs[name], windows) for name in objective_names)),
        -np.log(np.maximum(loss_rates, min_rates)),
    )


class _Windows:
    """Reduces variables over windows, each an inclusive span of the intensity's readings."""

    def __init__(self, times: np.ndarray, spans: np.ndarray, window: float) -> None:
        self.rows, self.indices = decay.expand_spans(spans)
        self._times, self._origin, self._window = times[self.rows], times[0], window
        self._is_interior = self.rows != spans[self.indices, 1]

    def fit_slopes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return slopes per hour and their errors, from a value for each of `rows`."""
        return decay.fit_slopes((self._times - self._origin) / 1e9 / 3600, values, self.indices)

    def compute_means(self, series: Series) -> np.ndarray:
        """A window's last reading is excluded, since the next settings may already apply there."""
        values = _forward_fill(series, self._times[self._is_interior], self._window)
        indices = self.indices[self._is_interior]
        return np.bincount(indices, values) / np.bincount(indices)

    def compute_growth_rates(self, series: Series) -> np.ndarray:
        log_values = np.log(np.where(series.value > 0, series.value, np.nan))
        slopes, _ = self.fit_slopes(np.interp(self._times - self._origin, series.time - self._origin, log_values))
        return np.where(np.isnan(self.compute_means(series)), np.nan, slopes)


def _compute_objective(name: str, series: Series, windows: _Windows) -> tuple[str, np.ndarray]:
    """Return the label of a second objective, and its value in each window."""
    if variables.is_emittance(name):
        return f"growth of {name} (1/h)", windows.compute_growth_rates(series)
    means = windows.compute_means(series)
    return variables.format_objective_label(name), 1 - means if variables.is_stable_flag(name) else means


def _tabulate_readings(logs: Mapping[str, Series], times: np.ndarray, intensity: np.ndarray) -> pd.DataFrame:
    """Return the elapsed seconds, intensity, fill and mode at each of `times`."""
    readings = pd.DataFrame({"seconds": (times - times[0]) / 1e9, "intensity": intensity, "fill": "", "mode": ""})
    for column in ("fill", "mode"):
        if name := next((name for name in logs if classify_variable(name) == column), None):
            labels = pd.Series(logs[name].value).astype("str").str.removesuffix(".0").to_numpy(object)
            readings[column] = sample_series(Series(logs[name].time, labels), times, "")
    return readings


def _find_spans(
    readings: pd.DataFrame, jump_masks: list[np.ndarray], modes: Sequence[str] | None, window: float, notes: list[str]
) -> np.ndarray:
    """Return the indices of the first and last reading of each window."""
    seconds, intensity = readings["seconds"].to_numpy(), readings["intensity"].to_numpy()
    is_same_fill, is_same_mode = (np.diff(readings[name].factorize()[0]) == 0 for name in ("fill", "mode"))
    is_beam = decay.has_beam(intensity)
    interruptions = decay.find_interruptions(seconds, intensity, is_beam, window)
    counts = {name: _count_runs(mask & is_same_fill) for name, mask in interruptions.items()}
    counts["empty reading"] = (~is_beam).sum()
    if phrases := [f"{count:,} {name}{'s' if count > 1 else ''}" for name, count in counts.items() if count]:
        notes.append(f"not counted as losses: {format_list(phrases)}")
    is_usable = is_beam[1:] & is_beam[:-1] & is_same_fill & get_mode_mask(readings["mode"], modes)[:-1]
    is_usable &= ~np.any(list(interruptions.values()), 0)
    return decay.find_windows(seconds, is_usable, np.any([~is_same_mode, *jump_masks], 0), window)


def _count_runs(mask: np.ndarray) -> int:
    return int((np.diff(mask.astype(int), prepend=0) > 0).sum())


def _is_periodic(series: Series, window: float) -> bool:
    """Whether the variable is sampled at a regular period, rather than logged on change."""
    periods = np.diff(series.time) / 1e9
    return len(periods) >= 20 and bool(np.quantile(periods, 0.8) < min(2 * np.median(periods), window / 2, 30))


def _forward_fill(series: Series, times: np.ndarray, window: float) -> np.ndarray:
    """Sample `series` at `times`. A periodic variable is NaN where its last sample is stale."""
    values = sample_series(series, times, np.nan)
    if _is_periodic(series, window):
        ages = times - sample_series(Series(series.time, series.time), times, series.time[0])
        max_age = max(_MAX_AGE_IN_SAMPLING_PERIODS * np.median(np.diff(series.time)), window * 1e9 / 2)
        values[ages > max_age] = np.nan
    return values


def _find_jumps(series: Series, times: np.ndarray, window: float) -> np.ndarray:
    """Return whether the variable jumps in each interval of `times`. Small, frequent trims are ignored."""
    changes, periods = np.abs(np.diff(series.value)), np.diff(series.time) / 1e9
    min_jump = _MIN_JUMP_OVER_RANGE * np.ptp(np.quantile(series.value, [0.02, 0.98]))
    if _is_periodic(series, window):  # a measured variable, with noise and outliers
        smoothed = median_filter(series.value, int(window / 2 / np.median(periods)) | 1)
        is_jump = np.abs(np.diff(smoothed)) > max(min_jump, 8 * np.median(changes))
    else:
        is_jump = changes > np.where(periods < min(window / 2, 30), min_jump, 0)
    return np.diff(np.searchsorted(series.time[1:][is_jump], times, side="right")) > 0
