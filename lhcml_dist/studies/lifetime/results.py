"""The lifetime study's tables, summary and verdict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.learn import Z_90
from lhcml_dist.studies.lifetime.space import SearchSpace
from lhcml_dist.studies.lifetime.surrogates import OptimizationResult

_GRID_SIZE = 60


def tabulate_scores(predictions_by_model: Mapping[str, np.ndarray], log_lifetime: np.ndarray) -> pd.DataFrame:
    """Return each model's R2 and median absolute error, pooled over all folds."""
    rows = []
    for model, predictions in predictions_by_model.items():
        residuals = predictions - log_lifetime
        rows.append((model, 1 - np.mean(residuals**2) / (log_lifetime.var() or np.inf), np.median(np.abs(residuals))))
    return pd.DataFrame(rows, columns=["model", "r2", "error"])


def tabulate_points(result: OptimizationResult, space: SearchSpace, stability_checked: bool) -> dict[str, pd.DataFrame]:
    """Return the tables of the selected points, and of slices of the surrogate through the proposal."""

    def tabulate_predictions(x: np.ndarray) -> pd.DataFrame:
        # `x` may be empty, which a model cannot predict, so the nominal point is prepended and dropped.
        scored = result.score_candidates(np.vstack([space.nominal, x])).select_rows(slice(1, None))
        return pd.DataFrame(space.to_physical_units(x), columns=space.names).assign(
            lifetime=np.exp(scored.mean),
            low=np.exp(scored.mean - Z_90 * scored.std),
            high=np.exp(scored.mean + Z_90 * scored.std),
            second=scored.second_objective,
            trusted=scored.is_trusted,
            safe=scored.is_eligible & space.is_allowed(x) & stability_checked,
        )

    proposal = np.vstack([space.nominal, result.points["proposal"]])
    tables = {name: tabulate_predictions(x) for name, x in (result.points | {"proposal": proposal}).items()}
    tables["proposal"]["point"] = ["nominal", "proposed"][: len(proposal)]
    center, grid, knob_count = proposal[-1], np.linspace(0, 1, _GRID_SIZE), len(space.names)
    is_varied = np.repeat(np.eye(knob_count, dtype=bool), _GRID_SIZE, 0)
    slices = np.where(is_varied, np.tile(grid, knob_count)[:, None], center)
    tables["effects"] = tabulate_predictions(slices).assign(point=np.repeat(space.names, _GRID_SIZE))
    if len(space.tune_indices) == 2:
        plane = np.tile(center, (_GRID_SIZE**2, 1))
        plane[:, space.tune_indices] = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
        tables["map"] = tabulate_predictions(plane)
    return tables


def summarize_lifetimes(rows: pd.DataFrame) -> dict[str, Any]:
    """Average the loss rates, not the lifetimes: noise makes some negative, and dropping those would add a bias."""
    durations = (rows["end"] - rows["start"]).dt.total_seconds() if "start" in rows else None
    rates = {
        "overall_lifetime": np.average(rows["loss_rate"], weights=durations),
        "median_lifetime": rows["loss_rate"].median(),
    }
    lifetimes = {name: float(1 / rate) if rate > 0 else None for name, rate in rates.items()}
    return {**lifetimes, "lifetimes": len(rows), "fills": rows["fill"].nunique()}


def describe_lifetime(summary: Mapping[str, Any]) -> str:
    value = f"{summary['overall_lifetime']:.3g} h" if summary["overall_lifetime"] else "too long to tell"
    return f"Over {summary['lifetimes']:,} measurements, the lifetime is {value}."


def describe_proposal(summary: Mapping[str, Any], proposal: pd.DataFrame, lifetimes: pd.DataFrame) -> str:
    if summary["proposal"] is None:
        return "No settings within the constraints are both well known and safe. See next_scan for where to measure."
    nominal, best = proposal.iloc[0], proposal.iloc[1]
    values = [f"{name} {value:.{5 if name in summary['tunes'] else 3}g}" for name, value in summary["proposal"].items()]
    interval = f" ({best['low']:.3g} to {best['high']:.3g})" if np.isfinite(best["low"]) else ""
    sentences = [
        f"Proposed: {', '.join(values)}, for {best['lifetime']:.3g} h{interval} "
        f"against {nominal['lifetime']:.3g} h at the usual settings."
    ]
    if summary["r2"] < 0.2:
        sentences.append(f"But on unseen fills R2 is only {summary['r2']:.2f}, so scan before you rely on it.")
    return " ".join([*sentences, _describe_stability(summary, lifetimes)])


def _describe_stability(summary: Mapping[str, Any], lifetimes: pd.DataFrame) -> str:
    name = summary["second"]
    if name is None or summary["method"] == "paper":
        return "Instabilities were not taken into account, so it is not known to be safe."
    if not summary["stability_checked"]:
        return (
            f"It is not known to be safe: the values of '{name}' show no threshold of instability. "
            "Set limit, or see the front."
        )
    if (lifetimes["second"] > summary["limit"]).any():
        return f"It keeps '{name}' below {summary['limit']:.2g}."
    return f"No measurement has '{name}' past its limit, so that constraint is inactive; see the front."
