"""The published second step: an outlier detector on the tune, noise and amplitude of all kicks together."""

import numpy as np
import pandas as pd

from lhcml_dist.learn.optics import lhc_names
from lhcml_dist.learn.optics.faults import MIN_MONITOR_COUNT
from lhcml_dist.learn.optics.published_cuts import score_outliers

_ARC_CONTAMINATION, _INSERTION_CONTAMINATION = 0.01, 0.025
_DETECTOR_NAMES = {"paper": "Isolation Forest", "dbscan": "DBSCAN", "lof": "Local outlier factor"}


def apply_outlier_detector(bpms: pd.DataFrame, method: str, seed: int) -> pd.DataFrame:
    """Rescore the rows of `bpms` that passed the cuts, and add the column `feature`: an outlier's most deviant one.

    Arcs and insertions are fitted separately. A monitor that is an outlier in one kick is flagged in all kicks.
    """
    bpms = bpms.assign(feature="")
    passed = bpms[bpms["score"] <= 1]
    is_in_arc = passed["name"].map({name: lhc_names.is_in_arc(name) for name in passed["name"].unique()})
    for (plane, is_arc), rows in passed.groupby(["plane", is_in_arc]):
        if len(rows) < MIN_MONITOR_COUNT:
            continue
        feature_names = np.array([f"TUNE{plane.upper()}", "NOISE_SCALED", f"AMP{plane.upper()}"])
        features = np.nan_to_num(np.column_stack([rows["tune"], rows["noise"] / rows["amplitude"], rows["amplitude"]]))
        features = (features - features.min(0)) / np.ptp(features, axis=0).clip(1e-300)
        contamination = _ARC_CONTAMINATION if is_arc else _INSERTION_CONTAMINATION
        scores = pd.Series(score_outliers(features, contamination, method, seed), rows.index)
        deviant_features = pd.Series(feature_names[np.abs(features - features.mean(0)).argmax(1)], rows.index)
        max_score_rows = scores.groupby(rows["name"]).transform("idxmax")
        bpms.loc[rows.index, "score"] = scores[max_score_rows].to_numpy()
        flagged_rows = rows.index[scores[max_score_rows] > 1]
        bpms.loc[flagged_rows, "feature"] = deviant_features[max_score_rows[flagged_rows]].to_numpy()
        bpms.loc[flagged_rows, "reason"] = f"{_DETECTOR_NAMES[method]}, mostly by " + bpms.loc[flagged_rows, "feature"]
    return bpms
