"""A Dask cluster whose workers are batch jobs, as many as the work can keep busy. All traffic uses TLS."""

import asyncio
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import dask
import distributed
from dask_jobqueue import JobQueueCluster
from dask_jobqueue.core import Job
from distributed.deploy.spec import ProcessInterface

from lhcml_dist.batch.network import find_node_address
from lhcml_dist.batch.submission import Submission
from lhcml_dist.engines.dask_cluster import CONFIGURATION, Connection
from lhcml_dist.engines.overrides import isolate_tls_errors
from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.scratch import create_scratch_directory
from lhcml_dist.engines.threads import THREAD_VARIABLES
from lhcml_dist.errors import RunError
from lhcml_dist.schedulers.base import PEER_VARIABLE, BatchScheduler, CommandError
from lhcml_dist.store.files import read_json, write_json

_CONFIGURATION_FILE = "dask.json"
_MAX_FAILED_STARTS = 3
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 5.0, 60.0


@dataclass
class _WorkerJobs:
    submission: Submission
    scheduler: BatchScheduler
    is_driver_node_free: bool
    """Whether the driver's own node is free for workers."""
    submit_error: str = ""


class _WorkerJob(Job):
    """One job's workers. dask-jobqueue's own scripts do not quote paths, so ours are submitted instead."""

    config_name: Any = "slurm"

    def __init__(self, address: str, name: str, worker_jobs: _WorkerJobs, processes: int, **_: Any) -> None:
        ProcessInterface.__init__(self)
        self.name, self.worker_processes, self._worker_jobs = name, processes, worker_jobs
        self.worker_cores, self.worker_memory, self.job_id = processes, 0, None
        self.process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        worker_jobs, directory = self._worker_jobs, self._worker_jobs.submission.path
        if worker_jobs.is_driver_node_free:
            worker_jobs.is_driver_node_free = False
            with (directory / "work-here.log").open("a") as log:
                arguments = [sys.executable, "-m", "lhcml_dist.batch", "dask", str(directory), self.name]
                self.process = subprocess.Popen(arguments, stdout=log, stderr=log)
        else:
            try:
                self.job_id = await asyncio.to_thread(worker_jobs.scheduler.submit_workers, directory, self.name)
            except CommandError as error:
                worker_jobs.submit_error = str(error)
        await ProcessInterface.start(self)

    async def close(self) -> None:
        if self.process:
            self.process.terminate()
            await asyncio.to_thread(self.process.wait)
            self.process, self._worker_jobs.is_driver_node_free = None, True
        elif self.job_id:
            with suppress(CommandError):  # without their scheduler, workers end by themselves
                await asyncio.to_thread(self._worker_jobs.scheduler.cancel_job, self.job_id)
        await ProcessInterface.close(self)


class _HealthCheck:
    """Dask does not notice a job that has ended. This replaces it, or ends the run if no worker ever connects."""

    def __init__(self, cluster: Any, worker_jobs: _WorkerJobs) -> None:
        self._cluster, self._worker_jobs, self._failed_start_count = cluster, worker_jobs, 0
        self._poll_seconds, self._last_poll_time = _MIN_POLL_SECONDS, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._last_poll_time < self._poll_seconds:
            return
        self._poll_seconds, self._last_poll_time = min(_MAX_POLL_SECONDS, 1.5 * self._poll_seconds), time.monotonic()
        jobs = dict(self._cluster.workers)
        try:
            active_job_ids = {
                entry.id for entry in self._worker_jobs.submission.query_queue() if entry.state in ("queued", "running")
            }
        except CommandError:
            return
        started = {name: job for name, job in jobs.items() if job.status == distributed.Status.running}
        lost = [
            name for name, job in started.items() if job.job_id not in active_job_ids and not _is_running(job.process)
        ]
        self._failed_start_count = 0 if self._cluster.scheduler.workers else self._failed_start_count + bool(lost)
        if self._failed_start_count >= _MAX_FAILED_STARTS:
            messages = [self._worker_jobs.submit_error, *self._worker_jobs.submission.read_log_tails("work-*")]
            raise RunError("\n".join(["Dask's workers end before they connect.", *filter(None, messages)]))
        if lost:
            self._cluster.sync(self._cluster.scale_down, lost)


def _is_running(process: subprocess.Popen[bytes] | None) -> bool:
    return process is not None and process.poll() is None


def _get_job_name(worker: Any) -> str:
    return worker.name.rpartition("-")[0]


@contextmanager
def start_cluster(
    submission: Submission, interface: str | None, is_driver_node_free: bool, pool: Pool
) -> Iterator[Connection]:
    scheduler, host = submission.scheduler, find_node_address(interface, os.environ[PEER_VARIABLE])
    assert isinstance(scheduler, BatchScheduler)
    worker_jobs, security = _WorkerJobs(submission, scheduler, is_driver_node_free), distributed.Security.temporary()
    processes = pool.gpus_per_node or pool.workers_per_node
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(CONFIGURATION))
        stack.enter_context(isolate_tls_errors())
        for name, text in (("certificate", security.tls_ca_file), ("key", security.tls_worker_key)):
            (submission.private_directory / name).touch(0o600)
            (submission.private_directory / name).write_text(text)
            stack.callback((submission.private_directory / name).unlink)
        options = {"host": host, "dashboard": False, "dashboard_address": "127.0.0.1:0", "security": security}
        jobs = JobQueueCluster(
            job_cls=_WorkerJob,  # type: ignore[arg-type]
            protocol="tls://",
            security=_load_security(submission),
            scheduler_options=options,
            silence_logs=logging.CRITICAL,
            name=f"w{os.getpid()}",
            worker_jobs=worker_jobs,
            processes=processes,
        )
        stack.enter_context(jobs)
        workers = {"address": jobs.scheduler_address, "interface": interface, "processes": processes}
        workers |= {"threads": pool.threads, "sharing": pool.workers_per_gpu if pool.gpus_per_worker else 0}
        write_json(submission.private_directory / _CONFIGURATION_FILE, workers)
        # With so short a target, every waiting unit requests a worker.
        adaptive = {"target_duration": "10ms", "wait_count": 30, "worker_key": _get_job_name if processes > 1 else None}
        jobs.adapt(minimum_jobs=1, maximum_jobs=pool.nodes, **adaptive)
        client = stack.enter_context(distributed.Client(jobs, set_as_default=False))
        yield Connection(client, pool.workers, _HealthCheck(jobs, worker_jobs))


def _load_security(submission: Submission) -> Any:
    certificate, key = (str(submission.private_directory / name) for name in ("certificate", "key"))
    files = {
        f"tls_{role}_{kind}": file
        for role in ("client", "worker")
        for kind, file in (("cert", certificate), ("key", key))
    }
    return distributed.Security(require_encryption=True, tls_ca_file=certificate, **files)


def run_workers(submission: Submission, name: str) -> None:
    """Run one job's workers, until Dask's scheduler closes or this process is terminated."""
    configuration = read_json(submission.private_directory / _CONFIGURATION_FILE) or {}
    certificate, key = (submission.private_directory / name for name in ("certificate", "key"))
    host = find_node_address(
        configuration["interface"], configuration["address"].partition("://")[2].rpartition(":")[0]
    )
    options = {"name": name, "host": host, "tls-ca-file": certificate, "tls-cert": certificate, "tls-key": key}
    options |= {"nthreads": configuration["sharing"] or 1, "memory-limit": 0, "death-timeout": 60}
    options |= {"dashboard-address": "127.0.0.1:0"}
    environment = dict.fromkeys(THREAD_VARIABLES, str(configuration["threads"]))
    with dask.config.set(CONFIGURATION):
        environment["DASK_INTERNAL_INHERIT_CONFIG"] = dask.config.serialize(dask.config.config)
    command = ["cuda", "worker"] if configuration["sharing"] else ["worker", f"--nworkers={configuration['processes']}"]
    with create_scratch_directory() as scratch:
        arguments = [f"--{key}={value}" for key, value in {**options, "local-directory": scratch}.items()]
        arguments = [sys.executable, "-m", "dask", *command, configuration["address"], "--no-dashboard", *arguments]
        with subprocess.Popen(arguments, env=os.environ | environment) as workers:
            try:
                workers.wait()
            finally:
                workers.terminate()
