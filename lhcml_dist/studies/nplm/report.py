"""The kernel test's report, built from its summary and tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.learn.kernel.p_values import combine_statistics
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.nplm import figures
from lhcml_dist.studies.nplm.reduction import find_undecided, format_p_value, rank_tests

_MAX_PLOTTED_FEATURES = 24
_TEST_HEADINGS = {
    "batch": "Batch",
    "size": "Events",
    "t": "t",
    "p_value": "p-value",
    "p_method": "From",
    "z": "Z",
    "effect_size": "Effect size",
    "top_feature": "Top feature",
    "flagged": "Flagged",
}
_NULL_DESCRIPTIONS = {
    "spare": "drawn from reference events that are held out of every fit",
    "removed": "drawn from the reference and removed from it for their fit",
    "permutation": "permutations of the reference and this batch together",
}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    """Implement `Study.report`."""
    tests, sections = tables["tests"], []
    if len(tests):
        ranked = rank_tests(tests)
        scope = f"shapes, and the count against {summary['expected']:g}" if summary["expected"] else "shapes only"
        caption = (
            f"Worst first. Tested: {scope}, on {len(summary['columns'])} columns. Flags are adjusted for the number "
            f"of batches (Holm): the probability that any good one is flagged is at most {summary['alpha']:g}."
        )
        max_rows = min(50, 12 + int(tests["flagged"].sum()))
        overview = [figures.plot_batches(tests)] if len(tests) > 1 else []
        sections.append(Section("Batches", [*overview, grid(ranked, _TEST_HEADINGS, caption, max_rows)]))
        detailed = ranked[ranked["batch"].isin(tables["histograms"]["batch"])]
        sections += [_create_batch_section(test, summary, tables) for _, test in detailed.iterrows()]
    elif len(tables["null"]):
        toys, _ = combine_statistics(_unstack_toys(tables["null"]))
        sections.append(Section("Null distribution", [figures.plot_null(toys)]))
    if "scan" in tables:
        sections.append(Section("Scan of centres and penalty", [figures.plot_scan(tables["scan"])]))
    return Page("Kernel test of data quality", bool(summary["flagged"]) or not find_undecided(tests).empty, sections)


def _unstack_toys(null: pd.DataFrame) -> np.ndarray:
    """Return t from rows of the table `null`, with shape (toys, widths)."""
    return null["t"].to_numpy().reshape(null["toy"].nunique(), -1)


def _create_batch_section(test: pd.Series, summary: Mapping[str, Any], tables: Tables) -> Section:
    name, null = test["batch"], tables["null"]
    widths, features, histograms = (
        tables[table][tables[table]["batch"] == name] for table in ("widths", "features", "histograms")
    )
    null_batch = name if test["null"] == "permutation" else ""
    is_batch_toy = (
        (null["batch"] == null_batch)
        & (null["size"] == test.get("expected", summary["expected"] or test["size"]))
        & (null["toy"] < test["toys"])
    )
    t = combine_statistics(np.vstack([widths["t"], _unstack_toys(null[is_batch_toy])]))[0]
    feature_names = features.loc[features["feature"].isin(histograms["feature"]), "feature"]
    plotted_names = feature_names.head(_MAX_PLOTTED_FEATURES).tolist()
    description = (
        f"{test['size']} events; {format_p_value(test['p_value'], test['p_method'])} "
        f"(Z = {test['z']:.1f}); effect size "
        f"{test['effect_size']:.2g}; most sensitive width {test['sigma']:g}. "
        f"The toys are {_NULL_DESCRIPTIONS[test['null']]}."
    )
    if not test["flagged"] and test["p_method"] != "bound":
        description += " This batch is not flagged, so the differences below may be fluctuations."
    if len(plotted_names) < len(feature_names):
        description += (
            f" The first {len(plotted_names)} of {len(feature_names)} features are plotted; "
            "the histograms table has all."
        )
    pictures = [
        figures.plot_null_and_shares(t[1:], t[0], features),
        figures.plot_distributions(histograms, plotted_names),
    ]
    return Section(name, [description, *pictures])
