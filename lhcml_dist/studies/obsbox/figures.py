"""Figures of the ObsBox report. Each function returns a figure and its caption."""

import math

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from lhcml_dist.formats.obsbox import REVOLUTIONS_PER_SECOND
from lhcml_dist.report.figures import GREY, INK, ORANGE, as_picture, create_gallery_panels, create_panels, format_label

_MAX_TICK_LABELS = 12
_MAX_VECTOR_POINTS = 2000
_COLOUR_COUNT = 10


def _get_cluster_colour(cluster: int) -> str:
    return f"C{(cluster - 1) % _COLOUR_COUNT}" if cluster > 0 else ORANGE


@as_picture
def plot_scores(scores: pd.DataFrame, variance: pd.DataFrame, method: str) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2)
    for index, (name, bins) in enumerate(scores.groupby("model")):
        left.stairs(bins["series"], np.append(bins["low"], bins["high"].iloc[-1]), color=f"C{index}", label=name)
        left.axvline(bins["threshold"].iloc[0], color=f"C{index}", ls="--", lw=1)
    if method == "excursion":
        left.set_xscale("asinh")
        left.set_xticks([-5, 0, 3, 10, 30, 100], ["-5", "0", "3", "10", "30", "100"])
    left.set(xlabel="score", ylabel="bunches", yscale="log", ylim=(0.5, None))
    left.minorticks_off()
    left.legend()
    for index, (_, components) in enumerate(variance[variance["component"] <= 10].groupby("model")):
        right.bar(components["component"], components["explained"], color=f"C{index}", alpha=0.4)
        right.plot(components["component"], components["explained"].cumsum(), color=f"C{index}", marker="o", ms=3)
    right.set(xlabel="principal component", ylabel="explained variance", ylim=(0, 1.03))
    return figure, (
        "Left: scores for each beam and plane, with the threshold dashed. Right: the variance of the paper's 29 "
        "features that each principal component explains, and the cumulative sum."
    )


@as_picture
def plot_history(triggers: pd.DataFrame, anomalies: pd.DataFrame) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2, bottom_margin=0.65, height=3.1)
    has_times, is_large = triggers["time"].notna().all(), len(triggers) > _MAX_VECTOR_POINTS
    x = triggers["time"].dt.tz_localize(None) if has_times else triggers.index
    colours = np.where(triggers["anomalous"], ORANGE, GREY)
    left.scatter(x, triggers["score"], c=colours, s=4 if is_large else 16, linewidths=0, rasterized=is_large)
    left.set(xlabel="time (UTC)" if has_times else "trigger, in the order of the files", ylabel="highest score")
    if has_times:
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        left.xaxis.set_major_locator(locator)
        left.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    grouping = "day" if has_times else "beam and plane"
    if triggers["fill"].notna().all():
        grouping = "fill"
    _draw_anomaly_counts(right, triggers, anomalies, grouping)
    return figure, (
        f"Left: each trigger's highest score, anomalous ones in orange. Right: anomalies by {grouping} and cluster."
    )


def _get_group_keys(table: pd.DataFrame, grouping: str) -> pd.Series:
    if grouping == "fill":
        return table["fill"]
    return table["time"].dt.date if grouping == "day" else "B" + table["beam"].astype(str) + table["plane"]


def _draw_anomaly_counts(axes: Axes, triggers: pd.DataFrame, anomalies: pd.DataFrame, grouping: str) -> None:
    """Draw a histogram stacked by cluster. Clusters beyond `_COLOUR_COUNT` are merged and grey."""
    groups = np.unique(_get_group_keys(triggers, grouping).to_numpy(object))
    counts = pd.crosstab(_get_group_keys(anomalies, grouping), anomalies["cluster"].clip(upper=_COLOUR_COUNT + 1))
    bottom, edges = np.zeros(len(groups)), np.arange(len(groups) + 1) - 0.5
    for cluster, cluster_counts in counts.reindex(groups, fill_value=0).items():
        colour = GREY if cluster > _COLOUR_COUNT else _get_cluster_colour(cluster)
        top = bottom + cluster_counts.to_numpy()
        axes.stairs(top, edges, baseline=bottom, fill=True, color=colour)
        bottom = top
    step = math.ceil(len(groups) / _MAX_TICK_LABELS)
    axes.set_xticks(np.arange(len(groups))[::step], list(map(str, groups[::step])), rotation=30, ha="right")
    axes.set(xlabel=grouping, ylabel="anomalous bunches", xlim=edges[[0, -1]], ylim=(0, max(1, 1.05 * bottom.max())))


@as_picture
def plot_dendrogram(linkage: np.ndarray, leaves: pd.DataFrame) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2, height=0.9 + 0.2 * len(leaves))
    layout = hierarchy.dendrogram(linkage, no_plot=True)
    for positions, heights in zip(layout["icoord"], layout["dcoord"], strict=True):
        left.plot(heights, np.array(positions) / 10, color=INK, lw=0.8)
    leaves = leaves.iloc[layout["leaves"]]
    for row, leaf in enumerate(leaves.itertuples()):
        envelope = np.asarray(leaf.envelope)
        y = row + 0.05 + 0.85 * envelope / (np.nan_to_num(envelope).max() or 1)
        right.plot(np.linspace(0, 1, len(envelope)), y, color=_get_cluster_colour(leaf.cluster), lw=1)
    left.set(xlabel="DTW distance", yticks=[], ylim=(0, len(leaves)), xlim=(1.05 * linkage[:, 2].max() or 1, 0))
    right.set(xlabel="fraction of the record", ylim=(0, len(leaves)), xlim=(0, 1))
    right.set_yticks(np.arange(len(leaves)) + 0.5, [f"cluster {label}" for label in leaves["cluster"]], size=8)
    for axes in (left, right):
        axes.spines["left"].set_visible(False)
    return figure, "The dendrogram of a few members of each cluster, and their envelopes, each scaled to its peak."


@as_picture
def plot_gallery(examples: pd.DataFrame) -> tuple[Figure, str]:
    figure, panels = create_gallery_panels(len(examples), height=1.75, bottom_margin=0.45)
    for axes, example in zip(panels, examples.itertuples(), strict=False):
        seconds = np.linspace(0, example.turns / REVOLUTIONS_PER_SECOND, len(example.envelope))
        axes.plot(seconds, example.envelope, color=_get_cluster_colour(example.cluster), lw=1)
        axes.set(xlabel="time (s)", ylabel="|dx| (counts)", ylim=(0, None), xlim=(0, seconds[-1]))
        axes.set_title(f"{format_label(example.file.rpartition('/')[2], 42)}: {example.slot}", size=7, loc="right")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return figure, "Members by file and slot, from the most typical to the least."
