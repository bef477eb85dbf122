"""Lifetimes with their machine settings, and their extraction from a table that has a lifetime column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.tables import Table, normalize_name
from lhcml_dist.formats.timber import classify_variable, is_time_column
from lhcml_dist.studies.labels import read_binary_labels
from lhcml_dist.studies.lifetime import variables
from lhcml_dist.studies.lifetime.variables import Selection

_LIFETIME_COLUMN = re.compile(r"(beam)?lifetime(b[12])?[(\[]?(?P<unit>h|hrs?|hours|s|sec|seconds|min|minutes)?[)\]]?")
_HOURS_BY_UNIT_INITIAL = {"s": 1 / 3600, "m": 1 / 60, "h": 1.0}
_MODES_WITHOUT_BEAM = ("nobeam", "beamdump", "rampdown", "cycling", "recovery", "setup")


@dataclass(frozen=True)
class Measurements:
    rows: pd.DataFrame
    """fill, lifetime and loss_rate; from logs also start, end, mode, intensity and loss_rate_error."""
    knobs: pd.DataFrame
    second_objective: pd.Series | None
    log_lifetime: np.ndarray
    """The regression target. It is capped at the longest lifetime that the readings can resolve."""


def match_lifetime_column(name: str) -> re.Match[str] | None:
    return _LIFETIME_COLUMN.fullmatch(normalize_name(name))


def get_mode_mask(modes: pd.Series, globs: Sequence[str] | None) -> np.ndarray:
    """Return whether each beam mode matches `globs`, or by default has beam."""
    codes, names = modes.astype("str").str.removesuffix(".0").fillna("").factorize()
    if not globs:
        return ~names.map(normalize_name).isin(_MODES_WITHOUT_BEAM)[codes]
    if not names.any():
        raise InputError("mode: the data have no beam mode. Export HX:BMODE too, or call its column mode.")
    return names.isin(variables.match_globs("mode", globs, names))[codes]


def extract_measurements(table: Table, selection: Selection, notes: list[str]) -> Measurements:
    """Return the rows of `table` that have a positive lifetime in the selected beam and mode."""
    columns = [name for name in variables.filter_by_beam(table.names, selection.beam) if table.frame[name].count()]
    match = next(filter(None, map(match_lifetime_column, columns)), None)
    if match is None:
        raise InputError(f"{table.source} has no lifetime of beam {selection.beam or 1}.")
    hours = table.numbers([match[0]])[:, 0] * _HOURS_BY_UNIT_INITIAL[(match["unit"] or "h")[0]]
    objective_names = variables.find_second_objectives(selection.second, columns)
    other_names = [name for name in columns if name not in objective_names and not match_lifetime_column(name)]
    numeric_names = [name for name in other_names if table.is_numeric(name) and not is_time_column(name)]
    knob_names = variables.find_knobs(selection.knobs, other_names, numeric_names, notes)

    fill, mode = (
        next((table.frame[name] for name in columns if classify_variable(name) == kind), "")
        for kind in ("fill", "mode")
    )
    rows = pd.DataFrame({"fill": fill, "mode": mode, "lifetime": hours}).astype({"fill": "str"}).fillna({"fill": ""})
    is_selected = get_mode_mask(rows.pop("mode"), selection.mode)
    if table.has_columns("beam"):
        beams = table.frame[table.find_column("beam")].astype("str").str.extract("([12])")[0].astype(float)
        is_selected &= beams.fillna(0).isin([0, selection.beam or beams.min()]).to_numpy()
    is_valid = (hours > 0) & (hours < np.inf)
    if invalid_count := (is_selected & ~is_valid).sum():
        notes.append(f"left out {invalid_count} rows whose lifetime is empty, infinite or not above 0")
    is_selected &= is_valid
    if not is_selected.any():
        raise InputError(f"{table.source} has no lifetime above 0 in that beam and mode.")
    objectives = {variables.format_objective_label(name): _read_objective(table, name) for name in objective_names}
    return Measurements(
        rows[is_selected].assign(loss_rate=1 / hours[is_selected]).reset_index(drop=True),
        pd.DataFrame(table.numbers(knob_names)[is_selected], columns=knob_names),
        combine_objectives({label: values[is_selected] for label, values in objectives.items()}),
        np.log(hours[is_selected]),
    )


def combine_objectives(values_by_label: dict[str, np.ndarray]) -> pd.Series | None:
    """Return the maximum in each row, ignoring NaN, or None if there is no second objective."""
    if not values_by_label:
        return None
    return pd.Series(np.fmax.reduce(list(values_by_label.values())), name=" or ".join(values_by_label))


def _read_objective(table: Table, name: str) -> np.ndarray:
    if variables.is_stable_flag(name):
        return 1 - read_binary_labels(table, ("stable",), ("unstable",), name)
    if table.is_numeric(name):
        return table.numbers([name])[:, 0]
    return read_binary_labels(table, ("unstable",), ("stable",), name)
