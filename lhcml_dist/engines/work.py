"""Runs the units that are not cached. Resuming, extending and retrying a job all follow from this."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache

from lhcml_dist.engines.dask_pool import DaskPool
from lhcml_dist.engines.ray_pool import RayPool
from lhcml_dist.engines.resources import Pool, fit_pool
from lhcml_dist.engines.site import Outcomes, Site
from lhcml_dist.engines.threads import limit_threads
from lhcml_dist.engines.worker import Failure, Worker
from lhcml_dist.errors import InputError, RunError
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.dependencies import DEPENDENCIES, are_unchanged
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.units import FAILED, Unit, UnitStore

_ENGINES: dict[str, type[RayPool | DaskPool]] = {"ray": RayPool, "dask": DaskPool}
# A unit that imports this many modules within this time has mostly paid for a library such as torch.
_LARGE_IMPORT_MODULE_COUNT, _LARGE_IMPORT_SECONDS = 200, 4.0


class Work(ExitStack):
    """Computes units, in this process or on a cluster, and caches their results. A study's `execute` receives one.

    Parameters
    ----------
    store : UnitStore
    progress : Progress
    pool : Pool
        The workers that a cluster would have.
    workers : int or None
        0 runs every unit in this process. None does so until the remaining work justifies starting a cluster.
    site : Site, optional
        Where workers come from. Default: this machine.
    """

    def __init__(
        self, store: UnitStore, progress: Progress, pool: Pool, workers: int | None, site: Site | None = None
    ) -> None:
        super().__init__()
        self.store, self.progress, self._pool, self._requested_workers = store, progress, pool, workers
        self.versions: dict[str, str] = {}
        """Versions of the tasks and libraries behind every result so far."""
        self.on_first_expiry: Callable[[], object] | None = None
        """Called once, when a file that a cached result was computed from is found to have changed."""
        self._site = site or Site()
        self._inline_worker, self._inline_seconds = Worker(), 0.0
        self._engine: RayPool | DaskPool | None = None
        self._unit_states: dict[str, str] = {}
        self._engine_summary: dict[str, object] = {"engine": "inline", "workers": 0}
        self._are_unchanged = lru_cache(64)(are_unchanged)
        self.enter_context(limit_threads(pool.resources.cpus))
        self._cluster_stack = self.enter_context(ExitStack())

    def compute(self, stage: str, units: Sequence[Unit]) -> dict[str, Arrays]:
        """Compute the units that are not cached, and return all results.

        Parameters
        ----------
        stage : str
            Name shown in the progress bar and the log.
        units : sequence of Unit

        Returns
        -------
        dict
            Each unit's arrays, by its key.

        Raises
        ------
        RunError
            At the first unit that fails. Finished units stay cached.
        """
        return {unit.key: result for unit, result in self.iterate_results(stage, units)}

    def iterate_results(self, stage: str, units: Sequence[Unit]) -> Iterator[tuple[Unit, Arrays]]:
        """Like `compute`, for results that are too large to hold together. The order is arbitrary."""
        for unit, outcome in self.iterate_outcomes(stage, units):
            if isinstance(outcome, Failure):
                raise self.create_error(stage, outcome)
            yield unit, outcome

    def iterate_outcomes(self, stage: str, units: Sequence[Unit]) -> Outcomes:
        """Yield each distinct unit with its result or its Failure, in arbitrary order."""
        missing, reused_count = [], 0
        for unit in {unit.key: unit for unit in units}.values():
            self.record_versions(unit.versions)
            if (cached := self._read_cache(unit.key)) is None:
                missing.append(unit)
            else:
                reused_count += unit.key not in self._unit_states
                self._unit_states.setdefault(unit.key, "reused")
                yield unit, cached
        missing_cost = sum(unit.cost for unit in missing)
        with self.progress.track_stage(stage, reused_count + len(missing), reused_count, missing_cost):
            for unit, outcome in self._site.supervise_stage(stage, missing, self._run_units(missing)):
                has_failed = isinstance(outcome, Failure) or FAILED in outcome
                self._unit_states[unit.key] = "failed" if has_failed else "computed"
                if not isinstance(outcome, Failure):
                    if unit.cache_result and not (self._engine and unit.key in self._engine.cached_keys):
                        self.store.put(unit.key, outcome)
                    outcome = _strip_dependencies(outcome)
                self.progress.advance(unit.cost)
                yield unit, outcome

    def run_in_driver(self, unit: Unit) -> Arrays:
        """Return a cached result, or compute it in this process. Its function may compute other units."""
        self.record_versions(unit.versions)
        if (result := self._read_cache(unit.key)) is not None:
            self.count_reused([unit.key])
            return result
        self.store.put(unit.key, result := unit.function(*unit.args))
        self._unit_states[unit.key] = "computed"
        self.progress.add_finished_units(1)
        return result

    def create_error(self, stage: str, failure: Failure) -> RunError:
        """Log the failure's traceback, and return the error that ends the run."""
        self.progress.log(failure.details, show=False)
        return RunError(f"{stage}: a unit failed: {failure.reason}. Finished work is kept; see run.log.")

    def count_reused(self, keys: Iterable[str]) -> None:
        """Count results that a study found in a store of its own."""
        new_keys = set(keys) - self._unit_states.keys()
        self._unit_states.update(dict.fromkeys(new_keys, "reused"))
        self.progress.add_finished_units(len(new_keys))

    def was_reused(self, key: str) -> bool:
        """Whether a unit's result came from an earlier run."""
        return self._unit_states.get(key) == "reused"

    def record_versions(self, versions: Mapping[str, str]) -> None:
        self.versions.update(versions)

    def get_summary(self) -> dict[str, object]:
        """Return the counts of units, and the engine, for summary.json."""
        counts = Counter(self._unit_states.values())
        computed_elsewhere = min(counts["reused"], self._site.computed_earlier)
        units = {
            "computed": counts["computed"] + computed_elsewhere,
            "reused": counts["reused"] - computed_elsewhere,
            "failed": counts["failed"],
        }
        return {"units": units, **self._engine_summary}

    @contextmanager
    def prefer_engine(self, engine: str) -> Iterator[None]:
        """Use CPU workers of another engine for a block. A cluster that the site provides is used as it is."""
        default_pool = self._pool
        if self._site.cluster is None:
            worker_count = default_pool.workers + default_pool.cpu_workers
            threads = default_pool.cpus_per_worker if default_pool.cpu_workers else default_pool.threads
            self._switch_pool(
                replace(
                    default_pool, engine=engine, gpus_per_worker=0, workers=worker_count, cpu_workers=0, threads=threads
                )
            )
        try:
            yield
        finally:
            if self._site.cluster is None:
                self._switch_pool(default_pool)

    def _switch_pool(self, pool: Pool) -> None:
        if pool != self._pool:
            self._cluster_stack.close()
            self._pool, self._engine = pool, None

    def _read_cache(self, key: str) -> Arrays | None:
        """Return a cached result, unless a file that it was computed from has changed."""
        result = self.store.get(key)
        if result is None or DEPENDENCIES not in result:
            return result
        if self._unit_states.get(key) == "computed" or self._are_unchanged(result[DEPENDENCIES].tobytes()):
            return _strip_dependencies(result)
        if self.on_first_expiry:
            self.progress.log("A file that your code read has changed, so its results are recomputed")
            self.on_first_expiry()
            self.on_first_expiry = None
        return None

    def _run_units(self, units: list[Unit]) -> Outcomes:
        setup_order = {key: index for index, key in enumerate(dict.fromkeys(unit.setup_key for unit in units))}
        units = sorted(units, key=lambda unit: setup_order[unit.setup_key])
        if self._requested_workers == 0 and any(unit.timeout for unit in units):
            raise InputError("timeout needs a worker that can be killed. Use --workers 1 or more, or leave it out.")
        self._fit_pool(units)
        done_count = 0
        if self._engine is None and not self._requested_workers:
            for outcome in self._run_inline(units):
                done_count += 1
                yield outcome
        if done_count < len(units):
            yield from (self._engine or self._start_engine()).map(units[done_count:])

    def _fit_pool(self, units: Sequence[Unit]) -> None:
        """Shrink the pool if these units need more memory or cores than its workers have."""
        pool = fit_pool(self._pool, {unit.resources for unit in units if unit.resources})
        if pool != self._pool:
            self._pool = pool
            if self._engine is not None:
                self._engine.resize(pool)
                self.progress.log(f"Using {self._engine.workers} workers, since each needs more memory or cores")

    def _start_engine(self) -> RayPool | DaskPool:
        self._inline_worker = Worker()  # frees its state
        engine = self._engine = _ENGINES[self._pool.engine](self._pool, self._site, self.store, self._cluster_stack)
        worker_count = engine.workers + self._pool.cpu_workers
        self._engine_summary = {"engine": engine.name, "workers": worker_count}
        self.progress.log(f"Using {engine.name.title()} with {worker_count} workers")
        return engine

    def _run_inline(self, units: list[Unit]) -> Outcomes:
        """Run units in this process, and stop early once a cluster should take over."""
        remaining_cost, timed_cost, timed_seconds = sum(unit.cost for unit in units), 0.0, 0.0
        usable_workers = self._pool.workers + (0 if all(unit.needs_gpu for unit in units) else self._pool.cpu_workers)
        may_start_cluster = self._requested_workers is None and usable_workers > 1
        for unit in units:
            start_time, module_count = time.monotonic(), len(sys.modules)
            outcome = self._inline_worker.run_inline(unit)
            seconds = time.monotonic() - start_time - self._inline_worker.setup_seconds
            yield unit, outcome
            remaining_cost -= unit.cost
            if len(sys.modules) > module_count + _LARGE_IMPORT_MODULE_COUNT and seconds < _LARGE_IMPORT_SECONDS:
                continue
            timed_cost += unit.cost
            timed_seconds += seconds
            self._inline_seconds += seconds
            expected_seconds = timed_seconds * remaining_cost / timed_cost if timed_seconds > 1 else 0
            if self.progress.in_series:  # short stages that have taken long so far are likely to continue
                expected_seconds = max(expected_seconds, self._inline_seconds)
            if may_start_cluster and expected_seconds > _ENGINES[self._pool.engine].worthwhile_seconds:
                return


def _strip_dependencies(result: Arrays) -> Arrays:
    return {name: array for name, array in result.items() if name != DEPENDENCIES}
