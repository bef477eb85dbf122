"""Runs units on the workers of a Dask cluster."""

import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

from lhcml_dist.engines.dask_cluster import start_cluster
from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.site import Outcomes, Site
from lhcml_dist.engines.worker import MAX_ATTEMPTS, Failure, Worker
from lhcml_dist.errors import InputError
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit, UnitStore

_thread_state = threading.local()


def _run_unit(get_unit: Callable[[], Unit]) -> Arrays | Failure:
    return vars(_thread_state).setdefault("worker", Worker()).run(get_unit())


class DaskPool:
    """The cluster lasts until `stack` closes."""

    name = "dask"
    worthwhile_seconds = 8.0

    def __init__(self, pool: Pool, site: Site, store: UnitStore, stack: ExitStack) -> None:
        self._connection, self._pool = stack.enter_context((site.cluster or start_cluster)(pool)), pool
        self.cached_keys: set[str] = set()
        self.workers: int = self._connection.workers

    def resize(self, pool: Pool) -> None:
        """Run only as many units at once as a smaller `pool` would."""
        self.workers, self._pool = max(1, self.workers * pool.workers // self._pool.workers), pool

    def map(self, units: Sequence[Unit]) -> Outcomes:
        """A worker's death also fails the units queued on it, so the last attempt runs one unit at a time."""
        if any(unit.timeout for unit in units):
            raise InputError("timeout needs a worker that can be killed, which Dask has not. Use another cluster.")
        for attempt in range(1, MAX_ATTEMPTS + 1):
            retries = []
            for unit, outcome in self._run_attempt(units, self.workers if attempt < MAX_ATTEMPTS else 1):
                if isinstance(outcome, Failure) and outcome.fatal and attempt < MAX_ATTEMPTS:
                    retries.append(unit)
                else:
                    yield unit, outcome
            units = retries

    def _run_attempt(self, units: Sequence[Unit], concurrency: int) -> Outcomes:
        import distributed

        waiting, running, finished = iter(units), {}, queue.SimpleQueue[Any]()

        def submit_units(count: int) -> None:
            for unit in islice(waiting, count):
                # Dask would traverse the fields of a unit that is passed directly.
                future = self._connection.client.submit(_run_unit, lambda unit=unit: unit, pure=False)
                running[future] = unit
                future.add_done_callback(finished.put)

        submit_units(concurrency)
        while running:
            self._connection.check_health()
            try:
                future = finished.get(timeout=1)
            except queue.Empty:
                continue
            submit_units(1)
            try:
                outcome = future.result()
            except distributed.KilledWorker as error:
                outcome = Failure.from_worker_death(error)
            except Exception as error:  # the worker could not unpickle the unit
                outcome = Failure.from_exception(error)
            future.release()
            yield running.pop(future), outcome
