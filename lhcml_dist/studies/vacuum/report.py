"""The report page of the vacuum study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lhcml_dist.model_selection.figures import plot_precision_and_recall
from lhcml_dist.report.figures import BLUE, GREY, ORANGE, as_picture, create_gallery_panels, format_label
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_FILL_COUNT = 8
_MAX_TRACES_PER_FILL = 6


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    gauges, fills = tables["gauges"], tables["fills"].set_index("fill")
    headings = {"fill": "Fill", "gauge": "Gauge", "score": "Score", "flagged": "Flagged", "label": "Label"}
    ranked = gauges.sort_values("score", ascending=False, kind="stable")
    sections = [
        Section("Gauges", [grid(ranked, {key: text for key, text in headings.items() if key in gauges}, max_rows=15)])
    ]
    if "label" in gauges:
        labelled = gauges.dropna(subset="label")
        curve = plot_precision_and_recall(labelled["label"], labelled["score"], summary["threshold"])
        sections.append(Section("Validation", [curve]))
    for fill in ranked["fill"].unique()[:_MAX_FILL_COUNT]:
        top_gauges = gauges[gauges["fill"] == fill].head(_MAX_TRACES_PER_FILL)
        sections.append(Section(f"Fill {fill}", [_plot_traces(top_gauges, fills.loc[fill])]))
    return Page("Heating in vacuum gauges", bool(summary.get("flagged")), sections)


@as_picture
def _plot_traces(gauges: pd.DataFrame, fill: pd.Series) -> tuple[Figure, str]:
    figure, panels = create_gallery_panels(len(gauges), height=2)
    for axes, trace in zip(panels, gauges.itertuples(), strict=False):
        hours, intensity = np.linspace(0, fill["hours"], len(trace.pressure)), fill["intensity"]
        if len(intensity) and intensity.max() > 0:
            axes.fill_between(
                hours, intensity / intensity.max(), color=GREY, alpha=0.35, lw=0, transform=axes.get_xaxis_transform()
            )
        axes.plot(hours, np.log10(trace.pressure), color=ORANGE if getattr(trace, "flagged", False) else BLUE, lw=1)
        axes.set(xlabel="time in the fill (h)", ylabel="log10(pressure as logged)")
        axes.set_title(f"{trace.rank}. {format_label(trace.gauge, 26)}: {trace.score:.2f}", size=8)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return (
        figure,
        "The gauges with the highest scores; flagged ones are orange. Grey is the beam intensity, if logged.",
    )
