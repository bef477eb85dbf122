"""The report page of the collimator study."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.learn.traces.spikes import WINDOW_SECONDS
from lhcml_dist.model_selection.figures import (
    build_comparison_section,
    build_feature_sections,
    plot_precision_and_recall,
)
from lhcml_dist.report.figures import BLUE, ORANGE, as_picture, create_gallery_panels, create_panels, format_label
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_CAMPAIGN_HEADINGS = {
    "mode": "Beams",
    "minutes": "Minutes",
    "jaws_aligned": "Jaws aligned",
    "false_alignments": "False alignments",
    "centre_error_um": "Centre error (\u00b5m)",
    "sigma_error": "Beam size error",
    "angle_error_urad": "Angle error (\u00b5rad)",
}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    sections = [Section("Stops", [_plot_examples(tables["examples"])])] if "examples" in tables else []
    if "holdout" in tables:
        curve = plot_precision_and_recall(
            tables["holdout"]["label"], tables["holdout"]["score"], summary["threshold"] or 0.5
        )
        sections += [
            Section("Held-out stops", [curve]),
            build_comparison_section(tables, "precision", summary["method"] == "paper"),
        ]
        sections += build_feature_sections(tables, "precision")
    if "campaigns" in tables:
        caption = "Errors are root mean squares against the simulated truth."
        table = grid(tables["campaigns"], _CAMPAIGN_HEADINGS, caption)
        sections.append(Section("Simulated alignment", [table, _plot_alignment_errors(tables["alignment"])]))
    return Page("Collimator alignment", False, sections)


@as_picture
def _plot_examples(examples: pd.DataFrame) -> tuple[Figure, str]:
    figure, panels = create_gallery_panels(len(examples), height=2.1)
    for axes, stop in zip(panels, examples.itertuples(), strict=False):
        axes.plot(WINDOW_SECONDS, stop.losses, color=ORANGE if stop.spike else BLUE, lw=0.6)
        axes.set(xlabel="time from the peak (s)", ylabel="losses, as logged")
        title = f"{format_label(stop.collimator, 18)} {stop.time:%H:%M:%S}: {stop.score:.2f}"
        axes.set_title(title, size=8, loc="right")
    return (
        figure,
        "The stops with the highest scores, those nearest the threshold, and the lowest. Spikes are orange.",
    )


@as_picture
def _plot_alignment_errors(alignment: pd.DataFrame) -> tuple[Figure, str]:
    figure, (centre_axes, angle_axes) = create_panels(1, 2)
    for (mode, rows), colour in zip(alignment.groupby("mode"), (ORANGE, BLUE), strict=True):
        centre_axes.plot(rows["centre"], rows["centre_error_um"], "o", color=colour, ms=4, label=mode)
        angle_axes.plot(rows["angle"], rows["angle_error_urad"], "o", color=colour, ms=4)
    centre_axes.set(xlabel="measured centre (mm)", ylabel="error (\u00b5m)")
    angle_axes.set(xlabel="measured angle (mrad)", ylabel="error (\u00b5rad)")
    centre_axes.legend()
    return figure, "Each simulated collimator's centre and optimal angle."
