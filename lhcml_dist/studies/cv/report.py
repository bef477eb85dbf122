"""The report of a cross-validation."""

from collections.abc import Mapping
from typing import Any

from lhcml_dist.model_selection.figures import build_comparison_section, build_feature_sections
from lhcml_dist.report.page import Page, Section, grid
from lhcml_dist.studies.base import Tables

_COMPARISON_HEADINGS = {
    "better": "Better",
    "worse": "Worse",
    "difference": "Difference",
    "p_corrected": "p, corrected",
    "p_tukey": "p, Tukey",
}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    metric, classes = summary["metric"], summary["classes"]
    task = f"{len(classes)} classes" if classes else "regression"
    if len(classes) == 2:
        task += f", of which '{classes[1]}' is positive"
    introduction = f"{summary['repeats']} x {summary['folds']} folds of {summary['rows']:,} rows; {task}."
    comparison = build_comparison_section(tables, metric, summary["method"] == "paper")
    sections = [Section(comparison.title, [introduction, *comparison.blocks]), *build_feature_sections(tables, metric)]
    if len(tables["comparisons"]):
        sections.append(Section("Pairs", [grid(tables["comparisons"], _COMPARISON_HEADINGS)]))
    return Page("Cross-validation", False, sections)
