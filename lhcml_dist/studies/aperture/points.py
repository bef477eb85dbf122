"""Outlier detection among apertures by seed and angle, and each study's average and minimum."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table
from lhcml_dist.learn.aperture import outliers
from lhcml_dist.learn.aperture.outliers import MIN_SEED_COUNT
from lhcml_dist.studies.labels import read_binary_labels

TRUTH_COLUMNS = ["seed", "angle"]
_LEARNING_CURVE_NORMAL_RATIOS = (1, 2, 4, 8, 16, 32)
_MAX_LEARNING_CURVE_ROWS = 200_000
_MIN_SVM_CLASS_SIZE = 8


def detect_outliers(
    points: pd.DataFrame, detector: str, truth: Table | None, seed: int, notes: list[str]
) -> dict[str, pd.DataFrame]:
    """Return the tables `outliers`, `studies` and `points`; with `truth`, also `confusion` and `learning`.

    `points` has the columns study (categorical), seed, angle and da.
    """
    points, groups = _sort_into_groups(points)
    is_searched = np.bincount(groups)[groups] >= MIN_SEED_COUNT
    if not is_searched.all():
        study_names = format_list(points.loc[~is_searched, "study"].unique(), 3)
        notes.append(
            f"{study_names}: angles with fewer than {MIN_SEED_COUNT} seeds are too few to be searched for outliers"
        )
    points["outlier"], points["searched"] = False, is_searched
    if truth is not None:
        points["truth"] = _match_truth(points, truth)
    score_tables: dict[str, pd.DataFrame] = {}
    if is_searched.any():
        da, searched_groups = points["da"].to_numpy()[is_searched], outliers.renumber_groups(groups[is_searched])
        if truth is None:
            flags = _run_detector(detector, da, searched_groups)
        else:
            labels = points["truth"].to_numpy()[is_searched]
            flags, score_tables = _compare_detectors(detector, da, searched_groups, labels, seed, notes)
        points.loc[is_searched, "outlier"] = flags
    outlier_rows = points.loc[points["outlier"], ["seed", "angle", "da", "study"]].astype({"study": "str"})
    return {
        "outliers": outlier_rows.reset_index(drop=True),
        "studies": _summarize_studies(points, groups),
        "points": points,
        **score_tables,
    }


def _sort_into_groups(points: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Sort by study, angle and aperture. Also return each point's group: the index of its study and angle."""
    angle_codes = pd.factorize(points["angle"].round(3), sort=True)[0]
    study_codes, seed_codes = points["study"].cat.codes.to_numpy(int), pd.factorize(points["seed"])[0]
    groups = pd.factorize(study_codes * (angle_codes.max() + 1) + angle_codes, sort=True)[0]
    point_keys = pd.Index(groups * (seed_codes.max() + 1) + seed_codes)
    if point_keys.has_duplicates:
        study, seed, angle = points.iloc[point_keys.duplicated().argmax()][["study", "seed", "angle"]]
        raise InputError(
            f"{study} has seed {seed:g} twice at {angle:g} degrees. Distinguish the studies by a column called study."
        )
    da = points["da"].to_numpy()
    order = np.argsort(groups + da / (1.01 * da.max()))  # one sort key is faster than lexsort
    return points.take(order).reset_index(drop=True), groups[order]


def _run_detector(detector: str, da: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the flags of one unsupervised detector."""
    if detector == "checked":
        return outliers.detect_by_checked_dbscan(da, groups)
    if detector == "either":
        return _run_detector("lof", da, groups) | _run_detector("dbscan", da, groups)
    detect = outliers.detect_by_lof if detector == "lof" else outliers.detect_by_dbscan
    return detect(outliers.standardize_groups(da, groups), groups)


def _compare_detectors(
    detector: str, da: np.ndarray, groups: np.ndarray, labels: np.ndarray, seed: int, notes: list[str]
) -> tuple[np.ndarray, dict[str, pd.DataFrame]]:
    """Score every detector against `labels`. Return the flags of `detector`, and the tables of scores."""
    flags = {name: _run_detector(name, da, groups) for name in ("dbscan", "checked", "lof")}
    flags["either"] = flags["lof"] | flags["dbscan"]
    tables = {}
    if min(labels.sum(), (~labels).sum()) >= _MIN_SVM_CLASS_SIZE:
        z_scores = outliers.standardize_groups(da, groups)
        flags["svm"] = outliers.detect_by_svm(z_scores, labels, 1, seed)
        tables["learning"] = _compute_learning_curve(z_scores, labels, seed)
    elif detector == "svm":
        raise InputError(
            f"truth: detector=svm needs {_MIN_SVM_CLASS_SIZE} known outliers, and there are {labels.sum()}."
        )
    else:
        notes.append(f"the SVM is left out, since it needs {_MIN_SVM_CLASS_SIZE} known outliers")
    return flags[detector], {"confusion": _tabulate_confusion("detector", flags, labels), **tables}


def _compute_learning_curve(z_scores: np.ndarray, labels: np.ndarray, seed: int) -> pd.DataFrame:
    rows = np.random.default_rng(seed).permutation(len(labels))[:_MAX_LEARNING_CURVE_ROWS]
    rows = np.union1d(rows, np.flatnonzero(labels)[:_MIN_SVM_CLASS_SIZE])
    flags = {
        ratio: outliers.detect_by_svm(z_scores[rows], labels[rows], ratio, seed)
        for ratio in _LEARNING_CURVE_NORMAL_RATIOS
    }
    return _tabulate_confusion("normal", flags, labels[rows])


def _tabulate_confusion(key_column: str, flags_by_key: Mapping[Any, np.ndarray], labels: np.ndarray) -> pd.DataFrame:
    rows = []
    for key, flags in flags_by_key.items():
        true_negatives, false_positives, false_negatives, true_positives = np.bincount(2 * labels + flags, minlength=4)
        rows.append((key, true_positives, false_positives, false_negatives, true_negatives))
    return pd.DataFrame(rows, columns=[key_column, "found", "false", "missed", "passed"])


def _match_truth(points: pd.DataFrame, truth: Table) -> np.ndarray:
    """Return whether `truth` lists each point as an outlier."""

    def build_keys(studies: Any, seeds_and_angles: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([np.asarray(studies, object), *seeds_and_angles.astype(float).round(2).T])

    names = points["study"].cat.categories
    if len(names) > 1 and not truth.has_columns("study"):
        raise InputError(
            f"truth: {truth.source} needs a column called study, with names such as {format_list(names, 2)}."
        )
    studies = truth.frame[truth.find_column("study")].astype("str") if len(names) > 1 else [names[0]] * len(truth.frame)
    truth_keys = build_keys(studies, truth.numbers(TRUTH_COLUMNS))
    point_keys = build_keys(points["study"], points[TRUTH_COLUMNS].to_numpy())
    if truth.has_columns("label"):
        truth_keys = truth_keys[read_binary_labels(truth, ("outlier", "anomaly"), ("normal", "regular")) == 1]
    unmatched_keys = truth_keys[~truth_keys.isin(point_keys)]
    if len(unmatched_keys):
        study, seed, angle = unmatched_keys[0]
        raise InputError(
            f"truth: {study} has seed {seed:g} at {angle:g} degrees, which has no aperture among the files. "
            f"The studies are called {format_list(names, 3)}."
        )
    return point_keys.isin(truth_keys)


def _summarize_studies(points: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """An average is the mean over angles of each angle's mean, so that missing seeds and outliers do not bias it."""
    by_angle = pd.DataFrame({"all": points["da"], "regular": points["da"].mask(points["outlier"])}).groupby(groups)
    group_studies = points["study"].array[np.flatnonzero(np.diff(groups, prepend=-1))]
    means, minima = by_angle.mean().groupby(group_studies).mean(), by_angle.min().groupby(group_studies).min()
    seed_counts, by_study = by_angle.size().groupby(group_studies), points.groupby("study")
    columns = {
        "seeds": seed_counts.max(),
        "angles": seed_counts.size(),
        "outliers": by_study["outlier"].sum(),
        "searched": by_study["searched"].any(),
        "average": means["all"],
        "minimum": minima["all"],
        "average_regular": means["regular"],
        "minimum_regular": minima["regular"],
    }
    return pd.DataFrame(columns).rename_axis("study").reset_index().astype({"study": "str"})
