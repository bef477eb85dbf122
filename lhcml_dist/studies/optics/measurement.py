"""Reads a measurement as deviations from the design, at the monitors that both have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.measured_optics import read_measurement
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.twiss import check_monitors_in_model
from lhcml_dist.learn.optics.harmonics import wrap_phase
from lhcml_dist.learn.optics.readings import Readings
from lhcml_dist.studies.optics.ring import Ring

_KINDS = ("phase", "beta", "dispersion")
"""Indexed by `Readings.kind`."""
_MIN_ADVANCE_COUNT = 8
_K_MODULATION_MONITOR_PATTERN = r"BPMSW\.1[LR][1258]\.B[12]$"
_DEFAULT_BETA_NOISE, _DEFAULT_DISPERSION_NOISE = 0.02, 2e-3
_REFERENCE_BETA = 171.0
"""Beta in metres at which a monitor's noise equals the setting `phase_noise`."""
_MODEL_PHASE_TOLERANCE, _MAX_MEDIAN_PHASE_DEVIATION = 0.005, 0.08


class Deviations(NamedTuple):
    rows: pd.DataFrame
    """One per reading, with the columns kind, plane, name, before, measured, sigma and those of `build_readings`."""
    has_other_model: bool
    """Whether the model values in the measurement's files differ from the design."""


def read_deviations(
    ring: Ring, sources: Sequence[Source], observables: Sequence[str], phase_noise: float, notes: list[str]
) -> Deviations:
    """Read `sources`, and subtract the design.

    Parameters
    ----------
    ring
        The design.
    sources
        omc3 or GetLLM files, or a twiss table.
    observables, phase_noise
        The settings of those names.
    notes
        Readings that are dropped are reported in this list.

    Raises
    ------
    InputError
        If readings are duplicated, too few, or inconsistent with `ring`.
    """
    rows = _read_rows(sources, ring.monitors.index, observables, notes)
    monitor_names = pd.unique(pd.concat([rows["name"], rows.loc[rows["kind"] == "phase", "before"]]))
    check_monitors_in_model(monitor_names, ring.monitors.index, ring.source, notes, "are left out")
    rows = _match_monitors(rows, ring.monitors.index)
    advances = rows[rows["kind"] == "phase"]
    if len(advances) < _MIN_ADVANCE_COUNT:
        raise InputError(
            f"measurement: {format_list(sources, 3)} gives {len(advances)} phase advances between monitors of the "
            f"model. It needs at least {_MIN_ADVANCE_COUNT}."
        )
    if advances["plane"].nunique() == 1:
        notes.append(
            f"only plane {advances['plane'].iloc[0]} has phases, so the errors are less certain than with both"
        )

    design = _compute_design_values(ring, rows)
    # A file's own model values take precedence, since they may describe driven motion.
    model = np.where(rows["model"].notna(), rows["model"], design)
    is_phase = (rows["kind"] == "phase").to_numpy()
    normalisation = np.where(rows["kind"] == "beta", model, 1)
    deviations = (rows["value"].to_numpy() - model) / normalisation
    rows["measured"] = np.where(is_phase, wrap_phase(deviations), deviations)
    median_deviation = rows.loc[is_phase, "measured"].abs().median()
    if median_deviation > _MAX_MEDIAN_PHASE_DEVIATION:
        raise InputError(
            f"measurement: its phase advances differ from those of {ring.source} by typically {median_deviation:.2f} "
            "of 2 pi. They must be in units of 2 pi, and the model must be of the optics that was measured."
        )
    mismatch_fraction = np.mean(np.abs(wrap_phase(model - design))[is_phase] > _MODEL_PHASE_TOLERANCE)
    has_other_model = bool(mismatch_fraction > 0.05)
    if has_other_model:
        notes.append(
            f"the measurement carries a model of its own, in which {mismatch_fraction:.0%} of the phase advances "
            f"differ from {ring.source.name} by over {_MODEL_PHASE_TOLERANCE}. Deviations are relative to that model"
        )
    rows = _assign_uncertainties(ring, rows.assign(sigma=rows["sigma"] / normalisation), phase_noise)
    return Deviations(_drop_uninformative_rows(rows, ring.lattice.dispersion.any(), notes), has_other_model)


def build_readings(rows: pd.DataFrame) -> Readings:
    """Convert `Deviations.rows` to arrays."""
    plane, monitor, start_monitor = _get_indices(rows)
    sigma, variance_fraction = rows[["sigma", "variance_fraction"]].to_numpy(float).T
    return Readings(
        rows["kind"].map(_KINDS.index).to_numpy(int), plane, monitor, start_monitor, sigma, variance_fraction
    )


def _get_indices(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (rows["plane"] == "y").to_numpy(int), rows["monitor"].to_numpy(), rows["start_monitor"].to_numpy()


def _read_rows(
    sources: Sequence[Source], monitor_names: pd.Index, observables: Sequence[str], notes: list[str]
) -> pd.DataFrame:
    """Return the finite readings of the requested kinds, after checking that none is duplicated."""
    frames = [read_measurement(source, monitor_names, notes).assign(file=source.name) for source in sources]
    rows = pd.concat(frames, ignore_index=True)
    for (kind, plane), file_names in rows.groupby(["kind", "plane"])["file"].unique().items():
        if len(file_names) > 1:
            raise InputError(
                f"measurement: {format_list(file_names, 3)} each give the {kind} in {plane}. Give one of them."
            )
    rows = rows[rows["kind"].isin(["phase", *observables])]
    # Beta is independent of the phases only where k-modulation measures it.
    rows = rows[(rows["kind"] != "beta") | rows["name"].str.match(_K_MODULATION_MONITOR_PATTERN)]
    is_finite = np.isfinite(rows["value"])
    if not is_finite.all():
        notes.append(f"left out {(~is_finite).sum()} readings without a value")
    rows = rows[is_finite]
    duplicates = rows[rows.duplicated(["kind", "plane", "name"])]
    if len(duplicates):
        file_name, name = duplicates[["file", "name"]].iloc[0]
        raise InputError(
            f"measurement: {file_name} has {name} more than once. Give one row for each monitor, and "
            "phase advances between neighbours, not total phases."
        )
    return rows


def _match_monitors(rows: pd.DataFrame, monitor_names: pd.Index) -> pd.DataFrame:
    """Add the indices monitor and start_monitor. The two advances around a monitor that the model lacks are summed."""
    records: list[dict] = []
    for row in rows.to_dict("records"):
        previous = records[-1] if records else {}
        is_continuation = (row["before"], row["plane"]) == (previous.get("name"), previous.get("plane"))
        if is_continuation and row["before"] not in monitor_names:
            previous |= {"name": row["name"], "sigma": np.hypot(row["sigma"], previous["sigma"]) / 2**0.5}
            previous |= {column: previous[column] + row[column] for column in ("value", "model")}
        else:
            records.append(row)
    rows = pd.DataFrame(records, columns=rows.columns)
    monitor, start_monitor = monitor_names.get_indexer(rows["name"]), monitor_names.get_indexer(rows["before"])
    is_usable = (monitor >= 0) & (monitor != start_monitor) & ((start_monitor >= 0) | (rows["kind"] != "phase"))
    return rows.assign(monitor=monitor, start_monitor=start_monitor)[is_usable].reset_index(drop=True)


def _select_by_kind(rows: pd.DataFrame, values: Sequence[np.ndarray | float]) -> np.ndarray:
    """Return, for each row, the element of `values` that corresponds to its kind in `_KINDS`."""
    return np.select([(rows["kind"] == kind).to_numpy() for kind in _KINDS], values)


def _compute_design_values(ring: Ring, rows: pd.DataFrame) -> np.ndarray:
    (plane, monitor, start_monitor), lattice = _get_indices(rows), ring.lattice
    advance = (lattice.phase[plane, monitor] - lattice.phase[plane, start_monitor]) / (2 * np.pi)
    advance += lattice.tune[plane] * (start_monitor > monitor)
    beta = ring.monitors[["beta_x", "beta_y"]].to_numpy()[monitor, plane]
    return _select_by_kind(rows, [advance, beta, lattice.dispersion[monitor]])


def _assign_uncertainties(ring: Ring, rows: pd.DataFrame, phase_noise: float) -> pd.DataFrame:
    """Regularise the column sigma, fill in defaults for kinds that lack it, and add variance_fraction."""
    (plane, monitor, start_monitor), beta = _get_indices(rows), ring.monitors[["beta_x", "beta_y"]].to_numpy()
    end_beta, start_beta = beta[monitor, plane], beta[start_monitor, plane]
    advance_noise = phase_noise * np.sqrt(_REFERENCE_BETA / end_beta + _REFERENCE_BETA / start_beta)
    default_sigma = _select_by_kind(rows, [advance_noise, _DEFAULT_BETA_NOISE, _DEFAULT_DISPERSION_NOISE])
    reported_sigma = rows["sigma"].where(rows["sigma"] > 0)
    median_sigma = reported_sigma.groupby(rows["kind"]).transform("median")
    # An uncertainty that is estimated from a few kicks can be small by chance, so it is pooled with the median.
    sigma = np.sqrt((reported_sigma.fillna(median_sigma) ** 2 + median_sigma**2) / 2).fillna(pd.Series(default_sigma))
    return rows.assign(sigma=sigma, variance_fraction=start_beta / (start_beta + end_beta))


def _drop_uninformative_rows(rows: pd.DataFrame, has_design_dispersion: bool, notes: list[str]) -> pd.DataFrame:
    for kind in ("beta", "dispersion"):
        has_kind = rows["kind"] == kind
        if has_kind.any() and rows.loc[has_kind, "measured"].abs().max() < 1e-7 < rows["measured"].abs().max():
            notes.append(f"the measurement's {kind} is a copy of the model's, and is not used")
            rows = rows[~has_kind]
    is_dispersion = rows["kind"] == "dispersion"
    if is_dispersion.any() and not has_design_dispersion:
        notes.append("the model has no DX and DPX, so the dispersion is not used")
        rows = rows[~is_dispersion]
    return rows.reset_index(drop=True)
