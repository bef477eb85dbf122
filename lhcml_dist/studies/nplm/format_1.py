"""Migration of a format-1 calibration: its content, and the cache keys of its stored toys.

Format 1 drew toys with another random generator, so its p-values can be reproduced only from the stored toys.
"""

import json
from typing import Any

import numpy as np

from lhcml_dist.store.artifacts import Content
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.studies.nplm.reference import Reference, ReferenceSubset

_ALGORITHM_VERSION, _TOYS_PER_UNIT = 1, 100


def migrate_calibration(version: int, members: Content) -> Content:
    """Convert the members of a format-1 archive. It has no weight column, which is in the run's manifest."""
    record = json.loads(members["record"].item())
    return {
        "model": record["design"],
        "reader": record["reader"] | {"weights": None},
        "events": members["events"],
        "weights": members.get("weights"),
        "centres": members.get("centres"),
        "reference_size": record["reference_size"],
        "toys": record["toys"],
        "max_toys": record["max_toys"],
        "toys_per_unit": _TOYS_PER_UNIT,
        "size_step": record["size_step"],
        "batch_size": record["usual_size"],
        "is_format_1": True,
    }


class Format1Keys:
    """The names under which format 1 stored toys. Nothing that they hash may change."""

    def __init__(self, design: dict[str, Any], reference: Reference, centres: np.ndarray | None) -> None:
        self._design, self._reference, self._centres = design, reference, centres
        self._setup_keys: dict[ReferenceSubset, str] = {}

    def compute_toys_key(self, toy_size: float, start: int, count: int) -> str:
        subset = self._reference.get_subset(toy_size)
        if subset not in self._setup_keys:
            stored_split = {"null": subset.split.null, "fitted": subset.split.fit_rows, "rows": subset.split.total_rows}
            subset_key = compute_digest(stored_split, subset.events, subset.weights)
            self._setup_keys[subset] = compute_digest(_ALGORITHM_VERSION, self._design, subset_key, self._centres, None)
        return compute_digest(self._setup_keys[subset], "toys", (toy_size, start, count))
