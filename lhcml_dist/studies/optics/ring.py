"""Reads the design ring from a twiss table: its lattice, magnets and monitors."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import Table, read_table
from lhcml_dist.formats.twiss import get_element_names, get_finite_columns, get_keywords, get_monitor_mask
from lhcml_dist.learn.optics import lhc_names
from lhcml_dist.learn.optics.lattice import Lattice, average_over_magnets, infer_lengths

_MAX_MAGNET_COUNT, _MAX_MONITOR_COUNT = 5000, 4000
REQUIRED_COLUMNS = ("s", "k1l", "betx", "bety", "alfx", "alfy", "mux", "muy")
_SKEW_QUADRUPOLE_PATTERN = re.compile(r"MQSX?\.")


@dataclass(frozen=True)
class Ring:
    source: Source
    lattice: Lattice
    magnets: pd.DataFrame
    """Columns name, s, k1l, thin and circuit."""
    monitors: pd.DataFrame
    """Columns s, beta_x and beta_y, indexed by name."""
    direction: int
    """-1 if MAD-X runs this beam against its sequence, which inverts the sign of each strength. Otherwise 1."""


def read_ring(source: Source, notes: list[str]) -> Ring:
    """Read a twiss table.

    Parameters
    ----------
    source
        The table, with a row for each element.
    notes
        Approximations and skipped input are appended to this list.

    Raises
    ------
    InputError
        If the table lacks columns, quadrupoles, monitors or tunes, is unsorted, or exceeds the size limits.
    """
    table = read_table(source, keep_index=True)
    notes += table.notes
    names, (s, k1l) = get_element_names(table), get_finite_columns(table, "s", "k1l")
    beta, alpha, mu = (get_finite_columns(table, f"{prefix}x", f"{prefix}y") for prefix in ("bet", "alf", "mu"))
    dispersion = get_finite_columns(table, "dx", "dpx") if table.has_columns("dx", "dpx") else np.zeros((2, len(s)))
    is_magnet, is_monitor = _classify_elements(table, names, k1l)
    if (np.diff(s) < -1e-6).any() or (beta <= 0).any():
        raise InputError(f"model: {source} must have its rows in order of S, and beta above 0.")

    phase = 2 * np.pi * mu
    if _is_tabulated_at_centres(beta[1], alpha[1], phase[1], k1l):
        notes.append("the model gives the optics at the magnets' centres, so they are taken as thin: good to about 1%")
        length = np.zeros(len(s))
    elif table.has_columns("l"):
        length = get_finite_columns(table, "l")[0]
    else:
        length = infer_lengths(s, beta[1], alpha[1], phase[1], k1l)
    lattice = Lattice(
        *average_over_magnets(*(array[..., is_magnet] for array in (beta, alpha, phase, dispersion, k1l, length))),
        phase=phase[:, is_monitor],
        dispersion=(dispersion[0] / np.sqrt(beta[0]))[is_monitor],
        upstream_counts=is_magnet.cumsum()[is_monitor],
        tune=_read_tunes(table, beta, mu),
    )

    elements = pd.DataFrame({"name": names, "s": s, "k1l": k1l, "thin": get_keywords(table) == "MULTIPOLE"})
    magnets = elements[is_magnet].reset_index(drop=True)
    is_focusing = lattice.beta[0] > lattice.beta[1]
    magnets["circuit"] = list(map(_infer_circuit, magnets["name"], magnets["k1l"], is_focusing, strict=True))
    occurrence_suffixes = ":" + (magnets.groupby("name").cumcount() + 1).astype(str)
    magnets["name"] += occurrence_suffixes.where(magnets["name"].duplicated(keep=False), "")
    if magnets["name"].str.contains(r"\.\.\d+$").any():
        notes.append("the model's magnets are sliced, and each slice is fitted separately; a thick model does better")
    monitors = pd.DataFrame({"s": s, "beta_x": beta[0], "beta_y": beta[1]}, names)[is_monitor]
    is_beam_2 = monitors.index.str.endswith(".B2").mean() > 0.5
    is_reversed = table.header["BV_FLAG"] == -1 if "BV_FLAG" in table.header else is_beam_2
    return Ring(source, lattice, magnets, monitors, direction=-1 if is_reversed else 1)


def _classify_elements(table: Table, names: pd.Index, k1l: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the normal quadrupoles, powered or not, and of the uniquely named monitors."""
    if not k1l.any():
        raise InputError(
            f"model: {table.source} has no quadrupoles. Give the table with the elements, twiss_elements.dat."
        )
    is_normal_quadrupole = (get_keywords(table) == "QUADRUPOLE") & ~names.str.match(_SKEW_QUADRUPOLE_PATTERN)
    if table.has_columns("k1sl"):
        is_normal_quadrupole &= get_finite_columns(table, "k1sl")[0] == 0
    is_magnet = (k1l != 0) | is_normal_quadrupole
    is_monitor = get_monitor_mask(table) & ~is_magnet & ~names.duplicated(keep=False)
    if not is_monitor.any() or is_magnet.sum() > _MAX_MAGNET_COUNT or is_monitor.sum() > _MAX_MONITOR_COUNT:
        raise InputError(
            f"model: {table.source} has {is_magnet.sum():,} magnets and {is_monitor.sum():,} monitors with a unique "
            f"name. It may have up to {_MAX_MAGNET_COUNT:,} and {_MAX_MONITOR_COUNT:,}, and needs both."
        )
    return is_magnet, is_monitor


def _is_tabulated_at_centres(beta: np.ndarray, alpha: np.ndarray, phase: np.ndarray, k1l: np.ndarray) -> bool:
    """True if the transfer matrix from the previous row has only half of a strong magnet's focusing."""
    advance, previous_alpha = np.diff(phase, prepend=phase[0]), np.roll(alpha, 1)
    m21 = (previous_alpha - alpha) * np.cos(advance) - (1 + previous_alpha * alpha) * np.sin(advance)
    m21 /= np.sqrt(beta * np.roll(beta, 1))
    is_strong = np.abs(k1l) > np.abs(k1l).max() / 10
    return bool(np.median(m21[is_strong] / k1l[is_strong]) < 0.75)


def _read_tunes(table: Table, beta: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """Use Q1 and Q2 from the header, or else the total phase advance of a table that spans a whole turn."""
    if all(isinstance(table.header.get(name), int | float) for name in ("Q1", "Q2")):
        tunes = np.array([table.header["Q1"], table.header["Q2"]], float)
        if (tunes - np.ptp(mu, axis=1) > np.maximum(1, 2 * np.diff(mu).max(1))).any():
            raise InputError(f"model: the phase advance in {table.source} is less than its tunes. Was it cut short?")
    elif np.allclose(beta[:, 0], beta[:, -1], rtol=1e-3):
        tunes = mu[:, -1] - mu[:, 0]
    else:
        raise InputError(
            f"model: {table.source} does not give its tunes. Keep Q1 and Q2 in the header, or the rows of the ring's "
            "start and end."
        )
    if (np.abs(np.sin(2 * np.pi * tunes)) < 1e-3).any():
        raise InputError(f"model: the tunes of {table.source}, {format_list(tunes)}, lie on a resonance. Is it a ring?")
    return tunes


def _infer_circuit(name: str, k1l: float, is_focusing: bool) -> str:
    """Return a label shared by the magnets on one power supply: from LHC names, or else from equal strengths."""
    element_type, location = lhc_names.parse_element_type(name), lhc_names.parse_location(name)
    if location is None:
        return f"{element_type} at K1L {k1l:.6g}" if k1l else name
    interaction_point, cell = location
    if element_type == "MQ" or (element_type == "MQT" and 14 <= abs(cell) <= 21):
        arc_start = interaction_point if cell > 0 else (interaction_point - 2) % 8 + 1
        return f"{element_type} {'focusing' if is_focusing else 'defocusing'} in arc {arc_start}{arc_start % 8 + 1}"
    return f"{element_type[:3]} in cell {abs(cell)}{'R' if cell > 0 else 'L'}{interaction_point}"
