"""HTML report of the calorimeter study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.report.figures import BLUE, GREY, INK, ORANGE, as_picture, create_panels, format_label
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_VECTOR_POINTS = 400
_MAX_FILE_LABELS = 8
_CYAN = "#22c3d6"
_THRESHOLD_STYLE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--"}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    threshold = summary["threshold"]
    loss_label = "loss (mean squared error)" if summary["method"] == "paper" else "loss (standard deviations)"
    sections = _build_veto_sections(summary, tables, loss_label) if "windows" in tables else []
    description = f"The threshold is {threshold:.3g}. Its source: {summary['threshold_from']}."
    figure = _plot_losses(tables["histogram"], tables.get("epochs"), threshold, loss_label)
    sections.append(Section("Loss", [description, figure]))
    return Page("Calorimeter monitoring", bool(summary.get("windows")), sections)


def _build_veto_sections(summary: Mapping[str, Any], tables: Tables, loss_label: str) -> list[Section]:
    threshold, windows, blocks = summary["threshold"], tables["windows"], tables["blocks"]
    content: list[Any] = [_plot_timeline(tables["timeline"], threshold, loss_label)]
    if len(windows):
        content.append(_build_window_grid(windows))
    if "known" in summary:
        content.append(f"Outside the known faults, {100 * summary['good_time_vetoed']:.3g}% of the time is vetoed.")
    sections = [Section("Veto windows", content)]
    if blocks["bad"].any():
        headings = {"run": "Run", "lumi_block": "Block", "vetoed_share": "Share of its time vetoed"}
        block_grid = grid(blocks[blocks["bad"]], headings, "good_runs.xml leaves these out.")
        sections.append(Section("Bad luminosity blocks", [block_grid]))
    figures = [
        _plot_example(rows, windows.loc[index], threshold, loss_label)
        for index, rows in tables["examples"].groupby("window", sort=False)
    ]
    if figures:
        sections.append(Section("Input against reconstruction", figures))
    return sections


def _build_window_grid(windows: pd.DataFrame) -> Any:
    windows = windows.sort_values("events", ascending=False, kind="stable")
    if windows["run"].notna().all() and windows["lumi_block"].notna().all():
        windows = windows.astype({"run": int, "lumi_block": int})
        headings = {"run": "Run", "lumi_block": "Block"}
    else:
        headings = {"file": "File"}
    if windows["start_ns"].notna().all():
        start = pd.to_datetime(windows["start_ns"].astype("int64")).dt.strftime("%Y-%m-%d %H:%M:%S.%f")
        windows = windows.assign(start=start, seconds=(windows["end_ns"] - windows["start_ns"]).astype(float) / 1e9)
        headings |= {"start": "Start (UTC)", "seconds": "Length (s)"}
    else:
        headings |= {"first_row": "First row"}
    headings |= {"events": "Events", "loss": "Loss", "channels": "Channels"}
    return grid(windows, headings, "Longest first.", max_rows=25)


@as_picture
def _plot_timeline(timeline: pd.DataFrame, threshold: float, loss_label: str) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, height=2.6)
    group_size = timeline["event"].diff().max() if (timeline["event"] > 0).any() else 1
    x, losses = np.arange(len(timeline)) * group_size, timeline["loss"].to_numpy()
    axes.scatter(x, losses, 5, np.where(losses > threshold, ORANGE, BLUE), linewidths=0, rasterized=True)
    axes.axhline(threshold, **_THRESHOLD_STYLE)
    file_starts = np.flatnonzero(timeline["event"] == 0)
    if len(file_starts) <= _MAX_FILE_LABELS:
        for index in file_starts:
            label = format_label(timeline["file"].iloc[index], 130 // len(file_starts))
            axes.axvline(x[index], color=GREY, linewidth=0.8)
            axes.text(x[index], 1.02, f" {label}", transform=axes.get_xaxis_transform(), fontsize=8)
    axes.set(xlabel="events, in order of file and time", ylabel=loss_label, yscale="log")
    caption = f"The highest loss of each {group_size:.0f} events" if group_size > 1 else "The loss of each event"
    return figure, f"{caption}. The dashed line is the threshold."


@as_picture
def _plot_example(rows: pd.DataFrame, window: pd.Series, threshold: float, loss_label: str) -> tuple[Figure, str]:
    figure, panels = create_panels(1, len(rows) + 1, height=2.3)
    losses, start, stop = rows.iloc[0][["loss", "start", "stop"]]
    x = np.arange(len(losses)) - start
    style = {"linewidth": 0.7, "rasterized": len(x) > _MAX_VECTOR_POINTS}
    for axes, row in zip(panels, rows.itertuples(), strict=False):
        axes.plot(x, row.input, color=BLUE, **style)
        axes.plot(x, row.reconstruction, color=_CYAN, **style)
        axes.set_title(format_label(row.channel, 28))
    panels[-1].plot(x, losses, color=INK, **style)
    panels[-1].axhline(threshold, **_THRESHOLD_STYLE)
    panels[-1].set_title(loss_label)
    for axes in panels:
        axes.axvspan(-0.5, min(x[-1] + 1, stop - start) - 0.5, color=ORANGE, alpha=0.15, linewidth=0)
        axes.set_xlabel("events from its start")
    location = f"{window['file']}, from row {window['first_row']:,}: {window['events']:,} events"
    return figure, f"{location}. Input is dark blue and its reconstruction cyan, in the channels' own units."


@as_picture
def _plot_losses(
    histogram: pd.DataFrame, epochs: pd.DataFrame | None, threshold: float, loss_label: str
) -> tuple[Figure, str]:
    figure, panels = create_panels(1, 1 if epochs is None else 2)
    edges = np.append(histogram["low"], histogram["high"].iloc[-1])
    for column, label, colour in (("good", "held-out good events", BLUE), ("data", "scored events", ORANGE)):
        if event_count := histogram[column].sum():
            panels[0].stairs(histogram[column] / event_count, edges, color=colour, label=label)
    panels[0].axvline(threshold, **_THRESHOLD_STYLE)
    panels[0].set(xlabel=loss_label, ylabel="share of events", xscale="log", yscale="log")
    panels[0].legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2)
    if epochs is None:
        return figure, "Distributions of the loss."
    panels[1].plot(epochs["epoch"], epochs["training"], ".-", color=GREY, label="training")
    panels[1].plot(epochs["epoch"], epochs["held_out"], ".-", color=BLUE, label="held out")
    panels[1].set(xlabel="epoch", ylabel="mean squared error of scaled inputs")
    panels[1].legend()
    return figure, "Distributions of the loss, and the learning curves."
