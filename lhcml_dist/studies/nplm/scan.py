"""The papers' hyperparameter scan over the number of centres and the penalty, on null toys only."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.studies.nplm import tasks
from lhcml_dist.studies.nplm.evaluator import BatchEvaluator, ComputeUnits

_TOY_COUNT = 100
_PLATEAU_FRACTION = 0.97


def scan_hyperparameters(
    evaluator: BatchEvaluator, size: int, centre_counts: list[int], penalties: list[float], compute: ComputeUnits
) -> pd.DataFrame:
    """Return the table `scan`. All points use the same toys, so their differences are more precise than `error`."""
    max_centre_count = evaluator.get_reference_subset(size).split.max_centre_count
    units = {}
    for centre_count in sorted({min(count, max_centre_count) for count in centre_counts}):
        for penalty in sorted(set(penalties), reverse=True):
            config = replace(evaluator.config, use_paper_method=True, centre_count=centre_count, penalty=penalty)
            setup = replace(evaluator, config=config, centres=None).create_setup(size)
            units[centre_count, penalty] = evaluator.create_unit(
                tasks.fit_scan_point, setup, evaluator.get_toy_size(size), _TOY_COUNT, cost=centre_count
            )
    results = compute("Scan", list(units.values()))
    rows = []
    for (centre_count, penalty), unit in units.items():
        result = results[unit.key]
        for sigma, rank, t in zip(result["sigma"], result["rank"], result["t"].T, strict=True):
            is_stable = bool(np.isfinite(t).all())
            mean, error = (t.mean(), t.std(ddof=1) / np.sqrt(len(t))) if is_stable else (np.nan, np.nan)
            rows.append((sigma, centre_count, penalty, rank, mean, error, is_stable))
    return pd.DataFrame(rows, columns=["sigma", "centres", "penalty", "rank", "mean_t", "error", "stable"])


def recommend_hyperparameters(scan: pd.DataFrame, fit_rows: int) -> list[dict[str, Any]]:
    """For each width, select the smallest penalty that is always stable, and the smallest M on the plateau of t."""
    recommendations = []
    for sigma, points in scan.groupby("sigma"):
        is_stable = points.groupby("penalty")["stable"].all()
        if not is_stable.any():
            continue
        penalty = float(is_stable[is_stable].index.min())
        curve = points[points["penalty"] == penalty].sort_values("centres")
        is_on_plateau = curve["mean_t"] >= _PLATEAU_FRACTION * curve["mean_t"].iloc[-1]
        plateau = curve.loc[is_on_plateau & (curve["centres"] ** 2 >= fit_rows), "centres"]
        centres = int(plateau.min() if len(plateau) else curve["centres"].max())
        recommendations.append({"sigma": sigma, "centres": centres, "penalty": penalty, "levelled": len(plateau) > 1})
    return recommendations
