"""The tasks that workers run. Importing this module does not import torch.

Their results depend on the device and on torch's version only through rounding, so neither is in the cache keys.
"""

from typing import TYPE_CHECKING

import numpy as np

from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.nplm.design import ModelConfig, ReferenceSplit

if TYPE_CHECKING:
    from lhcml_dist.studies.nplm.reference_model import ReferenceModel

_GPU = TaskResources(gpu=True)


@task("nplm.reference_model", version=1, ignore=["events", "weights", "device", "cache_bytes"])
def build_reference_model(
    config: ModelConfig,
    split: ReferenceSplit,
    content_key: str,
    events: np.ndarray,
    weights: np.ndarray | None,
    centres: np.ndarray | None,
    pooled_batch: np.ndarray | None,
    device: str,
    cache_bytes: int,
) -> ReferenceModel:
    """In the cache key, `content_key` replaces `events` and `weights`, which are too large to hash for each batch."""
    from lhcml_dist.studies.nplm.reference_model import ReferenceModel

    return ReferenceModel(config, split, events, weights, centres, pooled_batch, device=device, cache_bytes=cache_bytes)


@task("nplm.toys", version=1, resources=_GPU)
def fit_toys(model: ReferenceModel, toy_size: float, start: int, count: int) -> Arrays:
    return model.fit_toys(toy_size, start, count)


@task("nplm.batch", version=1, resources=_GPU)
def fit_batch(model: ReferenceModel, batch: np.ndarray | None) -> Arrays:
    return model.fit_batch(batch)


@task("nplm.histograms", version=1, resources=_GPU)
def reweight_reference(model: ReferenceModel, batch: np.ndarray | None, sigma_index: int) -> Arrays:
    return model.reweight_reference(batch, sigma_index)


@task("nplm.scan_point", version=1, resources=_GPU)
def fit_scan_point(model: ReferenceModel, toy_size: float, toy_count: int) -> Arrays:
    """Fit toys and return each width's rank. `t` is NaN if a fit does not converge."""
    try:
        t = model.fit_toys(toy_size, 0, toy_count)["t"]
    except ArithmeticError:
        t = np.full((toy_count, len(model.sigmas)), np.nan)
    ranks = [model.get_model(index).basis.rank for index in range(len(model.sigmas))]
    return {"t": t, "sigma": np.array(model.sigmas), "rank": np.array(ranks)}
