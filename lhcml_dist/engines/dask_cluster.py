"""Starts a local Dask cluster, on loopback and with TLS certificates, or connects to a running one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from lhcml_dist.engines.overrides import isolate_tls_errors, override_environment, spawn_without_main_module
from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.scratch import create_scratch_directory
from lhcml_dist.engines.threads import THREAD_VARIABLES
from lhcml_dist.errors import InputError

CONFIGURATION = {
    # Even without a dashboard, these would answer anyone over plain HTTP.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.allowed-failures": 0,
    "distributed.worker.profile.enabled": False,
    # Dask's default releases memory so eagerly that every large array is paged in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@dataclass(frozen=True)
class Connection:
    client: Any
    workers: int
    check_health: Callable[[], None] = lambda: None
    """Polled while units run. It raises if they can never finish."""


@contextmanager
def start_cluster(pool: Pool) -> Iterator[Connection]:
    import dask
    import distributed

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(CONFIGURATION))
        stack.enter_context(isolate_tls_errors())
        stack.enter_context(spawn_without_main_module())
        # Workers inherit these, which override Dask's own settings.
        stack.enter_context(override_environment(dict.fromkeys(THREAD_VARIABLES, str(pool.threads))))
        options = {
            "host": "127.0.0.1",
            "protocol": "tls",
            "security": distributed.Security.temporary(),
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
            "worker_dashboard_address": None,
            "local_directory": stack.enter_context(create_scratch_directory()),
            "memory_limit": 0,
            "silence_logs": logging.CRITICAL,
        }
        if pool.gpus_per_worker:
            from dask_cuda import LocalCUDACluster

            cluster = LocalCUDACluster(n_workers=pool.gpus_per_node, threads_per_worker=pool.workers_per_gpu, **options)
        else:
            cluster = distributed.LocalCluster(n_workers=pool.workers, threads_per_worker=1, **options)
        stack.enter_context(cluster)
        yield Connection(stack.enter_context(distributed.Client(cluster, set_as_default=False)), pool.workers)


@contextmanager
def connect_cluster(pool: Pool, address: str | None, workers: int | None, *, check: bool) -> Iterator[Connection]:
    """Certificates come from Dask's own configuration. Without `workers`, take every thread that there is now."""
    import dask
    import distributed

    if not (address := address or dask.config.get("scheduler-address", None)):
        raise InputError("cluster: give Dask's address, as in cluster.address=tls://HOST:8786.")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cluster: cannot connect to Dask at {address}: {error}. Check address.") from None
    with client:
        thread_count = sum(client.nthreads().values())
        if check and not thread_count:
            raise InputError(
                f"cluster: Dask at {address} has no workers. If it grows on demand, set check: false and workers in "
                "its profile."
            )
        yield Connection(client, workers or max(1, thread_count))
