"""The clustering stage: cluster labels, cluster names, and the examples that the report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.oscillations import bursts
from lhcml_dist.studies.obsbox.catalogue import Catalogue
from lhcml_dist.studies.obsbox.cluster_names import NamedShapes
from lhcml_dist.studies.obsbox.detection import Detections
from lhcml_dist.studies.obsbox.linkage import Curves, cluster_curves, find_nearest, select_representatives
from lhcml_dist.studies.obsbox.saved_clusters import SavedClusters

_SHAPE_RADIUS = 4
_LINKAGE_METHODS = {"excursion": "average", "paper": "complete"}
_MAX_SAVED_REPRESENTATIVES = 2000
_EXAMPLES_PER_CLUSTER, _MAX_GALLERY_CLUSTERS, _MAX_DENDROGRAM_LEAVES = 6, 40, 36


@dataclass(frozen=True)
class Clusterer:
    """The clustering of one run's anomalies. `cut` is the setting of that name."""

    work: Work
    method: str
    cut: float
    device: str
    shapes: Curves
    """The bursts' shapes, which determine names and examples."""
    curves: Curves
    """The series that `method` clusters."""

    @classmethod
    def from_detections(cls, work: Work, detections: Detections, method: str, cut: float, device: str) -> Clusterer:
        values, is_truncated = bursts.complete_truncated_bursts(
            detections.shapes, detections.durations, detections.is_truncated
        )
        # Only a truncated start is open. With an open end, DTW would ignore the fall of a plateau.
        curves = shapes = Curves(values, is_truncated * np.array([_SHAPE_RADIUS, 0]), _SHAPE_RADIUS)
        if method == "paper":
            curves = Curves(detections.envelopes, np.zeros_like(shapes.ends), detections.envelopes.shape[1])
        return cls(work, method, cut, device, shapes, curves)

    def fit(self, cluster_count: int | None, exact_limit: int, seed: int) -> tuple[np.ndarray, SavedClusters | None]:
        """Return each anomaly's label, and the clusters' representatives if there is any anomaly."""
        height, linkage_method = None if self.method == "paper" else self.cut, _LINKAGE_METHODS[self.method]
        labels = cluster_curves(
            self.work, self.curves, linkage_method, height, cluster_count, exact_limit, seed, self.device
        )
        if not len(labels):
            return labels, None
        rows = np.arange(len(labels))
        if len(rows) > _MAX_SAVED_REPRESENTATIVES:
            first_members = np.unique(labels, return_index=True)[1]
            rows = np.union1d(
                select_representatives(self.curves.values, _MAX_SAVED_REPRESENTATIVES, seed), first_members
            )
        shapes = self.shapes[rows]
        return labels, SavedClusters(self.method, labels[rows], self.curves.values[rows], shapes.values, shapes.ends)

    def assign_labels(self, saved: SavedClusters) -> np.ndarray:
        """Return the label of each anomaly's nearest representative, or -1 if that is farther than `cut`."""
        if not len(self.curves):
            return np.empty(0, int)
        ends, max_distance = (np.zeros_like(saved.ends), np.inf) if self.method == "paper" else (saved.ends, self.cut)
        targets = Curves(saved.values, ends, self.curves.radius)
        indices, distances = find_nearest(self.work, "Nearest", self.curves, targets, self.device)
        return np.where(distances <= max_distance, saved.labels[indices], -1)

    def assign_names(
        self, labels: np.ndarray, saved: SavedClusters | None, named_shapes: Sequence[NamedShapes]
    ) -> pd.Series:
        """Name each anomaly after the nearest named shape or, if none is within `cut`, after its cluster's majority."""
        names = self._match_names(self.shapes, named_shapes)
        if saved is None:
            return names
        representative_names = self._match_names(Curves(saved.shapes, saved.ends, _SHAPE_RADIUS), named_shapes)
        cluster_names = representative_names.groupby(saved.labels).agg(_find_majority_name)
        return names.fillna(pd.Series(labels).map(cluster_names)).astype("str")

    def build_tables(
        self, anomalies: pd.DataFrame, catalogue: Catalogue
    ) -> tuple[dict[str, pd.DataFrame], Mapping[int, np.ndarray]]:
        """Return the stage's tables and, by cluster label, the shapes of the examples in `gallery`."""
        clusters = _summarize_clusters(anomalies)
        examples = {
            label: _select_examples(self.shapes.values, anomalies, label)
            for label in clusters["cluster"].head(_MAX_GALLERY_CLUSTERS)
        }
        example_rows = np.concatenate([np.empty(0, int), *examples.values()])
        gallery = _build_gallery(anomalies.iloc[example_rows], catalogue)
        leaves = self.curves[example_rows[gallery["leaf"]]]
        linkage = np.empty((0, 4))
        if len(leaves) > 1:
            condensed = leaves.compute_distances(leaves)[np.triu_indices(len(leaves), 1)]
            linkage = hierarchy.linkage(condensed, _LINKAGE_METHODS[self.method])
        dendrogram = pd.DataFrame(linkage, columns=["left", "right", "height", "leaves"])
        tables = {"anomalies": anomalies, "clusters": clusters, "gallery": gallery, "dendrogram": dendrogram}
        return tables, {label: self.shapes.values[rows] for label, rows in examples.items()}

    def _match_names(self, shapes: Curves, named_shapes: Sequence[NamedShapes]) -> pd.Series:
        if not named_shapes or not len(shapes):
            return pd.Series([None] * len(shapes), dtype="str")
        values = np.vstack([entry.shapes for entry in named_shapes])
        names = np.array([entry.name for entry in named_shapes for _ in entry.shapes], object)
        targets = Curves(values, np.zeros((len(values), 2), int), _SHAPE_RADIUS)
        indices, distances = find_nearest(self.work, "Names", shapes, targets, "cpu")
        return pd.Series(names[indices], dtype="str").where(distances <= self.cut)


def _find_majority_name(names: pd.Series) -> str | None:
    counts = names.value_counts()
    return counts.index[0] if len(counts) and 2 * counts.iloc[0] > len(names) else None


def _summarize_clusters(anomalies: pd.DataFrame) -> pd.DataFrame:
    table = anomalies.groupby("cluster", as_index=False).agg(
        name=("name", _find_majority_name),
        bunches=("slot", "size"),
        triggers=("file", "nunique"),
        peak=("peak", "median"),
        growth_time_s=("growth_time_s", lambda times: times.median() if times.notna().mean() > 0.5 else np.nan),
    )
    return table.astype({"name": "str", "growth_time_s": float})


def _select_examples(shapes: np.ndarray, anomalies: pd.DataFrame, label: int) -> np.ndarray:
    """Return rows of a cluster in order of distance from its median shape, from different triggers if it has three."""
    rows = np.flatnonzero(anomalies["cluster"] == label)
    squared_distances = np.square(shapes[rows] - np.median(shapes[rows], axis=0)).sum(1)
    rows = rows[np.argsort(squared_distances, kind="stable")]
    first_of_each_file = rows[~anomalies["file"].iloc[rows].duplicated().to_numpy()]
    if len(first_of_each_file) >= 3:
        rows = first_of_each_file
    return rows[np.unique(np.linspace(0, 0.95 * len(rows), _EXAMPLES_PER_CLUSTER).astype(int))]


def _build_gallery(examples: pd.DataFrame, catalogue: Catalogue) -> pd.DataFrame:
    """Add each example's envelope. `leaf` marks those in the dendrogram, taken from the clusters round-robin."""
    gallery = examples[["cluster", "file", "slot", "series"]].reset_index(drop=True)
    series_indices = gallery["series"].to_numpy()
    gallery["envelope"] = list(catalogue.read_envelopes(series_indices))
    gallery["turns"] = catalogue.turn_counts[catalogue.find_records(series_indices)]
    leaf_rows = np.argsort(gallery.groupby("cluster").cumcount(), kind="stable")[:_MAX_DENDROGRAM_LEAVES]
    gallery["leaf"] = gallery.index.isin(leaf_rows)
    return gallery
