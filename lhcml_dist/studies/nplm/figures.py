"""The kernel test's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from lhcml_dist.learn.kernel.p_values import fit_chi2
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

_MAX_LABELLED_BATCHES = 30
_MAX_PLOTTED_Z = 8


@as_picture
def plot_batches(tests: pd.DataFrame) -> tuple[Figure, str]:
    show_names = len(tests) <= _MAX_LABELLED_BATCHES
    height, bottom_margin = (3.7, 1.3) if show_names else (2.9, 0.5)
    figure, (left, right) = create_panels(1, 2, height=height, bottom_margin=bottom_margin)
    positions, min_p = np.arange(1, len(tests) + 1), special.ndtr(-_MAX_PLOTTED_Z)
    colours, marker_size = np.where(tests["flagged"], ORANGE, BLUE), 28 if len(tests) < 200 else 7
    left.scatter(positions, tests["p_value"].clip(lower=min_p), c=colours, s=marker_size, clip_on=False)
    left.set(yscale="log", ylabel="p-value", ylim=(min(1e-3, max(min_p, tests["p_value"].min()) / 3), 1.5))
    left.minorticks_off()
    right.scatter(positions, tests["effect_size"], c=colours, s=marker_size, clip_on=False)
    right.set(ylabel="effect size", ylim=(0, None))
    for axes in (left, right):
        if show_names:
            axes.set_xticks(
                positions, [format_label(name, 24) for name in tests["batch"]], rotation=45, ha="right", size=8
            )
        else:
            axes.set_xlabel("batch, in the order of the tests table")
    return figure, (
        f"Flagged batches are orange; p-values below {min_p:.0e} are clipped. The effect size is roughly the "
        "typical relative difference between the densities: a large batch can be flagged for a trivial one."
    )


@as_picture
def plot_null_and_shares(toys: np.ndarray, t: float, features: pd.DataFrame) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2)
    _draw_null(left, toys, t)
    top_features = features.head(10)[::-1]
    right.set_position(right.get_position().shrunk(0.8, 1).translated(0.08, 0))
    right.barh(range(len(top_features)), top_features["share"], color=BLUE, height=0.7)
    right.set_yticks(range(len(top_features)), [format_label(name, 20) for name in top_features["feature"]])
    right.set(xlabel="share in the discrepancy", xlim=(0, 1))
    return figure, "Left: the null distribution of the test statistic. Right: each feature's share."


@as_picture
def plot_null(toys: np.ndarray) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, width=5.5)
    _draw_null(axes, toys, None)
    return figure, "The null distribution of the test statistic."


def _draw_null(axes: Any, toys: np.ndarray, t: float | None) -> None:
    counts, edges = np.histogram(toys, 40)
    axes.stairs(counts, edges, fill=True, color=GREY, label=f"{len(toys)} null toys")
    if dof := fit_chi2(toys):
        expected = len(toys) * np.diff(special.chdtr(dof, edges.clip(min=0)))
        axes.plot((edges[1:] + edges[:-1]) / 2, expected, color=BLUE, label=f"chi-square, {dof:.1f} dof")
    if t is not None:
        max_t = edges[-1] + (edges[-1] - edges[0]) / 2
        suffix = " (off scale)" if t > max_t else ""
        axes.axvline(min(t, max_t), color=ORANGE, label=f"observed, {t:.4g}{suffix}")
    axes.set(xlabel="t", ylabel="toys", yscale="log", ylim=(0.5, 20 * counts.max()))
    axes.minorticks_off()
    axes.legend(loc="upper center", ncols=2, columnspacing=1)


@as_picture
def plot_distributions(histograms: pd.DataFrame, names: list[str]) -> tuple[Figure, str]:
    column_count = min(len(names), 3 if len(names) <= 9 else 4)
    width = max(5.5, min(10.5, 3.5 * column_count))
    figure, upper_panels = create_gallery_panels(len(names), column_count, width=width, height=2.7)
    for top, name in zip(upper_panels, names, strict=False):
        histogram, box = histograms[histograms["feature"] == name], top.get_position()
        top.set_position((box.x0, box.y0 + 0.36 * box.height, box.width, 0.64 * box.height))
        _draw_feature(top, figure.add_axes(box.shrunk(1, 0.3).bounds), histogram, name)
    figure.legend(*upper_panels[0].get_legend_handles_labels(), loc="upper center", ncols=3, borderaxespad=0)
    return figure, (
        "Features in order of their share. The line is the reference times the density ratio of the converged fit; "
        "lower panels divide by the reference. Outer bins include underflow and overflow."
    )


def _draw_feature(top: Any, bottom: Any, histogram: pd.DataFrame, name: str) -> None:
    edges = np.append(histogram["low"], histogram["high"].iloc[-1])
    bin_centres, data = (edges[1:] + edges[:-1]) / 2, histogram["data"].to_numpy(float)
    reference_counts = np.where(histogram["reference"] > 0, histogram["reference"], np.nan)
    top.stairs(histogram["reference"], edges, fill=True, color=GREY, label="reference")
    bottom.plot(edges[[0, -1]], [1, 1], color=GREY)
    for axes, divisor in ((top, np.ones_like(reference_counts)), (bottom, reference_counts)):
        axes.stairs(
            histogram["reweighted"] / divisor, edges, baseline=None, color=ORANGE, lw=1.4, label="reweighted reference"
        )
        error_bars = np.column_stack([data - np.sqrt(data), data + np.sqrt(data), data * np.nan]) / divisor[:, None]
        axes.plot(bin_centres.repeat(3), error_bars.ravel(), color=INK, lw=0.7)
        axes.plot(bin_centres, data / divisor, ".", color=INK, ms=4, label="data")
        axes.set_xlim(edges[0], edges[-1])
        axes.yaxis.set_major_locator(MaxNLocator(3 if axes is top else 2))
        axes.yaxis.set_label_coords(-0.48 / (axes.get_position().width * axes.figure.get_figwidth()), 0.5)
    max_ratio = float(np.nan_to_num(histogram["reweighted"] / reference_counts).max())
    top.set(ylabel="events", xticks=[], ylim=(0, None))
    bottom.set(xlabel=format_label(name), ylabel="ratio", ylim=(0, np.clip(1.2 * max_ratio, 2, 6)))
    bottom.xaxis.set_major_locator(MaxNLocator(4))


@as_picture
def plot_scan(table: pd.DataFrame) -> tuple[Figure, str]:
    figure, axes = create_panels(table["sigma"].nunique(), 2)
    for (sigma, points), left, right in zip(table.groupby("sigma"), axes[::2], axes[1::2], strict=True):
        for penalty, curve in points.groupby("penalty"):
            left.errorbar(curve["centres"], curve["mean_t"], curve["error"], marker="o", ms=3, label=f"{penalty:g}")
            right.plot(curve["centres"], curve["rank"], marker="o", ms=3)
        left.set(xscale="log", xlabel="centres, M", ylabel="mean null t", title=f"sigma = {sigma:g}")
        right.set(xscale="log", xlabel="centres, M", ylabel="numerical rank, which sets the cost")
        left.legend(title="penalty", fontsize=8)
    return figure, "Choose M where mean t levels off, and the smallest stable penalty. Unstable points are omitted."
