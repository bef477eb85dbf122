"""Entry points on the nodes: the driver, and the members of an array."""

import os
import shutil
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from lhcml_dist.batch import allocation, file_transfer
from lhcml_dist.batch.array import Bundle, StageSplitter
from lhcml_dist.batch.submission import Submission
from lhcml_dist.batch.submit import JobPayload
from lhcml_dist.bundled import compute_package_fingerprint
from lhcml_dist.engines.resources import Resources, check_gpus, detect_resources, size_pool
from lhcml_dist.engines.site import Site, StageDeferred
from lhcml_dist.engines.work import Work
from lhcml_dist.engines.worker import Failure
from lhcml_dist.errors import InputError, LhcmlError
from lhcml_dist.runtime.runner import PreparedJob, execute_job, get_exit_status, prepare_job, prepare_local_job
from lhcml_dist.schedulers.profile import Profile
from lhcml_dist.store.files import read_json
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import PROGRESS, UNITS, RunDirectory
from lhcml_dist.store.units import UnitStore
from lhcml_dist.version import __version__


def run_driver(submission: Submission) -> int:
    """Run the job and record its outcome, unless it is interrupted or defers a stage to an array."""
    try:
        payload = _load_payload(submission)
    except Exception as error:
        with _enter_sandbox_if_needed(submission, []):
            return _record_failure(submission, error)
    with _enter_sandbox_if_needed(submission, payload.transferred_files):
        try:
            status = get_exit_status(_execute_payload(submission, payload))
        except StageDeferred as deferred:
            print(deferred, flush=True)
            return 0
        except Exception as error:
            return _record_failure(submission, error)
        submission.record_outcome("done", status)
        shutil.rmtree(submission.private_directory, ignore_errors=True)
    return 0


def run_array_member(submission: Submission, member_name: str) -> int:
    """Compute one bundle. The driver retries the units that fail here."""
    payload = _load_payload(submission)
    with _enter_sandbox_if_needed(submission, payload.transferred_files):
        bundle: Bundle = submission.load_pickle(f"bundle-{member_name}")
        pool = size_pool(_detect_node_resources(payload.request.profile), bundle.needs, None)
        workers = pool.workers if bundle.needs.isolate else None
        check_gpus(bundle.needs, pool, workers)
        progress = Progress(RunDirectory(submission.get_array_directory(bundle.round_number) / member_name))
        store = UnitStore(submission.run_directory.path / UNITS)
        try:
            with Work(store, progress, pool, workers, Site(logs=submission.path)) as work:
                for _, result in work.iterate_outcomes(bundle.stage, bundle.units):
                    if isinstance(result, Failure):
                        print(result.details or result.reason, flush=True)
        finally:
            progress.save("done")
    return 0


def enter_job_directory(submission: Submission) -> None:
    """Adopt the submitter's working directory and import path."""
    if submission.record["shared_filesystem"]:
        os.chdir(cwd := submission.record["cwd"])
        import_directory = str(Path(cwd, submission.record["imports"]))
        sys.path += [cwd, import_directory]
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), import_directory])
        )  # for workers


def _load_payload(submission: Submission) -> JobPayload:
    if submission.record["package"] != compute_package_fingerprint():
        raise InputError(
            f"The job's code changed: lhcml_dist {__version__} at {sys.executable} is not the code that submitted it "
            f"({submission.record['version']}). Submit it again, with the same version here and on the nodes."
        )
    return submission.load_pickle("job")


def _enter_sandbox_if_needed(
    submission: Submission, transferred_files: list[tuple[str, int]]
) -> AbstractContextManager[None]:
    return (
        nullcontext()
        if submission.record["shared_filesystem"]
        else file_transfer.enter_sandbox(submission, transferred_files)
    )


def _record_failure(submission: Submission, error: Exception) -> int:
    is_expected = isinstance(error, LhcmlError)
    print(f"Error: {error}" if is_expected else traceback.format_exc(), file=sys.stderr, flush=True)
    status = getattr(error, "exit_status", 1) if is_expected else 1
    submission.record_outcome("failed", status, str(error) if is_expected else f"{type(error).__name__}: {error}")
    return status


def _detect_node_resources(profile: Profile) -> Resources:
    """Return the allocation's resources, which a raw directive may have made differ from the profile's."""
    local, devices = detect_resources(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if profile.scheduler == "slurm":
        return replace(local, gpus=len(devices.split(",")) if profile.gpus and devices else profile.gpus or 0)
    return Resources(profile.node_cpus, min(local.memory, profile.node_megabytes << 20), profile.gpus or 0)


def _execute_payload(submission: Submission, payload: JobPayload) -> dict[str, object]:
    job, profile, layout = payload.job, payload.request.profile, payload.request.layout
    progress = read_json(submission.run_directory.path / PROGRESS) or {}
    if progress.get("submission") != submission.name:
        raise InputError(f"The job's settings changed: another run has used {job.out} since it was submitted.")
    if (
        profile.shared_filesystem
        and progress["state"] == "queued"
        and progress["stage"] == "starting"
        and job.file_has_changed()
    ):
        raise InputError(f"The job's settings changed: {job.file} was edited while it was queued. Submit it again.")
    if not profile.shared_filesystem:
        job = file_transfer.relocate_job(job, payload.request.cwd)
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"]) if layout == "allocation" else 1
    if layout == "array":
        job = replace(job, workers=None)
    if profile.is_batch:
        prepared = prepare_job(job, _detect_node_resources(profile), profile.nodes if layout == "jobqueue" else nodes)
    else:
        prepared = prepare_local_job(job)
    if list(prepared.plan.code) != payload.code_fingerprints and _is_code_referenced_by_name(prepared):
        raise InputError("The job's code changed while it was queued: your estimator or objective. Submit it again.")
    if not profile.shared_filesystem:
        prepared = replace(prepared, manifest=payload.manifest)
    return execute_job(_attach_site(prepared, submission, payload), submission.name).summary


def _is_code_referenced_by_name(prepared: PreparedJob) -> bool:
    """Code that was given as an object travelled with the job, so it cannot have changed."""
    return all(isinstance(item, str | None) for item in prepared.job.settings.get_code_references())


def _attach_site(prepared: PreparedJob, submission: Submission, payload: JobPayload) -> PreparedJob:
    profile, layout = payload.request.profile, payload.request.layout
    site, workers = replace(prepared.site, logs=submission.path), prepared.workers
    is_on_compute_node = layout != "jobqueue" or profile.scheduler == "slurm"
    if layout == "allocation":
        site = replace(
            site, cluster=partial(allocation.start_head_node, submission, profile.interface), shares_files=True
        )
        workers = prepared.pool.workers
    elif layout == "jobqueue":
        from lhcml_dist.batch import jobqueue

        site = replace(site, cluster=partial(jobqueue.start_cluster, submission, profile.interface, is_on_compute_node))
        workers = prepared.pool.workers
    elif layout == "array":
        splitter = StageSplitter(submission, payload, prepared.plan.needs, prepared.pool)
        site = replace(site, supervise_stage=splitter, computed_earlier=splitter.count_computed_earlier())
    if profile.is_batch and is_on_compute_node:
        check_gpus(prepared.plan.needs, prepared.pool, workers)
    return replace(prepared, site=site, workers=workers)
