"""Runs a job to completion, locally or through its profile's scheduler."""

from collections.abc import Callable
from typing import Any

from lhcml_dist.batch.status import raise_unless_done, wait_for_submission
from lhcml_dist.batch.submission import Submission
from lhcml_dist.batch.submit import submit_job
from lhcml_dist.runtime.jobs import Job
from lhcml_dist.runtime.runner import Result, execute_job, load, prepare_local_job


def run_job(job: Job, on_status: Callable[[dict[str, Any]], None] = lambda _: None, *, force: bool = False) -> Result:
    """Run a job in this process or, under a batch scheduler, submit it and wait."""
    return (
        wait_for_result(submit_job(job, force=force)[0], on_status)
        if job.profile.is_batch
        else execute_job(prepare_local_job(job), force=force)
    )


def wait_for_result(submission: Submission, on_status: Callable[[dict[str, Any]], None]) -> Result:
    raise_unless_done(wait_for_submission(submission, on_status), submission)
    return load(submission.run_directory.path)
