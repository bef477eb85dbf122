"""The aperture study's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.learn.aperture.scaling_laws import LAWS, MIN_FIT_TURNS
from lhcml_dist.report.figures import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    as_picture,
    create_gallery_panels,
    create_panels,
    format_label,
)
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_PLOTTED_STUDIES, _MAX_PLOTTED_CASES, _MAX_PLOTTED_CURVES = 3, 9, 30
_CONFUSION_HEADINGS = {
    "found": "True positives",
    "false": "False positives",
    "missed": "False negatives",
    "passed": "True negatives",
}
_STUDY_HEADINGS = {
    "study": "Study",
    "seeds": "Seeds",
    "outliers": "Outliers",
    "average": "Average",
    "minimum": "Minimum",
    "average_regular": "Average without",
    "minimum_regular": "Minimum without",
}
_MEDIAN_HEADINGS = {
    "turns": "Turns",
    "da": "Aperture",
    "low": "Low",
    "high": "High",
    "model2": "Law 2",
    "model4": "Law 4",
    "tracked": "Tracked",
}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    sections = []
    if "studies" in tables:
        studies, points = tables["studies"], tables["points"]
        studies = studies.iloc[np.lexsort((-studies["outliers"], studies["minimum"] - studies["minimum_regular"]))]
        table = grid(studies, _STUDY_HEADINGS, "In sigma, sorted by how much the outliers lower the minimum.", 15, 4)
        picture = _plot_apertures(points, studies["study"][:_MAX_PLOTTED_STUDIES])
        sections.append(Section("Aperture by angle", [picture, table]))
        if summary["outliers"]:
            sections.append(Section("Outliers by seed and angle", [_plot_outlier_counts(points)]))
    if "confusion" in tables:
        table = grid(tables["confusion"], {"detector": "Detector", **_CONFUSION_HEADINGS})
        pictures = [_plot_learning_curve(tables["learning"])] if "learning" in tables else []
        sections.append(Section("Against the truth", [table, *pictures]))
    if summary["curves"]:
        medians = tables["extrapolation"].groupby("case", as_index=False)[list(_MEDIAN_HEADINGS)].median()
        table = grid(medians, {"case": "Case", **_MEDIAN_HEADINGS}, "Medians over the seeds, in sigma.", 20)
        sections.append(Section("Aperture against turns", [_plot_extrapolation(tables), table]))
    return Page("Dynamic aperture", bool(summary["outliers"]), sections)


@as_picture
def _plot_apertures(points: pd.DataFrame, names: pd.Series) -> tuple[Figure, str]:
    figure, panels = create_gallery_panels(len(names), height=3.5)
    for axes, name in zip(panels, names, strict=True):
        rows = points[points["study"] == name]
        x, y = rows["da"] * np.cos(np.radians(rows["angle"])), rows["da"] * np.sin(np.radians(rows["angle"]))
        axes.scatter(x, y, s=4, color=BLUE, lw=0, rasterized=True)
        axes.scatter(x[rows["outlier"]], y[rows["outlier"]], s=30, color=ORANGE, marker="x")
        limits = (0, 1.05 * rows["da"].max())
        axes.set(
            xlabel="x (sigma)", ylabel="y (sigma)", xlim=limits, ylim=limits, aspect=1, title=format_label(name, 34)
        )
    return figure, "The last stable amplitude of each seed, along each angle. Crosses are outliers."


@as_picture
def _plot_outlier_counts(points: pd.DataFrame) -> tuple[Figure, str]:
    figure, (by_seed, by_angle, joint) = create_panels(1, 3)
    for axes, key, label in ((by_seed, "seed", "seed"), (by_angle, "angle", "angle (degrees)")):
        counts = points.groupby(key)[[name for name in ("outlier", "truth") if name in points]].sum()
        axes.vlines(counts.index, 0, counts["outlier"], color=ORANGE, lw=min(8, 100 / len(counts)))
        if "truth" in counts:
            axes.plot(counts["truth"], "_", color=INK)
        axes.set(xlabel=label, ylabel="outliers", ylim=(0, None))
    counts = points[points["outlier"]].value_counts(["seed", "angle"]).reset_index()
    joint.scatter(counts["seed"], counts["angle"], s=30 * counts["count"] / counts["count"].max(), color=ORANGE, lw=0)
    joint.set(xlabel="seed", ylabel="angle (degrees)", xlim=by_seed.get_xlim(), ylim=by_angle.get_xlim())
    return figure, "Over all studies. Dashes are the known outliers." if "truth" in points else "Over all studies."


@as_picture
def _plot_learning_curve(learning: pd.DataFrame) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, width=6)
    for name, color in (("found", BLUE), ("false", ORANGE), ("missed", INK)):
        axes.plot(learning["normal"], learning[name], "o-", color=color, label=_CONFUSION_HEADINGS[name])
    axes.set(
        xscale="log",
        yscale="symlog",
        xlabel="normal points for each outlier in training",
        ylabel="points",
        ylim=(0, None),
    )
    axes.legend()
    return figure, "The SVM's learning curve, from out-of-fold predictions."


@as_picture
def _plot_extrapolation(tables: Tables) -> tuple[Figure, str]:
    cases = tables["bands"]["case"].unique()[:_MAX_PLOTTED_CASES]
    figure, panels = create_gallery_panels(len(cases), min(3, max(2, len(cases))))
    for axes, case in zip(panels, cases, strict=True):
        curves, band, fits = (
            tables[name][tables[name]["case"] == case] for name in ("curves", "bands", "extrapolation")
        )
        min_turns = min(MIN_FIT_TURNS, band["turns"].min() / 100)
        for _, curve in list(curves[curves["turns"] >= min_turns].groupby(["file", "seed"]))[:_MAX_PLOTTED_CURVES]:
            axes.plot(curve["turns"], curve["da"], color=GREY, lw=0.5, rasterized=True)
        turns = np.geomspace(max(min_turns, 2), band["turns"].max(), 30)
        for (name, law), style in zip(LAWS.items(), ("--", ":"), strict=True):
            law_curves = [law(turns, rho, kappa) for rho, kappa in fits[[f"{name}_rho", f"{name}_kappa"]].to_numpy()]
            axes.plot(turns, np.median(law_curves, 0), style, color=INK, lw=1, label=f"law {name[-1]}")
        axes.fill_between(band["turns"], band["low"], band["high"], color=BLUE, alpha=0.25, lw=0, zorder=3)
        axes.plot(band["turns"], band["da"], color=BLUE, label="prediction", zorder=3)
        axes.set(xscale="log", xlabel="turns", ylabel="aperture (sigma)")
        axes.set_title(format_label(case, 40), size=8)
    panels[0].legend()
    return (
        figure,
        "Grey curves are seeds, with any held-out turns. The band is a median seed's 90% interval.",
    )
