"""A pool of Ray actors, on CPUs and GPUs, that keep their state between units and are replaced when they die."""

import math
import os
import queue
import signal
import socket
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lhcml_dist.engines.ray_cluster import start_cluster
from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.site import Outcomes, Site
from lhcml_dist.engines.threads import THREAD_VARIABLES
from lhcml_dist.engines.worker import MAX_ATTEMPTS, Failure, Worker
from lhcml_dist.errors import RunError
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit, UnitStore

_DRIVER_SECONDS_PER_CALL, _MAX_BATCH_SIZE = 0.003, 100


class Actor(Worker):
    def __init__(self, thread_count: int, home: str, log_directory: Path | None, store: UnitStore | None) -> None:
        super().__init__()
        self._store = store
        # Ray would raise SystemExit inside the unit, which could mistake that for its own failure.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
        threadpool_limits(thread_count)
        if Path.home().joinpath("ray_bootstrap_config.yaml").exists() and Path(home).is_dir():
            os.environ["HOME"] = home  # `start_cluster` pointed it at a scratch directory
        if log_directory:
            node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
            with suppress(OSError), (log_directory / f"workers-{node}.log").open("a") as log:
                for descriptor in (1, 2):
                    os.dup2(log.fileno(), descriptor)

    def run_batch(self, calls: Sequence[Any], *setup: Any) -> tuple[list[Arrays | Failure], list[str], float]:
        """Return the outcomes, the keys of those that were cached, and the mean seconds per call."""
        outcomes, cached_keys, seconds = [], [], 0.0
        for key, *call in calls:
            start_time = time.monotonic()
            outcomes.append(outcome := self.call_function(*call, *setup))
            seconds += time.monotonic() - start_time - self.setup_seconds
            if self._store and key and not isinstance(outcome, Failure):
                with suppress(OSError):  # the driver then tries, and reports the error
                    self._store.put(key, outcome)
                    cached_keys.append(key)
        return outcomes, cached_keys, seconds / len(calls)


def compute_batch_size(worker_count: int, unit_seconds: float) -> int:
    """Units per call, such that the driver has time for every worker's calls."""
    return min(_MAX_BATCH_SIZE, math.ceil(worker_count * _DRIVER_SECONDS_PER_CALL / max(unit_seconds, 1e-4)))


def _do_nothing(*_: Any) -> Arrays:
    return {}


@dataclass(eq=False)
class _WorkerSlot:
    has_gpu: bool
    actor: Any = None
    batch: Sequence[Unit] = ()
    """Empty while it is idle, or its actor is starting."""
    setup_key: str | None = None
    start_time: float = 0.0
    """When its unit's timeout began to count."""


class _UnitQueue:
    """Hands out units such that an actor builds as few setups as possible."""

    def __init__(self) -> None:
        self._groups: dict[str | None, deque[Unit]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add_unit(self, unit: Unit) -> None:
        self._count += 1
        self._groups.setdefault(unit.setup_key, deque()).append(unit)

    def take_batch(self, slot: _WorkerSlot, slots: Sequence[_WorkerSlot], size: int) -> list[Unit]:
        if slot.setup_key not in self._groups:
            slot_counts = Counter(other.setup_key for other in slots)
            unassigned = next(([key] for key in self._groups if not slot_counts[key]), None)
            slot.setup_key = max(
                unassigned or self._groups, key=lambda key: len(self._groups[key]) / (1 + slot_counts[key])
            )
        group = self._groups[slot.setup_key]
        batch = [group.popleft() for _ in range(1 if group[0].timeout else max(1, min(size, len(group))))]
        if not group:
            del self._groups[slot.setup_key]
        self._count -= len(batch)
        return batch


class RayPool:
    """Units go only to actors that have started, so a late or lost node delays nothing.

    GPU workers take the units that need a GPU first, and then help the CPU workers. The cluster and its actors last
    until `stack` closes.
    """

    name = "ray"
    worthwhile_seconds = 20.0
    """Work that justifies a cluster. Starting and stopping one, with its imports, takes about a third of this."""

    def __init__(self, pool: Pool, site: Site, store: UnitStore, stack: ExitStack) -> None:
        self.workers: int = stack.enter_context((site.cluster or start_cluster)(pool))
        import ray

        self._ray, self._pool = ray, pool
        self._actor_arguments = str(Path.home()), site.logs, store if site.shares_files else None
        self._actor_class: Any = ray.remote(Actor)
        self.cached_keys: set[str] = set()
        """Keys of the results that the actors have cached."""
        self._slots: list[_WorkerSlot] = []
        self._idle_slots: list[_WorkerSlot] = []
        self._replies = queue.SimpleQueue[tuple[_WorkerSlot, Future[Any]]]()
        self._failed_start_count = 0
        self._shared_arrays: dict[int, tuple[np.ndarray, Any]] = {}
        stack.callback(self._stop_actors)

    def resize(self, pool: Pool) -> None:
        """Replace the actors with those of a smaller `pool`."""
        self._stop_actors()
        self.workers, self._pool = max(1, self.workers * pool.workers // self._pool.workers), pool

    def map(self, units: Sequence[Unit]) -> Outcomes:
        gpu_queue, cpu_queue = _UnitQueue(), _UnitQueue()

        def enqueue_unit(unit: Unit) -> None:
            (gpu_queue if self._pool.gpus_per_worker and unit.needs_gpu else cpu_queue).add_unit(unit)

        for unit in units:
            enqueue_unit(unit)
        self._add_slots(len(units), len(cpu_queue))
        running, death_counts, unit_seconds = set[Unit](), Counter[str](), math.inf
        finished: list[tuple[Unit, Arrays | Failure]] = []
        while True:
            max_size = 1 if death_counts else compute_batch_size(len(self._slots), unit_seconds)
            running.update(self._dispatch_units(gpu_queue, cpu_queue, max_size))
            yield from finished  # the actors are busy again while these are cached
            finished.clear()
            if not (running or gpu_queue or cpu_queue):
                return
            slot, reply = self._replies.get()
            batch, start_time, error = slot.batch, slot.start_time, reply.exception()
            self._release_slot(slot, error)
            if not batch or batch[0] not in running:  # an actor has started, or an abandoned stage's units have ended
                continue
            running.difference_update(batch)
            if error is None:
                outcomes, cached_keys, unit_seconds = reply.result()
                self.cached_keys.update(cached_keys)
                finished += zip(batch, outcomes, strict=True)
                continue
            for unit in batch:
                death_counts[unit.key] += 1
                if unit.timeout and time.monotonic() - start_time >= 0.9 * unit.timeout:
                    finished.append((unit, Failure(f"it ran past {unit.timeout:g} s", fatal=True, timed_out=True)))
                elif death_counts[unit.key] < MAX_ATTEMPTS:
                    enqueue_unit(unit)
                else:
                    finished.append((unit, Failure.from_worker_death(error)))

    def _add_slots(self, unit_count: int, cpu_unit_count: int) -> None:
        """GPU workers start first, so that CPU workers cannot take the cores that they need."""
        count = min(self.workers, unit_count)
        if count == self.workers:
            count += min(self._pool.cpu_workers, cpu_unit_count)
        while len(self._slots) < count:
            self._slots.append(_WorkerSlot(bool(self._pool.gpus_per_worker) and len(self._slots) < self.workers))
            self._start_actor(self._slots[-1])

    def _dispatch_units(self, gpu_queue: _UnitQueue, cpu_queue: _UnitQueue, max_size: int) -> list[Unit]:
        dispatched: list[Unit] = []
        for index in reversed(range(len(self._idle_slots))):
            if not (gpu_queue or cpu_queue):
                break
            slot = self._idle_slots[index]
            if waiting := gpu_queue if slot.has_gpu and gpu_queue else cpu_queue:
                del self._idle_slots[index]
                size = min(max_size, len(waiting) // (2 * len(self._slots)))
                self._send_batch(slot, waiting.take_batch(slot, self._slots, size))
                dispatched += slot.batch
        return dispatched

    def _release_slot(self, slot: _WorkerSlot, error: BaseException | None) -> None:
        self._failed_start_count = 0 if error is None else self._failed_start_count + (not slot.batch)
        slot.batch = ()
        if error is None:
            self._idle_slots.append(slot)
        elif self._failed_start_count >= MAX_ATTEMPTS * len(self._slots):
            reason = "\n".join(str(error).strip().splitlines()[-8:])
            raise RunError(f"Ray's workers do not start. Is this version of lhcml_dist on every node?\n{reason}")
        else:
            self._ray.kill(slot.actor)
            self._start_actor(slot)

    def _start_actor(self, slot: _WorkerSlot) -> None:
        pool = self._pool
        thread_count = pool.reserved_cpus if pool.cpu_workers and not slot.has_gpu else pool.threads
        options = {"num_cpus": pool.reserved_cpus, "num_gpus": pool.gpus_per_worker if slot.has_gpu else 0}
        slot.actor = self._actor_class.options(**options).remote(thread_count, *self._actor_arguments)
        self._watch_reply(slot, slot.actor.call_function.remote(_do_nothing, (), None, None, None))

    def _watch_reply(self, slot: _WorkerSlot, reference: Any) -> None:
        replies = self._replies
        # The callback holds the reference, without which Ray could drop the result.
        reference.future().add_done_callback(lambda reply, _=reference: replies.put((slot, reply)))

    def _stop_actors(self) -> None:
        for slot in self._slots:
            self._ray.kill(slot.actor)
        self._slots.clear()
        self._idle_slots.clear()
        self._shared_arrays.clear()
        self._replies = queue.SimpleQueue()

    def _send_batch(self, slot: _WorkerSlot, batch: list[Unit]) -> None:
        slot.batch, first = batch, batch[0]
        setup: tuple[Any, ...] = (None, None)
        if first.setup:
            setup = first.setup.key, first.setup.build, *map(self._share_array, first.setup.args)
        if first.timeout:  # the timeout starts once the actor has imported the unit and built its state
            slot.start_time = math.inf
            ready = slot.actor.call_function.remote(_do_nothing, (first.function, first.args), None, *setup)
            ready.future().add_done_callback(lambda _: setattr(slot, "start_time", time.monotonic()))
        calls = [(unit.key if unit.cache_result else None, unit.function, unit.args, unit.timeout) for unit in batch]
        self._watch_reply(slot, slot.actor.run_batch.remote(calls, *setup))

    def _share_array(self, value: Any) -> Any:
        """Put an array in Ray's object store once, and return its reference."""
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in self._shared_arrays:
            self._shared_arrays[id(value)] = value, self._ray.put(value)  # holding the array keeps its id unique
        return self._shared_arrays[id(value)][1]
