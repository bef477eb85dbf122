"""The report of a sweep."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.report.figures import BLUE, GREY, ORANGE, as_picture, create_gallery_panels, create_panels, format_label
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_PLOTTED_PARAMETERS = 12


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    trials, names = tables["trials"], tables["importance"]["parameter"].tolist()[:_MAX_PLOTTED_PARAMETERS]
    scored = trials.dropna(subset="score")
    best = scored[scored["state"] == "complete"].sort_values("score", ascending=not summary["higher_is_better"])
    headings = {"trial": "Trial", "score": "Score", "seconds": "Seconds", **{f"param_{name}": name for name in names}}
    counts = ", ".join(f"{count:,} {state}" for state, count in summary["trials"].items() if count)
    sections = [
        Section(
            "Search", [_plot_progress(scored, tables["importance"], summary), _plot_slices(scored, names, summary)]
        ),
        Section("Best trials", [grid(best, headings, f"Trials: {counts}.", 10, digits=4)]),
    ]
    failed = trials[trials["score"].isna()]
    if not failed.empty:
        causes = failed.groupby("error", as_index=False).agg(trials=("trial", "size"), first=("trial", "min"))
        sections.append(
            Section("Failures", [grid(causes, {"trials": "Trials", "first": "First", "error": "Cause"}, max_rows=20)])
        )
    return Page("Parameter sweep", not failed.empty, sections)


def _scatter_scores(axes: Any, x: Any, scored: pd.DataFrame, summary: Mapping[str, Any]) -> None:
    colours, is_dense = np.where(scored["state"] == "complete", BLUE, GREY), len(scored) > 500
    axes.scatter(x, scored["score"], c=colours, s=3 if is_dense else 12, linewidths=0, rasterized=is_dense)
    cutoff, best = np.quantile(scored["score"], [0.1, 1] if summary["higher_is_better"] else [0.9, 0])
    if cutoff != best:
        axes.set_ylim(sorted([cutoff, best + (best - cutoff) / 15]))
    axes.set_ylabel(summary["metric"])


@as_picture
def _plot_progress(scored: pd.DataFrame, importance: pd.DataFrame, summary: Mapping[str, Any]) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2)
    _scatter_scores(left, scored["trial"], scored, summary)
    complete = scored[scored["state"] == "complete"]
    running_best = complete["score"].cummax() if summary["higher_is_better"] else complete["score"].cummin()
    left.plot(complete["trial"], running_best, color=ORANGE, drawstyle="steps-post")
    left.set_xlabel("trial")
    top_parameters = importance.head(_MAX_PLOTTED_PARAMETERS)[::-1]
    right.set_position(right.get_position().shrunk(0.8, 1).translated(0.08, 0))
    right.barh(range(len(top_parameters)), top_parameters["importance"], color=BLUE, height=0.7)
    right.set_yticks(range(len(top_parameters)), [format_label(name, 20) for name in top_parameters["parameter"]])
    right.set_xlabel("importance")
    return (
        figure,
        "The running best is orange. Pruned trials are grey, at their last score; the worst tenth is off the scale.",
    )


@as_picture
def _plot_slices(scored: pd.DataFrame, names: list[str], summary: Mapping[str, Any]) -> tuple[Figure, str]:
    figure, panels = create_gallery_panels(len(names), height=2.4)
    for axes, name in zip(panels, names, strict=False):
        values = scored[f"param_{name}"]
        is_numeric = values.dtype.kind in "iuf" and np.isfinite(values).all()
        _scatter_scores(
            axes, values if is_numeric else [format_label(str(value), 14) for value in values], scored, summary
        )
        axes.set_xlabel(format_label(name))
        if name in summary["log_scale"]:
            axes.set_xscale("log")
            axes.minorticks_off()
            ticks = [float(f"{tick:.2g}") for tick in np.geomspace(values.min(), values.max(), 4)]
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    return figure, "The score against each parameter, the most important first."
