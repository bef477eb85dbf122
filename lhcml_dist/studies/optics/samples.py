"""Generates rings with random errors, in blocks."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from lhcml_dist import memory_budget
from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError
from lhcml_dist.learn.optics.lattice import Lattice, OpticsChange, compute_optics_change
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources

_BLOCK_SIZE = 2000
_TRUNCATION_SIGMAS = 3.0
_BATCH_ELEMENTS = {"cpu": 200_000, "cuda": 4_000_000}
"""Samples times magnets in one batch."""


class Samples(NamedTuple):
    errors: np.ndarray
    """Errors of K1L, as (sample, magnet)."""
    optics: OpticsChange


@task("optics.samples", version=1, resources=TaskResources(gpu=True), ignore=["device"])
def generate_block(
    lattice: Lattice, sigma: np.ndarray, seed: int, block_index: int, sample_count: int, device: str
) -> Arrays:
    """Return truncated normal `errors` and the fields of their `OpticsChange`, which are NaN for unstable rings."""
    import torch

    bounds = special.ndtr([-_TRUNCATION_SIGMAS, _TRUNCATION_SIGMAS])
    quantiles = np.random.default_rng([seed, block_index]).uniform(*bounds, size=(sample_count, len(sigma)))
    errors = (torch.special.ndtri(torch.from_numpy(quantiles)).numpy() * sigma).astype(np.float32)
    device_lattice = lattice.to_tensors(torch, device)
    batch_size = max(1, memory_budget.scale_to_budget(_BATCH_ELEMENTS[device]) // len(sigma))
    batches = [
        [tensor.cpu().numpy() for tensor in compute_optics_change(device_lattice, batch.to(device), torch)]
        for batch in torch.from_numpy(errors).split(batch_size)
    ]
    return {"errors": errors, **OpticsChange(*map(np.concatenate, zip(*batches, strict=True)))._asdict()}


def generate_samples(
    work: Work, lattice: Lattice, sigma: np.ndarray, sample_count: int, seed: int, device: str, task_memory: int
) -> Samples:
    """Generate `sample_count` rings, and return the stable ones. Raise InputError if they are fewer than half."""
    resources = TaskResources(gpu=True, memory=task_memory)
    block_sizes = [min(_BLOCK_SIZE, sample_count - start) for start in range(0, sample_count, _BLOCK_SIZE)]
    units = [
        generate_block.create_unit(lattice, sigma, seed, index, size, device, resources=resources)
        for index, size in enumerate(block_sizes)
    ]
    blocks = work.compute("Samples", units)
    arrays = {
        name: np.concatenate([blocks[unit.key][name] for unit in units]) for name in ("errors", *OpticsChange._fields)
    }
    is_stable = np.isfinite(arrays["phase"]).all((1, 2))
    if is_stable.mean() < 0.5:
        raise InputError(
            f"spread: errors of this size make {1 - is_stable.mean():.0%} of the rings unstable. Lower it."
        )
    return Samples(
        arrays["errors"][is_stable], OpticsChange(*(arrays[name][is_stable] for name in OpticsChange._fields))
    )


def save_samples(path: Path, samples: Samples, magnet_names: Iterable[str], monitor_names: Iterable[str]) -> None:
    """Write a Zarr store for xarray."""
    import xarray

    variables = {
        "dk1l": (("sample", "magnet"), samples.errors),
        "phase": (("sample", "plane", "monitor"), samples.optics.phase),
        "beating": (("sample", "plane", "monitor"), samples.optics.beating),
        "dispersion": (("sample", "monitor"), samples.optics.dispersion),
        "tune": (("sample", "plane"), samples.optics.tune),
    }
    labels = {"magnet": magnet_names, "monitor": monitor_names, "plane": ["x", "y"]}
    coordinates = {dimension: np.array(names, object) for dimension, names in labels.items()}
    xarray.Dataset(variables, coordinates).to_zarr(path, mode="w", consolidated=False)
