"""Matplotlib figures in the report's style, drawn without pyplot's global state."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from lhcml_dist.report.page import Picture

BLUE, ORANGE, GREY, INK = "#2563a8", "#d9590f", "#b9c2cd", "#1c2430"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.titley": 1.0,  # a fixed position avoids a pass over every tick
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "lhcml",
    "text.usetex": False,
}


def as_picture[**Arguments](draw: Callable[Arguments, tuple[Figure, str]]) -> Callable[Arguments, Picture]:
    """Decorate a function that returns a figure and its caption, so that it returns a Picture."""

    @wraps(draw)
    def render_picture(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
            figure, caption = draw(*args, **kwargs)
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
        return Picture("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), caption)

    return render_picture


def create_panels(
    rows: int, columns: int, width: float = 10.5, height: float = 2.9, bottom_margin: float = 0.5
) -> tuple[Figure, Any]:
    """Return a figure and a flat list of axes, with sizes in inches. Fixed margins are faster than a layout engine."""
    figure = Figure(figsize=(width, rows * height))
    panel_size = width / columns - 0.83, height - bottom_margin - 0.3
    axes = [
        figure.add_axes(
            (
                (column + 0.68 * columns / width) / columns,
                (rows - 1 - row + bottom_margin / height) / rows,
                panel_size[0] / width,
                panel_size[1] / (rows * height),
            )
        )
        for row in range(rows)
        for column in range(columns)
    ]
    return figure, axes


def create_gallery_panels(count: int, columns: int = 3, **sizes: float) -> tuple[Figure, Any]:
    """Return a figure with `count` axes, in as many rows as needed."""
    figure, axes = create_panels(-(-count // columns), columns, **sizes)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def set_log_scale(axes: Any, axis_names: str) -> None:
    """`axis_names` is x, y or xy. Ticks are plain numbers, and stay readable over less than a decade."""
    for name in axis_names:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(
            MaxNLocator(4) if high < 6 * low else LogLocator(subs=(1, 3) if high < 500 * low else (1,))
        )
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def format_label(text: object, max_length: int = 40) -> str:
    """Truncate a user's text, and escape it so that matplotlib does not parse it as mathtext."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    return (printable if len(printable) <= max_length else "\u2026" + printable[1 - max_length :]).replace("$", r"\$")
