"""The plot of a stage's readings against its partitions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lhcml_dist.campaign.history import LedgerRow
from lhcml_dist.report.figures import BLUE, ORANGE, as_picture, create_panels, format_label

_MIN_P_VALUE = 1e-8
_MAX_VECTOR_POINTS = 500


@as_picture
def plot_trend(rows: Sequence[LedgerRow], measure: str, is_test: bool) -> tuple[Figure, str]:
    """Plot each test's p-value, or else each partition's total."""
    rows = [row for row in rows if row.state == "done" and row.value is not None]
    days = {row.partition: row.day for row in rows}
    indices = {partition: index for index, partition in enumerate(days)}
    x, y = np.array([indices[row.partition] for row in rows], int), np.array([row.value for row in rows], float)
    has_finding = np.array([bool(row.finding) for row in rows], bool)
    figure, (axes,) = create_panels(1, 1, height=2.6, bottom_margin=0.6)
    if is_test:
        y = y.clip(_MIN_P_VALUE)
        axes.set(yscale="log", ylim=(min(1e-3, y.min(initial=1) / 3), 2))
        caption = f"One point per test. Values below {_MIN_P_VALUE:g} are clipped."
    else:
        y, has_finding = np.bincount(x, y, len(days)), np.bincount(x, has_finding, len(days)) > 0
        x = np.arange(len(days))
        caption = "One point per partition."
    colors, is_rasterized = np.where(has_finding, ORANGE, BLUE), len(x) > _MAX_VECTOR_POINTS
    if not is_test:
        axes.vlines(x, 0, y, colors, linewidth=1, rasterized=is_rasterized)
    axes.scatter(x, y, 22 if len(x) < 200 else 6, colors, linewidths=0, rasterized=is_rasterized)
    tick_values = MaxNLocator(7, integer=True).tick_values(0, max(1, len(days) - 1))
    ticks = [int(tick) for tick in tick_values if 0 <= tick < len(days)]
    partitions_and_days = list(days.items())
    axes.set_xticks(ticks, [_format_tick(*partitions_and_days[tick]) for tick in ticks])
    axes.set(ylabel=measure, xlim=(-0.04 * len(days) - 0.3, 1.04 * len(days) - 0.7))
    return figure, f"{caption} Orange marks a finding."


def _format_tick(partition: str, day: str) -> str:
    label = format_label(partition, 18)
    return label if day == partition else f"{label}\n{day}"
