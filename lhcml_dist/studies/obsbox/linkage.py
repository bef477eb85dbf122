"""Hierarchical clustering under DTW, with the distance matrix computed in tiles on the workers."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.cluster import hierarchy

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.oscillations import dtw
from lhcml_dist.runtime.tasks import Task, task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources

_TILE_SIZE = 64 * dtw.LANES
_MAX_REPRESENTATIVES = 4000
_MAX_GAP_CLUSTERS = 20


@dataclass(frozen=True)
class Curves:
    """Series of equal length, with the parameters `ends` and `radius` of `dtw.compute_distances`."""

    values: np.ndarray
    ends: np.ndarray
    radius: int

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> Curves:
        return replace(self, values=self.values[rows], ends=self.ends[rows])

    def compute_distances(self, other: Curves, upper: bool = False, device: str = "cpu") -> np.ndarray:
        """Return the DTW distances to `other`, normalised to a root mean square per point."""
        distances = dtw.compute_distances(
            self.values, other.values, self.radius, (self.ends, other.ends), upper, device
        )
        distances /= np.sqrt(self.values.shape[1])
        return distances


@task("obsbox.distances", version=1, resources=TaskResources(gpu=True), ignore=["device"])
def compute_distance_tile(rows: Curves, columns: Curves, upper: bool, device: str) -> Arrays:
    return {"distances": rows.compute_distances(columns, upper, device)}


@task("obsbox.nearest", version=1, resources=TaskResources(gpu=True), ignore=["device"])
def find_nearest_in_batch(curves: Curves, targets: Curves, device: str) -> Arrays:
    indices, min_distances = [], []
    for start in range(0, len(curves), _TILE_SIZE):
        distances = curves[start : start + _TILE_SIZE].compute_distances(targets, device=device)
        indices.append(distances.argmin(1))
        min_distances.append(distances.min(1))
    return {"index": np.concatenate(indices), "distance": np.concatenate(min_distances)}


@task("obsbox.linkage", version=1, ignore=["work", "device", "tile_keys"])
def link_curves(
    work: Work, tile_task: Task[..., Arrays], curves: Curves, method: str, device: str, tile_keys: list[str]
) -> Arrays:
    """Assemble the condensed distance matrix in the driver and link it. The tiles' keys are added to `tile_keys`."""
    count, units = len(curves), []
    offsets_by_key = defaultdict(list)  # identical tiles share one unit
    for top, left in combinations_with_replacement(range(0, count, _TILE_SIZE), 2):
        rows, columns, is_diagonal = curves[top : top + _TILE_SIZE], curves[left : left + _TILE_SIZE], top == left
        pair_count = len(rows) * len(columns) / (2 if is_diagonal else 1)
        units.append(tile_task.create_unit(rows, columns, is_diagonal, device, cost=pair_count))
        offsets_by_key[units[-1].key].append((top, left))
    condensed = np.empty(count * (count - 1) // 2)
    for unit, result in work.iterate_results("Distances", units):
        for top, left in offsets_by_key[unit.key]:
            for row, distances in enumerate(result["distances"], top):
                first_column = max(left, row + 1)
                start = row * count - row * (row + 3) // 2 - 1 + first_column
                upper_distances = distances[first_column - left :]
                condensed[start : start + len(upper_distances)] = upper_distances
    tile_keys.extend(offsets_by_key)
    return {"linkage": hierarchy.linkage(condensed, method)}


def compute_linkage(work: Work, curves: Curves, method: str, device: str) -> np.ndarray:
    """Return SciPy's linkage matrix. The distance tiles are cached only until it is."""
    tile_keys: list[str] = []
    work.record_versions(compute_distance_tile.get_versions())
    result = work.run_in_driver(link_curves.create_unit(work, compute_distance_tile, curves, method, device, tile_keys))
    work.store.discard(tile_keys)
    return result["linkage"]


def cut_dendrogram(linkage: np.ndarray, height: float | None, cluster_count: int | None) -> np.ndarray:
    """Return labels for `cluster_count` clusters; else cut at `height`; else at the largest gap between late merges."""
    if cluster_count is None and height is not None:
        return hierarchy.fcluster(linkage, height, "distance")
    if cluster_count is None:
        heights = linkage[-_MAX_GAP_CLUSTERS:, 2][::-1]
        cluster_count = 2 + int(np.argmax(heights[:-1] / np.maximum(heights[1:], 1e-30))) if len(heights) > 1 else 1
    return hierarchy.fcluster(linkage, cluster_count, "maxclust")


def select_representatives(values: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` row indices: a quarter by farthest-point sampling, to include rare shapes, and the rest random."""
    rng, squared_norms = np.random.default_rng(seed), np.square(values).sum(1)
    min_distances, selected = np.full(len(values), np.inf), [int(rng.integers(len(values)))]
    while len(selected) < count // 4:
        last = selected[-1]
        np.minimum(min_distances, squared_norms + squared_norms[last] - 2 * (values @ values[last]), out=min_distances)
        min_distances[last] = -np.inf
        selected.append(int(min_distances.argmax()))
    remaining = np.setdiff1d(np.arange(len(values)), selected)
    return np.sort([*selected, *rng.choice(remaining, count - len(selected), replace=False)])


def find_nearest(work: Work, stage: str, curves: Curves, targets: Curves, device: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each curve's nearest target, and the distance to it."""
    batch_size = max(_TILE_SIZE, 4 * _TILE_SIZE**2 // len(targets))
    batches = [curves[start : start + batch_size] for start in range(0, len(curves), batch_size)]
    units = [find_nearest_in_batch.create_unit(batch, targets, device, cost=len(batch)) for batch in batches]
    results = work.compute(stage, units)
    indices, distances = (np.concatenate([results[unit.key][name] for unit in units]) for name in ("index", "distance"))
    return indices, distances


def cluster_curves(
    work: Work,
    curves: Curves,
    method: str,
    height: float | None,
    cluster_count: int | None,
    exact_limit: int,
    seed: int,
    device: str,
) -> np.ndarray:
    """Return cluster labels from 1, in order of decreasing size. Beyond `exact_limit`, link only representatives."""
    if len(curves) < 2:
        return np.ones(len(curves), int)
    if len(curves) <= exact_limit:
        labels = cut_dendrogram(compute_linkage(work, curves, method, device), height, cluster_count)
    else:
        representatives = curves[select_representatives(curves.values, min(exact_limit, _MAX_REPRESENTATIVES), seed)]
        labels = cut_dendrogram(compute_linkage(work, representatives, method, device), height, cluster_count)
        labels = labels[find_nearest(work, "Nearest", curves, representatives, device)[0]]
    _, first_rows, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return 1 + np.argsort(np.lexsort((first_rows, -sizes)))[inverse]
