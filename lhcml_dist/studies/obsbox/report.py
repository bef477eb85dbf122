"""The ObsBox report, built from the summary and the tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lhcml_dist.report.page import Grid, Page, Picture, Section, grid
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.obsbox import figures

_MAX_GALLERIES = 16
_CLUSTER_HEADINGS = {
    "cluster": "Cluster",
    "name": "Name",
    "bunches": "Bunches",
    "triggers": "Triggers",
    "peak": "Median peak |dx|",
    "growth_time_s": "Median growth time (s)",
}
_ANOMALY_HEADINGS = {
    "file": "File",
    "slot": "Slot",
    "score": "Score",
    "cluster": "Cluster",
    "peak": "Peak |dx|",
    "onset_s": "Onset (s)",
    "growth_time_s": "Growth time (s)",
}
_INPUT_HEADINGS = {
    "beam": "Beam",
    "plane": "Plane",
    "triggers": "Triggers",
    "empty": "With no bunch",
    "bunches": "Bunches",
}


def page(summary: Mapping[str, Any], tables: Tables) -> Page:
    sections = []
    if len(tables.get("clusters", ())):
        sections.append(_build_cluster_section(tables["clusters"], tables["gallery"], tables["dendrogram"]))
    if len(tables.get("scores", ())):
        pictures = [
            figures.plot_history(tables["triggers"], tables["anomalies"]),
            figures.plot_scores(tables["scores"], tables["variance"], summary["method"]),
        ]
        sections.append(Section("Detection", pictures))
    if summary.get("anomalies"):
        sections.append(_build_anomaly_section(tables["anomalies"], is_clustered="clusters" in tables))
    for cluster in tables.get("clusters", pd.DataFrame()).head(_MAX_GALLERIES).itertuples():
        examples = tables["gallery"][tables["gallery"]["cluster"] == cluster.cluster]
        title = f"Cluster {cluster.cluster}" + (f": {cluster.name}" if pd.notna(cluster.name) else "")
        sections.append(Section(title, [figures.plot_gallery(examples)]))
    sections.append(_build_input_section(tables["triggers"]))
    return Page("Instabilities in ObsBox triggers", bool(summary.get("anomalies")), sections)


def _build_cluster_section(clusters: pd.DataFrame, gallery: pd.DataFrame, dendrogram: pd.DataFrame) -> Section:
    caption = "To name a cluster, edit names.yaml beside this page and run the job again."
    blocks: list[Grid | Picture] = [grid(clusters, _CLUSTER_HEADINGS, caption, 25)]
    if len(dendrogram):
        blocks.append(figures.plot_dendrogram(dendrogram.to_numpy(copy=True), gallery[gallery["leaf"]]))
    return Section("Clusters", blocks)


def _build_anomaly_section(anomalies: pd.DataFrame, is_clustered: bool) -> Section:
    rows = anomalies.sort_values("score", ascending=False, kind="stable").drop_duplicates(["file", "beam", "plane"])
    rows["file"] = rows["file"].str.rpartition("/")[2]
    headings = {column: text for column, text in _ANOMALY_HEADINGS.items() if is_clustered or column != "cluster"}
    return Section("Anomalous triggers", [grid(rows, headings, "The bunch with the highest score in each.", 25)])


def _build_input_section(triggers: pd.DataFrame) -> Section:
    groups = triggers.assign(empty=triggers["bunches"] == 0).groupby(["beam", "plane"], as_index=False)
    counts = groups.agg(triggers=("file", "size"), empty=("empty", "sum"), bunches=("bunches", "sum"))
    return Section("Input", [grid(counts, _INPUT_HEADINGS)])
