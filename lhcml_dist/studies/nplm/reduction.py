"""The study's tables, summary and verdict text."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import format_list
from lhcml_dist.learn.kernel import p_values
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.studies.nplm.evaluator import BatchEvaluator
from lhcml_dist.studies.nplm.verdict import BatchResult, Verdict

type NullToys = dict[tuple[float, str], tuple[np.ndarray, np.ndarray]]
"""Sigmas and t, keyed by the toy size and the batch's name. The name is empty if batches share the toys."""

_VERDICT_COLUMNS = [field.name for field in fields(Verdict) if field.name != "shares"]


def rank_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Sort by descending significance. Bounds and extrapolated p-values are not comparable, so t orders those."""
    is_exact = (tests["p_method"] == "toys") | ((tests["p_method"] == "poisson") & ~tests["flagged"])
    return tests.iloc[np.lexsort((-tests["t"], tests["p_value"].where(is_exact, 0), ~tests["flagged"]))]


def find_undecided(tests: pd.DataFrame) -> pd.DataFrame:
    """Select the batches that exceed all toys, and are unflagged only because `max_toys` bounds their p-value."""
    return tests[~tests["flagged"].astype(bool) & (tests["p_method"] == "bound")]


def create_tables(
    results: Mapping[str, BatchResult], columns: list[str], alpha: float, has_expected: bool
) -> dict[str, pd.DataFrame]:
    """Return the tables `tests`, `null`, `widths` and `features`."""
    tests = pd.DataFrame(
        [[name, *(getattr(result.verdict, column) for column in _VERDICT_COLUMNS)] for name, result in results.items()],
        columns=["batch", *_VERDICT_COLUMNS],
    )
    tests["p_adjusted"] = p_values.adjust_holm(tests["p_value"].to_numpy(float))
    tests["flagged"] = tests["p_adjusted"] <= alpha
    if has_expected:
        tests["expected"] = [result.expected for result in results.values()]
    return {
        "tests": tests,
        "null": create_null_table(_collect_null_toys(results)),
        "widths": _create_widths_table(results),
        "features": _create_features_table(results, columns),
    }


def _collect_null_toys(results: Mapping[str, BatchResult]) -> NullToys:
    """Select the largest set of toys of each null distribution."""
    nulls: NullToys = {}
    for name, result in results.items():
        key = result.expected or result.verdict.size, name if result.verdict.null == "permutation" else ""
        if len(result.toys) > (len(nulls[key][1]) if key in nulls else 0):
            nulls[key] = result.fit["sigma"], result.toys
    return nulls


def _create_widths_table(results: Mapping[str, BatchResult]) -> pd.DataFrame:
    rows = [
        (name, sigma, t, toys.mean(), (p_values.count_exceedances(t, toys) + 1) / (len(toys) + 1))
        for name, result in results.items()
        for sigma, t, toys in zip(result.fit["sigma"], result.fit["t"], result.toys.T, strict=True)
    ]
    return pd.DataFrame(rows, columns=["batch", "sigma", "t", "null_mean", "p_value"])


def _create_features_table(results: Mapping[str, BatchResult], columns: list[str]) -> pd.DataFrame:
    rows = []
    for name, result in results.items():
        distances = dict(zip(columns, result.fit["ks"], strict=False))
        for rank, (feature, share) in enumerate(sorted(result.verdict.shares.items(), key=lambda item: -item[1]), 1):
            rows.append((name, feature, rank, share, distances.get(feature, np.nan)))
    return pd.DataFrame(rows, columns=["batch", "feature", "rank", "share", "ks"])


def create_null_table(nulls: NullToys) -> pd.DataFrame:
    frames = [
        pd.DataFrame({"toy": np.arange(len(toys)).repeat(len(sigmas)), "sigma": np.tile(sigmas, len(toys))}).assign(
            t=toys.ravel(), size=float(size), batch=batch
        )
        for (size, batch), (sigmas, toys) in nulls.items()
    ]
    return _concatenate_frames(frames, ["toy", "sigma", "t", "size", "batch"])


def create_histograms_table(histograms: Mapping[str, Arrays], columns: list[str]) -> pd.DataFrame:
    frames = [
        pd.DataFrame({**histogram, "batch": name, "feature": np.array(columns)[histogram["feature"]]})
        for name, histogram in histograms.items()
    ]
    return _concatenate_frames(frames, ["batch", "feature", "low", "high", "reference", "data", "reweighted"])


def _concatenate_frames(frames: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True)[columns] if frames else pd.DataFrame(columns=columns)


def create_summary(tests: pd.DataFrame, evaluator: BatchEvaluator, alpha: float) -> dict[str, Any]:
    return {
        "batches": len(tests),
        "flagged": tests.loc[tests["flagged"], "batch"].tolist(),
        "undecided": find_undecided(tests)["batch"].tolist(),
        "alpha": alpha,
        "columns": evaluator.columns,
        "reference_events": len(evaluator.reference.events),
        "expected": evaluator.config.expected,
        "toys": evaluator.toy_count,
        "max_toys": evaluator.max_toy_count,
        "solver": "falkon" if evaluator.config.use_falkon else "native",
        "device": evaluator.device,
    }


def format_p_value(p: float, p_method: str) -> str:
    """Format a p-value as an equality, an upper bound or an extrapolation."""
    if p_method == "bound":
        return f"p \u2264 {p:.2g}"
    if p_method in ("toys", "poisson"):
        return f"p = {p:.2g}"
    return f"p \u2248 {p:.1g}, extrapolated from the toys' {p_method}"


def describe_cause(test: Mapping[str, Any]) -> str:
    """Name the top feature of a row of `tests`, with the event counts if `expected` is set."""
    counts = f" ({test['size']} events, {test['expected']:.6g} expected)" if "expected" in test else ""
    return f"most of all in {test['top_feature']}{counts}"


def describe_tests(tests: pd.DataFrame, alpha: float) -> str:
    """Return the run's verdict text. `tests` must not be empty."""
    undecided = find_undecided(tests)
    if undecided.empty:
        return _describe_flags(tests, alpha)
    warning = (
        f"Undecided, and beyond all {undecided['toys'].max()} toys: {format_list(rank_tests(undecided)['batch'], 3)}. "
        f"A decision at alpha={alpha:g} takes {math.ceil(len(tests) / alpha)} toys; raise max_toys."
    )
    return f"{_describe_flags(tests, alpha)} {warning}" if tests["flagged"].any() else warning


def _describe_flags(tests: pd.DataFrame, alpha: float) -> str:
    worst, batch_count, flagged_count = rank_tests(tests).iloc[0].to_dict(), len(tests), int(tests["flagged"].sum())
    name, p = worst["batch"], format_p_value(worst["p_value"], worst["p_method"])
    cause = f"{describe_cause(worst)}; effect size {worst['effect_size']:.2g}"
    if batch_count == 1 and flagged_count:
        return f"{name} differs from the reference ({p}), {cause}."
    if batch_count == 1:
        return f"{name} shows no difference from the reference at the {alpha:g} level ({p})."
    if flagged_count:
        verb = "differs" if flagged_count == 1 else "differ"
        return f"{flagged_count} of {batch_count} batches {verb} from the reference. Worst: {name} ({p}), {cause}."
    return f"None of {batch_count} batches is flagged at the {alpha:g} level. Lowest: {name} ({p})."


def describe_scan(recommendations: list[dict[str, Any]]) -> str:
    if not recommendations:
        return "No scanned penalty is stable: scan larger ones."
    descriptions = [
        "sigma={sigma:g} centres={centres} penalty={penalty:g}".format(**recommendation)
        + ("" if recommendation["levelled"] else " (t is still rising: scan more centres)")
        for recommendation in recommendations
    ]
    return f"The scan suggests {'; '.join(descriptions)}."
