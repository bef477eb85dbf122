"""Extrapolation of the curves of aperture against turns, as one unit for each case."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.learn.aperture.extrapolation import Curve, estimate_trend, extrapolate_trend, truncate_curve
from lhcml_dist.learn.aperture.scaling_laws import LAWS, fit_law
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays

type _Case = dict[tuple[str, int], Curve]
"""The complete curves of one case, by file and seed."""

_MIN_POINT_COUNT, _MIN_TURNS_RATIO, _BAND_POINT_COUNT = 3, 3.0, 7
_TOO_SHORT = f"fewer than {_MIN_POINT_COUNT} points, or under a factor {_MIN_TURNS_RATIO:g} in turns, to fit"
_BAND_COLUMNS = ("da", "low", "high")


def extrapolate_curves(
    work: Work, rows: pd.DataFrame, fit_turns: float | None, predict_turns: float | None, method: str, notes: list[str]
) -> dict[str, pd.DataFrame]:
    """Return the table `curves` and, if any curve is long enough, `extrapolation` and `bands`.

    `rows` has the columns file, case, seed, turns and da. No point beyond `fit_turns` is passed to a fit.
    """
    rows = _sort_unique_rows(rows)
    cutoff = fit_turns or np.inf
    rows["case"] = _split_cases_by_length(rows, cutoff, notes)
    cases, short_files = _collect_cases(rows, cutoff)
    if short_files and not cases and (fit_turns or predict_turns):
        raise InputError(
            f"fit_turns: every curve has {_TOO_SHORT}, such as {short_files[0]}. Raise it, or track further."
        )
    if short_files:
        notes.append(f"not extrapolated, with {_TOO_SHORT}: {format_list(dict.fromkeys(short_files), 5)}")
    if not cases:
        return {"curves": rows}

    units, target_turns = {}, {}
    for name, case in cases.items():
        curves = [truncate_curve(curve, cutoff) for curve in case.values()]
        target_turns[name] = _choose_target_turns(name, curves, cutoff, predict_turns)
        units[name] = extrapolate_case.create_unit(curves, target_turns[name], method, cost=len(curves))
    results = work.compute("Extrapolation", list(units.values()))
    tables = [_tabulate_case(name, cases[name], target_turns[name], results[unit.key]) for name, unit in units.items()]
    extrapolation, bands = (pd.concat(frames, ignore_index=True) for frames in zip(*tables, strict=True))
    return {"extrapolation": extrapolation, "bands": bands, "curves": rows}


@task("aperture.extrapolate_case", version=1)
def extrapolate_case(curves: list[Curve], target_turns: float, method: str) -> Arrays:
    """Return `band` at `band_turns`, and for each law and seed the value at `target_turns`, rho and kappa."""
    trend = estimate_trend(curves)
    band_turns = np.geomspace(10**trend.end_log10_turns, target_turns, _BAND_POINT_COUNT)
    fits_by_law = {name: [fit_law(name, *curve, band_turns) for curve in curves] for name in LAWS}
    if method == "paper":
        band = np.stack([fit.prediction for fit in fits_by_law["model2"]], 1)
    else:
        band = extrapolate_trend(trend, band_turns)
    result = {"band_turns": band_turns, "band": band}
    for name, fits in fits_by_law.items():
        result[name] = np.array([fit.prediction[0, -1] for fit in fits])
        result[f"{name}_rho"] = np.array([fit.rho for fit in fits])
        result[f"{name}_kappa"] = np.array([fit.kappa for fit in fits])
    return result


def _sort_unique_rows(rows: pd.DataFrame) -> pd.DataFrame:
    key_columns = ["case", "file", "seed", "turns"]
    rows = rows[rows["turns"] > 1].sort_values(key_columns, ignore_index=True)
    rows = rows.drop_duplicates(ignore_index=True)[["file", "case", "seed", "turns", "da"]]
    if (is_duplicate := rows.duplicated(key_columns)).any():
        file, seed, turns = rows.loc[is_duplicate.idxmax(), ["file", "seed", "turns"]]
        raise InputError(
            f"{file} has two apertures for seed {seed:g} at {turns:g} turns. "
            "Distinguish the curves by the columns seed and study."
        )
    return rows


def _split_cases_by_length(rows: pd.DataFrame, cutoff: float, notes: list[str]) -> pd.Series:
    """Return new case names, in which seeds that end decades before the longest of their case are a separate case."""
    end_turns = rows.groupby(["case", "file", "seed"])["turns"].transform("max").clip(upper=cutoff)
    missing_decades = np.log10(end_turns.groupby(rows["case"]).transform("max") / end_turns * 0.8).round().astype(int)
    ends_early = missing_decades > 0
    if ends_early.any():
        case_names = format_list(rows.loc[ends_early, "case"].unique(), 3)
        notes.append(f"{case_names}: seeds that end early are extrapolated separately")
    return rows["case"].mask(ends_early, rows["case"] + ", shorter by 1e" + missing_decades.astype(str))


def _collect_cases(rows: pd.DataFrame, cutoff: float) -> tuple[dict[str, _Case], list[str]]:
    """Return the curves that can be fitted up to `cutoff`, by case, and the files of the others."""
    turns, da = rows["turns"].to_numpy(), rows["da"].to_numpy()
    cases: dict[str, _Case] = {}
    short_files = []
    for (case_name, file, seed), indices in rows.groupby(["case", "file", "seed"], sort=False).indices.items():
        curve = turns[indices], da[indices]
        fitted_turns, _ = truncate_curve(curve, cutoff)
        if len(fitted_turns) >= _MIN_POINT_COUNT and fitted_turns[-1] >= _MIN_TURNS_RATIO * fitted_turns[0]:
            cases.setdefault(case_name, {})[file, seed] = curve
        else:
            short_files.append(file)
    return cases, short_files


def _choose_target_turns(case_name: str, curves: list[Curve], cutoff: float, predict_turns: float | None) -> float:
    end_turns = max(turns[-1] for turns, _ in curves)
    nominal_end_turns = cutoff if end_turns > 0.7 * cutoff else float(f"{end_turns:.2g}")
    target_turns = predict_turns or 10 * nominal_end_turns
    if target_turns <= end_turns:
        raise InputError(
            f"predict_turns: {case_name} was tracked to {end_turns:.0f} turns already. Raise it, or set fit_turns."
        )
    return target_turns


def _tabulate_case(
    name: str, case: _Case, target_turns: float, result: Mapping[str, np.ndarray]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a case's rows of the tables `extrapolation` and `bands`."""
    law_columns = dict(result)
    band_turns, band = law_columns.pop("band_turns"), law_columns.pop("band")
    files, seeds = zip(*case, strict=True)
    extrapolation = {
        "file": files,
        **dict(zip(_BAND_COLUMNS, band[..., -1], strict=True)),
        "case": name,
        "seed": seeds,
        "turns": target_turns,
        "tracked": [_interpolate_curve(curve, target_turns) for curve in case.values()],
        **law_columns,
    }
    median_band = dict(zip(_BAND_COLUMNS, np.median(band, 1), strict=True))
    return pd.DataFrame(extrapolation), pd.DataFrame({"case": name, "turns": band_turns, **median_band})


def _interpolate_curve(curve: Curve, target_turns: float) -> float:
    """DA.out has a row only where the aperture changes, so its last value is extended by up to 25% in turns."""
    turns, da = curve
    return float(np.interp(np.log(target_turns), np.log(turns), da)) if turns[-1] >= 0.8 * target_turns else np.nan
