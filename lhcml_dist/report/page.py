"""The elements of a report, and their rendering to HTML. All text is escaped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Picture:
    """A figure, as a data URI."""

    uri: str
    caption: str


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells. `grid` builds one from a DataFrame."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    caption: str
    links: Sequence[str] = ()
    """The link target of each row's first cell, relative to the page."""


@dataclass(frozen=True)
class Section:
    """A titled part of a report.

    Parameters
    ----------
    title : str
    blocks : sequence of str, Picture or Grid
        Paragraphs, figures and tables, in order.
    """

    title: str
    blocks: Sequence[str | Picture | Grid]


@dataclass(frozen=True)
class Page:
    """A study's report. The verdict, notes and settings are added when it is rendered.

    Parameters
    ----------
    title : str
    alert : bool
        Whether the verdict needs attention.
    sections : list of Section
    """

    title: str
    alert: bool
    sections: list[Section] = field(default_factory=list)


def grid(
    frame: pd.DataFrame, headings: Mapping[str, str], caption: str = "", max_rows: int = 50, digits: int = 3
) -> Grid:
    """Format the first rows of a DataFrame as a table of a report.

    Parameters
    ----------
    frame : DataFrame
    headings : mapping
        The heading of each column to show.
    caption : str
    max_rows : int
    digits : int
        Significant digits of floating-point numbers.

    Returns
    -------
    Grid
    """
    visible = frame[list(headings)].head(max_rows)
    if len(frame) > max_rows:
        caption = f"{caption} The first {max_rows} of {len(frame):,} rows.".strip()
    rows = [[format_cell(value, digits) for value in row] for row in visible.itertuples(index=False)]
    return Grid(list(headings.values()), rows, [dtype.kind in "iuf" for dtype in visible.dtypes], caption)


def format_cell(value: Any, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.{digits}g}"
    return "" if value is None else str(value)


def describe_set_aside(entry: Mapping[str, str]) -> str:
    return entry["reason"] if entry["input"] in entry["reason"] else f"{entry['input']}: {entry['reason']}"


def render_run_report(page: Page, summary: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """Render a run's report.html."""
    set_aside = list(map(describe_set_aside, summary["set_aside"]))
    footer = (
        f"lhcml_dist {manifest['versions']['lhcml_dist']}, study {manifest['study']}: {summary['units']['computed']} "
        f"units computed and {summary['units']['reused']} reused ({summary['engine']}) in {summary['seconds']:.1f} s. "
        f"Tables: {', '.join(summary['tables'])}."
    )
    lists = {"Inputs were set aside": set_aside, "Notes on the input": summary["notes"]}
    return render_page(page, summary["verdict"], lists, manifest["settings"], footer)


def render_page(
    page: Page, verdict: str, lists: Mapping[str, Sequence[str]], settings: Mapping[str, Any], footer: str
) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("page.html")
    return template.render(page=page, verdict=verdict, lists=lists, settings=settings, footer=footer)
