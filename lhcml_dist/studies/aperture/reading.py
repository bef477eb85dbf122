"""Converts any input to rows of two kinds: apertures by seed and angle, and apertures by seed and turns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats import sixdesk
from lhcml_dist.formats.sixdesk import Columns
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.aperture import survival
from lhcml_dist.runtime.tasks import task
from lhcml_dist.studies.aperture.naming import parse_seed
from lhcml_dist.studies.each_file import concatenate_columns

MAX_FILE_BYTES = 2 * 10**9


@task("aperture.read_rows", version=1)
def read_rows(source: Source, notes: list[str], column: str, amplitude: str) -> Columns:
    """Read the apertures of one source.

    Parameters
    ----------
    source : Source
    notes : list of str
        Receives notes on skipped lines and substituted columns.
    column, amplitude : str
        The settings of those names.

    Returns
    -------
    dict of str to numpy.ndarray
        `is_curve`; `x`, the turns of a curve's row or else the angle; `seed`; `da`, which is NaN unless positive;
        `study_suffix`, which distinguishes the studies of one file; and `is_negated`, for a negative alost1.

    Raises
    ------
    InputError
        If the source is too large or unreadable, lacks a column or a key value, or has no valid aperture.
    """
    if source.size > MAX_FILE_BYTES and source.path and source.path.suffix != ".db":
        raise InputError(f"{source} is larger than {MAX_FILE_BYTES // 10**9} GB. Split it by study.")
    tables = sixdesk.read_columns(source, notes)
    rows = concatenate_columns(
        [block for table in tables for block in _convert_table(source, table, column, amplitude, notes)]
    )
    has_keys = np.isfinite(rows["seed"]) & np.isfinite(rows["x"])
    if not has_keys.all():
        raise InputError(f"{source}: row {has_keys.argmin() + 1} lacks its seed, angle or turns. Fill or remove it.")
    if not len(has_keys):
        raise InputError(f"{source} has no rows.")
    if not np.isfinite(rows["da"]).any():
        raise InputError(f"{source} has no aperture above 0. Zero means that the scan found no loss: extend it.")
    return rows


def _create_rows(
    study_suffix: Any, seed: Any, x: np.ndarray, da: np.ndarray, *, is_curve: bool, is_negated: Any = False
) -> Columns:
    """Return the columns of `read_rows`. Scalars are broadcast."""
    columns = {
        "is_curve": is_curve,
        "study_suffix": study_suffix,
        "seed": seed,
        "x": x,
        "da": np.where((da > 0) & (da < np.inf), da, np.nan),
        "is_negated": is_negated,
    }
    return {name: value if np.ndim(value) else np.full(x.shape, value) for name, value in columns.items()}


def _convert_table(source: Source, table: Columns, column: str, amplitude: str, notes: list[str]) -> Iterator[Columns]:
    suffix = _get_study_suffixes(table)
    seed = table["seed"] if "seed" in table else parse_seed(source)
    amplitude_column = _find_first_column(table, amplitude, "da", "amplitude", "alost1", "alost2")
    trapezoid_column = column.replace("simp", "trap")
    average_column = _find_first_column(table, column, trapezoid_column, "da")
    if "angle" in table and (np.abs(table["angle"]) > 360).any():
        raise InputError(f"{source} has angles up to {np.nanmax(table['angle']):g} degrees. Name its columns.")
    if {"angle", "amplitude", "nturn"} <= set(table) and len(pd.unique(table["nturn"])) > 1:
        yield from _convert_survival_scans(pd.DataFrame({**table, "study_suffix": suffix, "seed": seed}), column)
    elif amplitude_column and {"seed", "angle"} <= set(table):
        da = table[amplitude_column]
        # A negative alost1 flags a large correction. Its magnitude is the aperture if alost2 agrees within 50%.
        agrees_with_alost2 = np.abs(table.get("alost2", 0) / np.where(da < 0, -da, 1) - 1) < 0.5
        is_negated = (amplitude_column == "alost1") & (da < 0) & agrees_with_alost2
        da = np.where(is_negated, -da, da)
        yield _create_rows(suffix, seed, table["angle"], da, is_curve=False, is_negated=is_negated)
    elif average_column and "nturn" in table:
        # With fewer than 7 angles, SixDeskDB writes 0 in place of Simpson's rule.
        da = np.where(table[average_column] == 0, table.get(trapezoid_column, 0), table[average_column])
        if average_column == trapezoid_column != column or np.any(da > table[average_column]):
            notes.append(f"{trapezoid_column} replaces {column} where that is absent, or 0 for fewer than 7 angles")
        yield _create_rows(suffix, seed, table["nturn"], da, is_curve=True)
    else:
        raise InputError(
            f"{source} should have the columns seed, angle and amplitude; or turns and da; or angle, amplitude and "
            f"turns. Of those it has {format_list(table) or 'none'}."
        )


def _find_first_column(table: Columns, *names: str) -> str | None:
    return next((name for name in names if name in table), None)


def _get_study_suffixes(table: Columns) -> np.ndarray | str:
    """Return a suffix such as ":62.31" for each row, or an empty string if the table holds one study."""
    key_names = [
        name for name in ("study", "tunex", "tuney", "turnmax") if name in table and len(pd.unique(table[name])) > 1
    ]
    if not key_names:
        return ""
    codes, keys = pd.MultiIndex.from_arrays([table[name] for name in key_names]).factorize()
    suffixes = [":" + "_".join(value if isinstance(value, str) else f"{value:.10g}" for value in key) for key in keys]
    return np.array(suffixes)[codes]


def _convert_survival_scans(particles: pd.DataFrame, column: str) -> Iterator[Columns]:
    """Yield each scan's final apertures by angle, and its curve."""
    particles = particles.dropna(subset=["angle", "nturn"])
    particles = particles[particles["amplitude"] > 0]
    if particles.empty:
        yield _create_rows("", 1.0, np.empty(0), np.empty(0), is_curve=False)
    for (suffix, seed), scan in particles.groupby(["study_suffix", "seed"], dropna=False):
        angle, amplitude, survived = scan[["angle", "amplitude", "nturn"]].to_numpy().T
        # The aperture changes one turn after each loss. Before the first loss, the scan gives only a lower bound.
        turns = np.append(np.unique(survived[survived < survived.max()]) + 1, survived.max())
        angles, stable, max_amplitudes = survival.find_last_stable_amplitudes(angle, amplitude, survived, turns)
        final_da = np.where(stable[:, -1] < max_amplitudes, stable[:, -1], 0)
        yield _create_rows(suffix, seed, angles, final_da, is_curve=False)
        da = survival.average_over_angles(angles, stable, column.startswith("daw"), column.endswith("simp"))
        is_change = np.append(np.diff(da, prepend=np.inf)[:-1] != 0, True)
        yield _create_rows(suffix, seed, turns[is_change], da[is_change], is_curve=True)
