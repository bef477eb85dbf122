"""HTML report of the bpm study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lhcml_dist.learn.optics.lhc_names import estimate_ring_position
from lhcml_dist.report.figures import BLUE, GREY, INK, ORANGE, as_picture, create_panels, format_label, set_log_scale
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_LISTED_MONITORS = 40
_LHC_AXIS_LABEL = "interaction point"


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    bpms, monitors = tables["bpms"], tables["monitors"]
    failing_monitors = monitors[monitors["faults"] > 0]
    sections = [Section("Around the ring", [_plot_fault_rates(monitors), _plot_first_kick(bpms)])]
    if len(failing_monitors):
        headings = {"name": "Monitor", "plane": "Plane", "faults": "Faults", "kicks": "Kicks", "reason": "Main reason"}
        reason_counts = bpms.loc[bpms["faulty"], "reason"].value_counts().reset_index()
        reason_table = grid(reason_counts, {"reason": "Reason", "count": "Faults"})
        sections += [
            Section("Monitors that fail", [grid(failing_monitors, headings, max_rows=_MAX_LISTED_MONITORS)]),
            Section("Kick by kick", [_plot_fault_matrix(bpms, failing_monitors), reason_table]),
        ]
    return Page("Faulty beam position monitors", bool(len(failing_monitors)), sections)


def _choose_position_axis(rows: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return each row's coordinate and the axis label: s, else the position from LHC names, else alphabetical rank."""
    if rows["s"].notna().mean() > 0.8:
        return rows["s"] / 1000, "s (km)"
    names = rows["name"].unique()
    ring_positions = rows["name"].map({name: estimate_ring_position(name) for name in names})
    if ring_positions.notna().mean() > 0.8:
        return ring_positions, _LHC_AXIS_LABEL
    return rows["name"].map({name: rank for rank, name in enumerate(sorted(names))}), "monitor, by name"


@as_picture
def _plot_fault_rates(monitors: pd.DataFrame) -> tuple[Figure, str]:
    figure, ticks = Figure(figsize=(10.5, 4.2)), np.arange(8) / 8
    positions, axis_label = _choose_position_axis(monitors)
    if axis_label == _LHC_AXIS_LABEL:
        origin, circumference = 1, 8
        tick_labels = [f"IP{number}" for number in range(1, 9)]
    else:
        origin, circumference = 0, positions.max() * (1 + 1 / len(positions)) or 1
        tick_labels = [f"{circumference * tick:.3g}" for tick in ticks]
    for index, (plane, rows) in enumerate(monitors.groupby("plane")):
        axes: Any = figure.add_axes((0.08 + 0.48 * index, 0.08, 0.36, 0.76), polar=True)
        angles = 2 * np.pi * (positions[rows.index] - origin) / circumference
        axes.scatter(angles, np.zeros(len(rows)), s=5, color=GREY)
        is_intermittent = ~rows["persistent"] & (rows["faults"] > 0)
        for is_in_class, colour in ((rows["persistent"], ORANGE), (is_intermittent, BLUE)):
            is_drawn = is_in_class & angles.notna()
            axes.vlines(angles[is_drawn], 0, rows.loc[is_drawn, "share"], color=colour)
            axes.scatter(angles[is_drawn], rows.loc[is_drawn, "share"], s=14, color=colour)
        axes.set_xticks(2 * np.pi * ticks, tick_labels)
        axes.set(ylim=(-2, 1.1), yticks=[0.5, 1], yticklabels=[], theta_direction=-1, theta_zero_location="S")
        axes.set_title(f"plane {plane}, by {axis_label}", y=1.1)
        axes.grid(alpha=0.3)
        axes.spines["polar"].set_visible(False)
    return figure, "Each spoke is the fraction of kicks in which a monitor failed. Persistent faults are orange."


@as_picture
def _plot_first_kick(bpms: pd.DataFrame) -> tuple[Figure, str]:
    planes = [rows[rows["file"] == rows["file"].iloc[0]] for _, rows in bpms.groupby("plane")]
    figure, panels = create_panels(len(planes), 3, height=2.3)
    for index, rows in enumerate(planes):
        positions, axis_label = _choose_position_axis(rows)
        is_in_metres = not rows["analysed"].any() and "counts" not in set(rows.get("unit", ()))
        factor, unit = (1000, "mm") if is_in_metres else (1, "as in the file")
        series = {"tune minus median": rows["tune"] - rows["tune"].median()}
        series |= {f"{name} ({unit})": factor * rows[name].where(rows[name] > 0) for name in ("amplitude", "noise")}
        for axes, (label, values) in zip(panels[3 * index :], series.items(), strict=False):
            for is_faulty, colour, marker_size in ((False, BLUE, 4), (True, ORANGE, 16)):
                is_drawn = (rows["faulty"] == is_faulty) & positions.notna() & values.notna()
                axes.scatter(positions[is_drawn], values[is_drawn], s=marker_size, color=colour, lw=0, rasterized=True)
            axes.set(xlabel=axis_label, ylabel=label, title=f"plane {rows['plane'].iloc[0]}")
            if label.startswith("tune"):
                axes.set_yscale("symlog", linthresh=1e-4)
            elif values.count():
                set_log_scale(axes, "y")
    file_names = " and ".join(dict.fromkeys(rows["file"].iloc[0] for rows in planes))
    return figure, f"The monitors of {file_names}. Faulty ones are orange; those without a reading are not shown."


@as_picture
def _plot_fault_matrix(bpms: pd.DataFrame, failing_monitors: pd.DataFrame) -> tuple[Figure, str]:
    from matplotlib.colors import ListedColormap

    channels = pd.MultiIndex.from_frame(failing_monitors[["name", "plane"]].head(_MAX_LISTED_MONITORS))
    rows = bpms[bpms["name"].isin(channels.get_level_values(0))].astype({"faulty": float})
    matrix = rows.pivot_table("faulty", ["name", "plane"], "file", "max")
    matrix = matrix.reindex(channels, columns=bpms["file"].unique())
    height = 0.8 + 0.16 * len(matrix)
    figure = Figure(figsize=(10.5, height))
    axes = figure.add_axes((0.2, 0.6 / height, 0.78, 1 - 0.7 / height))
    extent = (0.5, matrix.shape[1] + 0.5, len(matrix) - 0.5, -0.5)
    colours = ListedColormap([GREY, ORANGE])
    axes.imshow(matrix, cmap=colours, vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent)
    labels = [f"{format_label(name, 24)} {plane}" for name, plane in channels]
    axes.set_yticks(range(len(matrix)), labels, size=7, color=INK)
    axes.set_xlabel("file, in order of name")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, "The monitors that fail most often: orange where faulty, grey where healthy, white where absent."
