"""The artifact clusters.npz: labelled representatives, to which later anomalies can be assigned."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lhcml_dist.store.artifacts import ArtifactSchema, Content

_STORED_ARRAYS = ("labels", "values", "shapes", "ends")


@dataclass(frozen=True)
class SavedClusters:
    """Each array has a row per representative."""

    method: str
    labels: np.ndarray
    values: np.ndarray
    """The series that `method` compares: burst shapes or envelopes."""
    shapes: np.ndarray
    ends: np.ndarray
    """The open ends of `shapes`, as in `dtw.compute_distances`."""

    def save(self, path: Path) -> None:
        CLUSTERS_SCHEMA.save(path, {"method": self.method, **{key: getattr(self, key) for key in _STORED_ARRAYS}})


def _migrate_clusters(version: int, members: Content) -> Content:
    """Convert format 1, which has a member per field."""
    return {"method": members["method"].item(), **{key: members[key] for key in _STORED_ARRAYS}}


CLUSTERS_SCHEMA = ArtifactSchema("clustering", 1, "clusters.npz", _migrate_clusters)


def load_clusters(path: Path) -> SavedClusters:
    with CLUSTERS_SCHEMA.open(path, "clustering") as content:
        return SavedClusters(**content)
