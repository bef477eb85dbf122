"""Running, submitting and monitoring jobs from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lhcml_dist.batch.running import run_job
from lhcml_dist.batch.status import cancel_run, get_run_status
from lhcml_dist.batch.submit import submit_job as submit_job
from lhcml_dist.runtime.jobs import Job, load_job
from lhcml_dist.runtime.runner import Result
from lhcml_dist.store.run_directory import RunDirectory


def run(target: str | Path, out: str | Path | None = None, *, force: bool = False, **keys: Any) -> Result:
    """Run a job and wait for it, as `lhcml run` does. Cached work in `out` is reused.

    Parameters
    ----------
    target : str or Path
        A study's name, or a job file.
    out : str or Path, optional
        The run directory. Default: the job file's `out`, or `lhcml-results/NAME`.
    force : bool
        Recompute everything. Earlier results move to `previous/`.
    **keys
        The study's settings, `workers` and `cluster`. They override the job file. Arrays and DataFrames may stand in
        for input files.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the settings or the input are invalid.
    RunError
        If the computation fails.
    """
    return run_job(_load_job(target, out, keys), force=force)


def submit(target: str | Path, out: str | Path | None = None, *, force: bool = False, **keys: Any) -> Path:
    """Queue a job without waiting, as `lhcml submit` does. The parameters are those of `run`.

    Returns
    -------
    Path
        The run directory, for `status`, `cancel` and `load`.

    Raises
    ------
    InputError
        If the settings are invalid, or the scheduler refuses the job.
    """
    job = _load_job(target, out, keys)
    submit_job(job, force=force)
    return job.out


def status(out: str | Path) -> dict[str, Any]:
    """Get the state and progress of a run.

    Parameters
    ----------
    out : str or Path
        The run directory.

    Returns
    -------
    dict
        What `lhcml status --json` prints, including `state` and `units`.

    Raises
    ------
    InputError
        If `out` is not a run directory.
    """
    return get_run_status(RunDirectory(out))


def cancel(out: str | Path) -> bool:
    """Stop a queued or running job. Finished units stay cached.

    Parameters
    ----------
    out : str or Path
        The run directory.

    Returns
    -------
    bool
        Whether there was a job to stop.

    Raises
    ------
    InputError
        If `out` is not a run directory.
    """
    return cancel_run(RunDirectory(out))


def run_campaign(
    file: str | Path,
    *,
    stages: Sequence[str] = (),
    fills: str | None = None,
    runs: str | None = None,
    days: str | None = None,
    force: bool = False,
    refit: bool = False,
    outdated: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Run a campaign once: process the inputs that are new or stale, and publish a version.

    Parameters
    ----------
    file : str or Path
        The campaign file.
    stages : str or sequence of str
        The stages to run. Default: all.
    fills, runs, days : str, optional
        Select inputs by one value or an inclusive range, such as `7300..7310` or `2018-07-01..`.
    force : bool
        Recompute the selected inputs even if they are up to date, without using cached units.
    refit : bool
        Fit again on the selected inputs, and apply the new fit to all inputs.
    outdated : bool
        Also recompute the results and fits that other versions of algorithms or libraries made.
    dry_run : bool
        Only return what would be done.
    workers : int, optional
        Overrides the worker count of every stage.

    Returns
    -------
    dict
        What `lhcml campaign run --json` prints. A stage that fails raises nothing; see `status` and `stages`.

    Raises
    ------
    InputError
        If the campaign file or an argument is invalid, or another run holds the lock.
    RunError
        If the results cannot be written.
    """
    from lhcml_dist.campaign.definition import load_campaign
    from lhcml_dist.campaign.partitions import Ranges
    from lhcml_dist.campaign.request import Request
    from lhcml_dist.campaign.runner import execute_run, preview_run

    stage_names = [stages] if isinstance(stages, str) else stages
    request = Request(stage_names, Ranges(fills, runs, days), force, refit, outdated)
    campaign = load_campaign(file, workers)
    return preview_run(campaign, request) if dry_run else execute_run(campaign, request)


def _load_job(target: str | Path, out: str | Path | None, keys: dict[str, Any]) -> Job:
    return load_job(target, keys if out is None else {**keys, "out": out})
