"""HTML report of the optics study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.report.figures import BLUE, GREY, ORANGE, as_picture, create_panels
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_LEGEND_OPTIONS: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "ncols": 3}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    errors, residuals, sections = tables["errors"], tables["residuals"], []
    if len(tables.get("located", ())):
        headings = {"suspect": "Magnet or circuit", "dk1l": "Error of K1L (1/m)", "significance": "Significance"}
        caption = "A circuit's error is the sum over its magnets. The estimate is shared with any alternatives."
        sections.append(
            Section("Large errors", [grid(tables["located"], headings | {"rivals": "Alternatives"}, caption)])
        )
    sections.append(Section("Before and after correction", [_plot_beating(tables["beating"]), _plot_phases(residuals)]))
    headings = {"name": "Magnet", "dk1l": "Error of K1L (1/m)", "sigma": "Uncertainty (1/m)", "alike": "Acts like"}
    headings = {column: heading for column, heading in headings.items() if column in errors}
    ranked_errors = errors.iloc[np.argsort(-(errors["dk1l"] / errors["sigma"]).abs())]
    error_table = grid(ranked_errors, headings, "By significance.", max_rows=15)
    sections.append(Section("Errors", [_plot_errors(errors), error_table]))
    if residuals["doubted"].any():
        headings = {"before": "From", "name": "To", "plane": "Plane", "measured": "Measured", "explained": "Explained"}
        caption = "No gradient error explains these, in units of 2 pi. A monitor that is in two of them may be faulty."
        outlier_table = grid(residuals[residuals["doubted"]], headings, caption, max_rows=20)
        sections.append(Section("Doubted phase advances", [outlier_table]))
    if "scores" in tables:
        mean_scores = tables["scores"].groupby("model", as_index=False)[["r2", "mae"]].mean()
        headings = {"model": "Regressor", "r2": "R2, mean over magnets", "mae": "Mean absolute error (1/m)"}
        sections.append(Section("Regressors", [grid(mean_scores, headings, "On held-out generated rings.")]))
    has_alert = bool(summary.get("located") or summary["other_model"] or not summary.get("converged", True))
    return Page("Quadrupole errors", has_alert, sections)


@as_picture
def _plot_beating(beating: pd.DataFrame) -> tuple[Figure, str]:
    figure, panels = create_panels(1, 2)
    for axes, (plane, rows) in zip(panels, beating.groupby("plane"), strict=True):
        s_km, percent_after = rows["s"] / 1000, 100 * rows["after"]
        axes.plot(s_km, 100 * rows["before"], ".", ms=3, color=ORANGE, label="before")
        axes.fill_between(s_km, -percent_after, percent_after, color=BLUE, lw=0, label="after, rms", zorder=3)
        axes.set(xlabel="s (km)", ylabel=f"beta-beating in {plane} (%)")
        axes.legend(**_LEGEND_OPTIONS)
    return figure, "Beta-beating from the estimated errors, and what their uncertainty should leave after correction."


@as_picture
def _plot_phases(residuals: pd.DataFrame) -> tuple[Figure, str]:
    figure, panels = create_panels(1, residuals["plane"].nunique())
    for axes, (plane, rows) in zip(panels, residuals[~residuals["doubted"]].groupby("plane"), strict=True):
        s_km = rows["s"] / 1000
        axes.plot(s_km, 1000 * rows["measured"], ".", ms=3, color=ORANGE, label="before")
        axes.plot(s_km, 1000 * (rows["measured"] - rows["explained"]), ".", ms=3, color=BLUE, label="after")
        axes.set(xlabel="s (km)", ylabel=f"phase error in {plane} (0.001 of 2 pi)")
        axes.legend(**_LEGEND_OPTIONS)
    return figure, "Measured minus model phase advance, and its residual after the estimated errors are subtracted."


@as_picture
def _plot_errors(errors: pd.DataFrame) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1)
    s_km, dk1l, sigma = errors["s"] / 1000, 1e6 * errors["dk1l"], 1e6 * errors["sigma"]
    is_large = errors["located"] if "located" in errors else np.zeros(len(errors), bool)
    axes.vlines(s_km, dk1l - sigma, dk1l + sigma, color=GREY, lw=0.8)
    axes.scatter(s_km, dk1l, s=np.where(is_large, 24, 6), c=np.where(is_large, ORANGE, BLUE), lw=0, zorder=3)
    axes.set(xlabel="s (km)", ylabel="error of K1L (1e-6/m)")
    return figure, "Each magnet's error, with one standard deviation. Orange ones are far outside the prior spread."
