"""Units of work, and the cache of their results."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lhcml_dist.store.arrays import Arrays, load_arrays, save_arrays

FAILED = "_failed"
"""A result with this member describes a failure. It is returned but never cached, so the next run retries the unit."""


@dataclass(frozen=True)
class TaskResources:
    """What one unit needs while it runs.

    Parameters
    ----------
    cpus : int
        Cores.
    gpu : bool
        Whether it needs a GPU worker when the job runs on GPUs.
    memory : int
        Peak bytes of its worker process. 0 means that the plan's `Needs.worker_memory` covers it.
    """

    cpus: int = 1
    gpu: bool = False
    memory: int = 0


@dataclass(frozen=True)
class Setup:
    """State that a worker builds once, as `build(*args)`, and keeps while its units have the same `key`."""

    key: str
    build: Callable[..., Any]
    args: tuple[Any, ...]
    """An argument that is an array is sent to a cluster once, however many setups use it."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Versions of the task and libraries that shape the state."""


@dataclass(frozen=True, eq=False)
class Unit:
    """One call of a pure function, whose result is cached. `Task.create_unit` builds one with a derived key.

    Parameters
    ----------
    key : str
        Cache key, which must change whenever the result would. It is used as a file name.
    function : callable
        Called as `function(*args)`, or `function(state, *args)` with a `setup`. Returns a dict of arrays.
    args : tuple
        Its arguments.
    setup : Setup, optional
        State shared with other units.
    cost : float
        Work relative to the other units of a stage, for the estimate of the remaining time.
    cache_result : bool
        False for a unit that stores its own result, as a Zarr segment.
    timeout : float, optional
        Seconds after which its worker is killed. This needs Ray.
    input_paths : tuple of str
        Files that it opens, which are transferred with it where there is no shared filesystem.
    resources : TaskResources, optional
        Default: one of the workers that the plan's `Needs` describe.
    versions : mapping
        Versions of the tasks and libraries that shape the result, which the run's summary records.
    """

    key: str
    function: Callable[..., Arrays]
    args: tuple[Any, ...]
    setup: Setup | None = None
    cost: float = 1.0
    cache_result: bool = True
    timeout: float | None = None
    input_paths: tuple[str, ...] = ()
    resources: TaskResources | None = None
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def setup_key(self) -> str | None:
        return self.setup.key if self.setup else None

    @property
    def needs_gpu(self) -> bool:
        """Whether only a GPU worker may run it, in a pool that has some."""
        return self.resources is None or self.resources.gpu


@dataclass(frozen=True)
class UnitStore:
    """Cached results, one NumPy archive for each key."""

    directory: Path

    def get(self, key: str) -> Arrays | None:
        return load_arrays(self.directory / f"{key}.npz")

    def put(self, key: str, arrays: Arrays) -> None:
        if FAILED not in arrays:
            save_arrays(self.directory / f"{key}.npz", arrays)

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.directory / f"{key}.npz").unlink(missing_ok=True)
