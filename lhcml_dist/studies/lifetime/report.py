"""The lifetime study's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.report.figures import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    as_picture,
    create_gallery_panels,
    create_panels,
    format_label,
    set_log_scale,
)
from lhcml_dist.report.page import Grid, Page, Picture, Section, grid
from lhcml_dist.studies.base import Tables

_LIFETIME_LABEL = "lifetime (h)"


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    rows, sections = tables["lifetimes"], []
    if "proposal" in tables:
        columns = {name: name for name in summary["knobs"]} | {"lifetime": "Lifetime (h)"}
        columns |= {"low": "Low", "high": "High"} if summary["method"] != "paper" else {}
        blocks: list[Grid | Picture] = [grid(tables["proposal"], {"point": "Settings", **columns}, digits=4)]
        blocks += [_plot_tune_map(tables, summary["tunes"])] if "map" in tables else []
        sections += [Section("Proposal", blocks), Section("Effect of each knob", [_plot_effects(tables)])]
        if len(tables.get("front", ())):
            sections.append(Section("Trade-off", [_plot_pareto_front(tables, summary["second"], summary["limit"])]))
        if len(tables.get("next_scan", ())):
            caption = "Points with the highest upper confidence bound. They are not known to be stable."
            sections.append(Section("Where to measure next", [grid(tables["next_scan"], columns, caption, digits=4)]))
        headings = {"model": "Model", "r2": "R2", "error": "Median relative error"}
        scores = grid(tables["scores"], headings, "Cross-validated by fill, on the logarithm of the lifetime.")
        sections.append(Section("Predicted against measured", [_plot_predictions(rows), scores]))
    sections.append(Section("Lifetimes", [_plot_lifetimes(rows)]))
    is_unreliable = "proposal" in tables and not (summary["proposal"] and summary["r2"] >= 0.2)
    return Page("Beam lifetime", is_unreliable, sections)


def _choose_mask_column(tables: Tables) -> str:
    """Without stability data no point is safe, and the plots show which are trusted."""
    return "safe" if tables["proposal"]["safe"].any() else "trusted"


@as_picture
def _plot_tune_map(tables: Tables, tunes: list[str]) -> tuple[Figure, str]:
    figure = Figure(figsize=(7.5, 5.4))
    axes, (x, y) = figure.add_axes((0.1, 0.1, 0.72, 0.8)), tunes
    plane = {name: column.to_numpy().reshape(round(len(column) ** 0.5), -1) for name, column in tables["map"].items()}
    mesh = axes.pcolormesh(plane[x], plane[y], plane["lifetime"], cmap="Blues", rasterized=True)
    figure.colorbar(mesh, figure.add_axes((0.85, 0.1, 0.025, 0.8)), label=_LIFETIME_LABEL)
    mask_column = _choose_mask_column(tables)
    if (tables["map"]["low"].notna() & ~tables["map"][mask_column]).any():
        axes.contourf(plane[x], plane[y], ~plane[mask_column] * 1.0, [0.5, 1.5], colors="none", hatches=["///"])
    axes.scatter(tables["lifetimes"][x], tables["lifetimes"][y], s=3, color=INK, lw=0, alpha=0.5, rasterized=True)
    for (_, point), marker in zip(tables["proposal"].iterrows(), "o*", strict=False):
        axes.plot(
            point[x], point[y], marker, ms=9 if marker == "o" else 16, color=ORANGE, mec="white", label=point["point"]
        )
    axes.set(xlabel=format_label(x), ylabel=format_label(y))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure, f"With the other knobs as proposed. Dots are measurements; hatched tunes are not {mask_column}."


@as_picture
def _plot_effects(tables: Tables) -> tuple[Figure, str]:
    effects = tables["effects"].groupby("point", sort=False)
    mask_column = _choose_mask_column(tables)
    figure, panels = create_gallery_panels(effects.ngroups, 4, height=2.3)
    for axes, (name, rows) in zip(panels, effects, strict=True):
        axes.fill_between(rows[name], rows["low"], rows["high"], color=GREY, alpha=0.5, lw=0)
        axes.plot(rows[name], rows["lifetime"], color=BLUE, ls=":" if rows["low"].count() else "-")
        axes.plot(rows[name], rows["lifetime"].where(rows[mask_column]), color=BLUE)
        axes.axvline(tables["proposal"][name].iloc[-1], color=ORANGE, lw=1)
        axes.set(
            xlabel=format_label(name, 28), ylabel=_LIFETIME_LABEL, ylim=(0, 1.5 * tables["effects"]["lifetime"].max())
        )
    caption = f"One knob at a time, through the proposal. Bands are 90% intervals; dotted parts are not {mask_column}."
    return figure, caption


@as_picture
def _plot_pareto_front(tables: Tables, name: str, limit: float) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, width=7)
    front, proposal = tables["front"], tables["proposal"][1:]
    axes.plot(front["second"], front["lifetime"], "o-", color=GREY, label="not known to be safe")
    axes.plot(*front.loc[front["safe"], ["second", "lifetime"]].to_numpy().T, "o", color=BLUE, label="safe")
    axes.plot(proposal["second"], proposal["lifetime"], "*", color=ORANGE, ms=14, label="proposed")
    axes.axvline(limit, color=INK, ls="--", lw=1, label="limit")
    axes.set(xlabel=format_label(name, 70), ylabel=_LIFETIME_LABEL)
    axes.legend()
    return figure, "Pareto front: the longest lifetime at each value of the second objective."


@as_picture
def _plot_predictions(rows: pd.DataFrame) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, width=4.5, height=3.8)
    axes.scatter(rows["lifetime"], rows["predicted"], s=5, color=BLUE, lw=0, rasterized=True)
    limits = [rows["lifetime"].min(), rows["lifetime"].max()]
    axes.plot(limits, limits, color=INK, lw=1)
    axes.set(xlabel=f"measured {_LIFETIME_LABEL}", ylabel=f"predicted {_LIFETIME_LABEL}")
    set_log_scale(axes, "xy")
    return figure, "Out-of-fold predictions: each fill is excluded from the model that predicts it."


@as_picture
def _plot_lifetimes(rows: pd.DataFrame) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1)
    axes.scatter(
        rows["start"] if "start" in rows else np.arange(len(rows)) + 1,
        rows["lifetime"],
        s=8,
        color=BLUE,
        lw=0,
        rasterized=True,
    )
    set_log_scale(axes, "y")
    axes.set(xlabel="time (UTC)" if "start" in rows else "row", ylabel=_LIFETIME_LABEL)
    return figure, "Every lifetime that was measured."
