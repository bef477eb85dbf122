"""Derives the optics tables, the MAD-X correction and the verdict from estimated errors."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import format_list
from lhcml_dist.learn.optics.lattice import compute_optics_change
from lhcml_dist.studies.optics.measurement import build_readings
from lhcml_dist.studies.optics.ring import Ring

ERROR_SAMPLE_COUNT = 100
_MADX_NAME_PATTERN = re.compile(r"[A-Z][A-Z0-9_.$]*(?::\d+)?")
_MAX_PLAUSIBLE_SPREAD, _MAX_PLAUSIBLE_MISFIT = 10.0, 2.0


class ErrorEstimate(NamedTuple):
    """The result of either method."""

    magnet_columns: dict[str, np.ndarray]
    """Columns of the table `errors`: dk1l, sigma, and any that are specific to the method."""
    error_samples: np.ndarray
    """Up to `ERROR_SAMPLE_COUNT` draws of the estimation error, as (sample, magnet)."""
    reading_columns: dict[str, Any]
    """Columns to set in `Deviations.rows`: doubted, and sigma if it was fitted."""
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any]


def _compute_rms(values: Any) -> float | None:
    """Return None if the result is not finite, as for an unstable ring."""
    rms = np.sqrt(np.mean(np.square(values)))
    return float(rms) if np.isfinite(rms) else None


def tabulate_optics(
    ring: Ring, rows: pd.DataFrame, errors: np.ndarray, error_samples: np.ndarray
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Return the tables residuals, others and beating, and their summary fields."""
    optics = compute_optics_change(ring.lattice, errors[None])
    beating_samples = compute_optics_change(ring.lattice, error_samples.astype(float)).beating
    beating_after = np.sqrt(np.ma.masked_invalid(beating_samples**2).mean(0).filled(np.nan))
    monitors = ring.monitors[["s"]].reset_index(names="name")
    beating_frames = [
        monitors.assign(plane=plane, before=optics.beating[0, index], after=beating_after[index])
        for index, plane in enumerate("xy")
    ]
    rows = rows.assign(
        explained=build_readings(rows).extract_values(optics)[0], s=monitors["s"].to_numpy()[rows["monitor"]]
    )
    columns, is_phase = ["name", "plane", "measured", "explained", "sigma", "s", "doubted"], rows["kind"] == "phase"
    tables = {
        "residuals": rows.loc[is_phase, [*columns, "before"]].reset_index(drop=True),
        "others": rows.loc[~is_phase, ["kind", *columns]].reset_index(drop=True),
        "beating": pd.concat(beating_frames, ignore_index=True),
    }
    inliers = rows[is_phase & ~rows["doubted"]]
    residuals = inliers["measured"] - inliers["explained"]
    return tables, {
        "beating_before": _compute_rms(np.hypot(optics.beating, beating_after)),
        "beating_after": _compute_rms(beating_after),
        "phase_before": _compute_rms(inliers["measured"]),
        "phase_after": _compute_rms(residuals),
        "misfit": _compute_rms(residuals / inliers["sigma"]),
        "doubted": len(tables["residuals"]) - len(inliers),
    }


def format_madx_correction(ring: Ring, errors: np.ndarray, notes: list[str]) -> str:
    """Multipoles, whose strength cannot be read back, and magnets that share a name and K1 get field errors."""
    magnets = ring.magnets.assign(change=-ring.direction * errors)
    has_valid_name = magnets["name"].str.fullmatch(_MADX_NAME_PATTERN)
    if not has_valid_name.all():
        notes.append(f"the correction leaves out {(~has_valid_name).sum()} magnets whose names are not valid in MAD-X")
    magnets["is_field_error"] = magnets["thin"] | magnets["name"].str.contains(":")
    lines = ["! Subtracts the estimated error from each quadrupole. Call it once, after the strengths are set."]
    if magnets["is_field_error"].any():
        lines.append("EOPTION, ADD=TRUE;")
    for name, is_field_error, change in magnets.loc[has_valid_name, ["name", "is_field_error", "change"]].to_numpy():
        if is_field_error:
            element = re.sub(r":(\d+)$", r"[\1]", name)
            lines.append(
                f"SELECT, FLAG=ERROR, CLEAR; SELECT, FLAG=ERROR, RANGE={element}; EFCOMP, DKN={{0, {change:.6e}}};"
            )
        else:
            lines.append(f"{name}->K1 = {name}->K1 {change:+.6e} / {name}->L;")
    return "\n".join(lines) + "\n"


def format_verdict(summary: Mapping[str, Any]) -> str:
    if None in (summary["beating_before"], summary["beating_after"]):
        return (
            "The estimated errors would make the ring unstable, so they cannot be right. Is the model of these optics?"
        )
    sentences = []
    if summary["other_model"]:
        sentences.append("The measurement is of other optics than the model, so this is only a rough guide.")
    if summary.get("spread", 1) > _MAX_PLAUSIBLE_SPREAD:
        sentences.append(f"The errors are {summary['spread']:.0f} times the usual: is the model of these optics?")
    outlier_count = summary["doubted"]
    outlier_clause = f", leaving out {outlier_count} advances that disagree with the rest" if outlier_count else ""
    sentences.append(
        f"Beta-beating is about {summary['beating_before']:.1%} rms, of which correcting the estimated errors should "
        f"leave {summary['beating_after']:.1%}. They take the phase error from {summary['phase_before']:.2g} to "
        f"{summary['phase_after']:.2g} of 2 pi{outlier_clause}."
    )
    if summary["misfit"] > _MAX_PLAUSIBLE_MISFIT:
        sentences.append(f"That is {summary['misfit']:.1f} times the noise, so the estimate misses something.")
    if summary.get("located"):
        sentences.append(f"Far outside the usual spread: {format_list(summary['located'], 6)}.")
    if not summary.get("converged", True):
        sentences.append("The fit did not converge, so treat it with care.")
    return " ".join(sentences)
