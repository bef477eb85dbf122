"""Checks a job's settings and input metadata, and queues it."""

import os
import secrets
import shutil
import sys
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lhcml_dist.batch import file_transfer
from lhcml_dist.batch.status import get_submission_status
from lhcml_dist.batch.submission import RECORD, Submission, find_scheduler
from lhcml_dist.bundled import compute_package_fingerprint
from lhcml_dist.engines.resources import Resources
from lhcml_dist.errors import InputError
from lhcml_dist.runtime.jobs import Job
from lhcml_dist.runtime.runner import PreparedJob, prepare_job, prepare_local_job
from lhcml_dist.schedulers.base import BUNDLES, PRIVATE, BatchScheduler, CommandError, JobRequest, check_kerberos_ticket
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.files import write_json
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import SUBMISSIONS, RunDirectory, is_run_directory
from lhcml_dist.version import __version__

ACTIVE_STATES = ("queued", "running", "held", "unknown")


@dataclass(frozen=True)
class JobPayload:
    """What the jobs on the nodes load."""

    job: Job
    request: JobRequest
    manifest: dict[str, Any]
    code_fingerprints: list[str]
    transferred_files: list[tuple[str, int]]
    """Each file that is transferred with the job, and its modification time."""


def render_job_scripts(job: Job) -> dict[str, str]:
    """Return the scripts that `submit_job` would write, by name."""
    request = _create_request(_prepare_for_nodes(job))
    return find_scheduler(job.profile.scheduler).render_scripts(request)


def submit_job(job: Job, *, force: bool = False) -> tuple[Submission, bool]:
    """Queue a job, unless the same job is queued already. Returns the submission, and whether it is new."""
    prepared, directory = _prepare_for_nodes(job), RunDirectory(job.out)
    if active := find_active_submission(directory):
        is_same_job = directory.read_manifest()["identity"] == prepared.manifest["identity"]
        if is_same_job and not force and active.record["profile"] == _compute_profile_digest(prepared.job):
            return active, False
        conflict = "This job is queued with another profile" if is_same_job else "Another job is queued"
        conflict = "This job is still queued" if is_same_job and force else conflict
        raise InputError(f"{conflict} for {job.out}. Wait, choose another --out, or: lhcml cancel {job.out}")
    request, scheduler = _create_request(prepared), find_scheduler(job.profile.scheduler)
    if job.profile.kerberos:
        check_kerberos_ticket()
    if isinstance(scheduler, BatchScheduler):
        scheduler.check_request(request)
    for private_directory in (
        (directory.path / SUBMISSIONS).glob(f"[0-9]*/{PRIVATE}") if is_run_directory(job.out) else []
    ):
        shutil.rmtree(private_directory, ignore_errors=True)
    transferred_files = [] if job.profile.shared_filesystem else file_transfer.select_files(prepared)
    with directory.claim(prepared.manifest, force=force):
        submission = Submission(request.submission_directory)
        _write_submission(
            submission,
            JobPayload(prepared.job, request, prepared.manifest, list(prepared.plan.code), transferred_files),
        )
        Progress(directory, request.name).save("queued")
        try:
            job_id = scheduler.submit(request)
        except CommandError as error:
            submission.record_outcome("failed", 2, message := f"cluster: the job could not be queued: {error}.")
            raise InputError(message) from None
        write_json(submission.path / RECORD, {**submission.record, "job": job_id})
    return Submission(request.submission_directory), True


def find_active_submission(directory: RunDirectory) -> Submission | None:
    latest = Submission.find_latest(directory) if is_run_directory(directory.path) else None
    return latest if latest and get_submission_status(latest)["state"] in ACTIVE_STATES else None


def _compute_profile_digest(job: Job) -> str:
    return compute_digest(job.profile.model_dump(), job.workers)


def _prepare_for_nodes(job: Job) -> PreparedJob:
    profile = job.profile
    if not profile.is_batch:
        return prepare_local_job(job)
    if job.workers == 0:
        job = replace(job, profile=profile.model_copy(update={"nodes": 1}))
    return prepare_job(
        job, Resources(profile.node_cpus, profile.node_megabytes << 20, profile.gpus or 0), job.profile.nodes
    )


def _create_request(prepared: PreparedJob) -> JobRequest:
    job, cwd = prepared.job, Path.cwd()
    submission_directory = Submission.create_next(RunDirectory(job.out)).path
    bind_paths = {str(cwd), str(submission_directory.parents[1])}
    for sources in prepared.plan.inputs.values():
        if directories := [source.path.parent for source in sources if source.path and not source.remote_fingerprint]:
            bind_paths |= {root} if (root := os.path.commonpath(directories)) != os.sep else set(map(str, directories))
    name = f"lhcml-{job.name}-{secrets.token_hex(4)}"
    layout = job.profile.choose_layout(prepared.pool.engine)
    return JobRequest(
        name, submission_directory, cwd, job.profile, layout, sorted(bind_paths) * job.profile.shared_filesystem
    )


def _write_submission(submission: Submission, payload: JobPayload) -> None:
    request = payload.request
    try:
        submission.path.mkdir(parents=True)
        submission.private_directory.mkdir(mode=0o700)
        if submission.private_directory.stat().st_mode & 0o077:
            raise InputError(f"out: {payload.job.out} is on a filesystem that keeps nothing private. Choose another.")
        submission.save_pickle("job", payload)
        (submission.path / BUNDLES).touch()
        file_transfer.link_inputs(submission, payload.transferred_files)
        for name, text in find_scheduler(request.profile.scheduler).render_scripts(request).items():
            (submission.path / name).touch(0o700)  # set-up lines may hold secrets
            (submission.path / name).write_text(text, encoding="utf-8", errors="surrogateescape")
    except BaseException:
        shutil.rmtree(submission.path, ignore_errors=True)
        raise
    record = {"name": request.name, "scheduler": request.profile.scheduler, "layout": request.layout}
    record |= {"submitted": datetime.now(UTC).isoformat(timespec="seconds"), "version": __version__}
    record["profile"] = _compute_profile_digest(payload.job)
    environment = {"package": compute_package_fingerprint(), "shared_filesystem": request.profile.shared_filesystem}
    # A function that was given from Python is found again by its module's name.
    write_json(submission.path / RECORD, record | environment | {"cwd": str(request.cwd), "imports": sys.path[0]})
