"""Measured optics from omc3 or GetLLM files, or from a twiss table."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source, find_sources
from lhcml_dist.formats.suffixes import COMPRESSION_SUFFIX_PATTERN
from lhcml_dist.formats.tables import Table, read_table
from lhcml_dist.formats.twiss import get_element_names, get_monitor_mask

_FILE_NAME_GROUPS = [  # alternative names of one measurement, in order of preference
    *[(f"phase_{plane}.tfs", f"getphase{plane}_free.out", f"getphase{plane}.out") for plane in "xy"],
    *[(f"beta_kmod_{plane}.tfs", f"getkmodbeta{plane}.out") for plane in "xy"],
    ("normalised_dispersion_x.tfs", "getndx.out"),
]
_COLUMNS = {  # column names of the value, its uncertainty and the model value, in omc3 and GetLLM
    **{
        ("phase", plane): (
            f"phase{plane}",
            (f"errphase{plane}", f"stdph{plane}"),
            (f"phase{plane}mdl", f"ph{plane}mdl"),
        )
        for plane in "xy"
    },
    ("dispersion", "x"): ("ndx", ("errndx", "stdndx"), ("ndxmdl",)),
    **{("beta", plane): (f"bet{plane}", (f"errbet{plane}", f"stdbet{plane}"), (f"bet{plane}mdl",)) for plane in "xy"},
}


def _get_base_name(path: Path) -> str:
    """Return the file name in lower case, without a compression suffix."""
    return re.sub(f"{COMPRESSION_SUFFIX_PATTERN}$", "", path.name.lower())


def _is_measurement_file(path: Path) -> bool:
    return any(_get_base_name(path) in group for group in _FILE_NAME_GROUPS)


def find_measurement(value: Any) -> list[Source]:
    """List the files of the setting `measurement`, with only the preferred file of each group of alternatives."""
    sources = find_sources("measurement", value, _is_measurement_file)
    base_names = {_get_base_name(source.path) for source in sources if source.path}
    superseded_names = set()
    for group in _FILE_NAME_GROUPS:
        superseded_names.update([name for name in group if name in base_names][1:])
    return [source for source in sources if not (source.path and _get_base_name(source.path) in superseded_names)]


def read_measurement(source: Source, model_names: pd.Index, notes: list[str]) -> pd.DataFrame:
    """Return the columns kind, plane, name, before (the start of a phase advance), value, sigma and model.

    Sigma and model may be NaN. Rows of a twiss table that are in `model_names` count as monitors, in that order.
    """
    table = read_table(source, keep_index=True)
    notes += table.notes
    if table.frame.empty:
        raise InputError(f"measurement: {source} has a header but no monitors.")
    if table.has_columns("mux") or table.has_columns("muy"):
        return _convert_twiss_table(table, model_names, notes)
    for (kind, plane), (value_name, sigma_names, model_columns) in _COLUMNS.items():
        if table.has_columns(value_name) and (kind != "phase" or table.has_columns("name2")):
            names = get_element_names(table)
            name_columns = (
                {"name": get_element_names(table, "name2"), "before": names} if kind == "phase" else {"name": names}
            )
            value_columns = {
                "value": _get_first_column(table, value_name),
                "sigma": _get_first_column(table, *sigma_names),
                "model": _get_first_column(table, *model_columns),
            }
            return pd.DataFrame({"kind": kind, "plane": plane, "before": "", **name_columns, **value_columns})
    raise InputError(
        f"measurement: {source} is neither a twiss table (NAME, MUX, MUY) nor a file of phase advances (NAME, NAME2, "
        "PHASEX), beta (BETX) or normalised dispersion (NDX)."
    )


def _get_first_column(table: Table, *candidates: str) -> np.ndarray:
    """Return the first of `candidates` that the table has, or NaN for every row."""
    name = next(filter(table.has_columns, candidates), None)
    return table.numbers([name])[:, 0] if name else np.full(len(table.frame), np.nan)


def _convert_twiss_table(table: Table, model_names: pd.Index, notes: list[str]) -> pd.DataFrame:
    if table.has_columns("tunex") or table.has_columns("tuney"):
        raise InputError(f"measurement: {table.source} is one kick's harmonic analysis. Give the phases made from it.")
    names = get_element_names(table)
    is_monitor = get_monitor_mask(table) | names.isin(model_names)
    if not is_monitor.all():
        notes.append(f"{table.source.name}: left out {(~is_monitor).sum():,} rows that are not monitors")
    order = np.flatnonzero(is_monitor)[np.argsort(model_names.get_indexer(names[is_monitor]), kind="stable")]
    column_sets = []
    for plane in "xy":
        phase, beta = _get_first_column(table, f"mu{plane}"), _get_first_column(table, f"bet{plane}")
        rows = order[np.isfinite(phase[order])]
        advances = {"name": names[rows[1:]], "before": names[rows[:-1]], "value": np.diff(phase[rows])}
        is_forward = advances["value"] > -0.7  # the phase wraps if the table and model start at different elements
        column_sets.append(
            {"kind": "phase", "plane": plane, **{key: values[is_forward] for key, values in advances.items()}}
        )
        quantities = {
            "beta": beta,
            "dispersion": _get_first_column(table, "dx") / np.sqrt(np.where(beta > 0, beta, np.nan)),
        }
        for kind in quantities if plane == "x" else ["beta"]:
            rows = order[np.isfinite(quantities[kind][order])]
            column_sets.append(
                {"kind": kind, "plane": plane, "name": names[rows], "before": "", "value": quantities[kind][rows]}
            )
    return pd.concat(map(pd.DataFrame, column_sets), ignore_index=True).assign(sigma=np.nan, model=np.nan)
