"""Plans a job, executes it, and publishes its results."""

import platform
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lhcml_dist.bundled import compute_package_fingerprint
from lhcml_dist.engines import dask_cluster, ray_cluster
from lhcml_dist.engines.resources import GB, Pool, Resources, check_gpus, detect_resources, size_pool
from lhcml_dist.engines.site import Site, StageDeferred
from lhcml_dist.engines.work import Work
from lhcml_dist.formats.sources import check_exists
from lhcml_dist.report.page import render_run_report
from lhcml_dist.runtime.description import describe_value
from lhcml_dist.runtime.jobs import Job
from lhcml_dist.runtime.versions import get_study_versions, list_outdated
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.files import read_json
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import REPORT, SUMMARY, UNITS, RunDirectory
from lhcml_dist.store.units import UnitStore
from lhcml_dist.studies.base import Plan, find_study
from lhcml_dist.version import __version__

if TYPE_CHECKING:
    import pandas as pd

_UNLIMITED_CPUS = 1 << 16


class Result(NamedTuple):
    """The results of a run.

    Attributes
    ----------
    summary : dict
        The content of summary.json: `verdict`, `notes`, `set_aside`, `units` and the study's own values.
    tables : dict of str to DataFrame
    """

    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class PreparedJob:
    """A job with its plan and its pool."""

    job: Job
    plan: Plan
    pool: Pool
    manifest: dict[str, Any]
    workers: int | None
    start_time: float
    site: Site = field(default_factory=Site)


def load(out: str | Path) -> Result:
    """Load the results of a finished run.

    Parameters
    ----------
    out : str or Path
        The run directory, or one of its `previous/N`.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If `out` is not a run directory, is unfinished, or has a later format.
    """
    directory = RunDirectory(out)
    return Result(directory.read_summary(), directory.read_tables())


def get_exit_status(summary: Mapping[str, Any]) -> int:
    return 3 if summary["set_aside"] else 0


def prepare_job(job: Job, resources: Resources, nodes: int = 1) -> PreparedJob:
    """Plan a job for `nodes` nodes that each have `resources`."""
    start_time = time.monotonic()
    for key in job.settings.get_path_keys(dict(job.settings)):
        check_exists(key, getattr(job.settings, key))
    plan = job.study.plan(job.settings, resources)
    pool = size_pool(resources, plan.needs, job.workers, nodes)
    workers = pool.workers if job.workers is None and plan.needs.isolate else job.workers
    return PreparedJob(job, plan, pool, _build_manifest(job, plan), workers, start_time)


def prepare_local_job(job: Job) -> PreparedJob:
    """Plan a job whose driver is on this machine, with local workers or those of a running cluster."""
    local, profile = detect_resources(), job.profile
    memory = min(local.memory, int((profile.memory_gb or 0) * GB) or local.memory)
    resources = Resources(min(local.cpus, profile.cpus or local.cpus), memory, profile.gpus)
    if profile.scheduler == "local" or job.workers == 0:
        prepared = prepare_job(job, resources)
        check_gpus(prepared.plan.needs, prepared.pool, prepared.workers)
        return prepared
    gpus = profile.gpus or int(getattr(job.settings, "device", "") == "cuda")
    prepared = prepare_job(replace(job, workers=1), replace(resources, cpus=profile.cpus or _UNLIMITED_CPUS, gpus=gpus))
    engine = ray_cluster if profile.scheduler == "ray" else dask_cluster
    site = Site(partial(engine.connect_cluster, address=profile.address, workers=job.workers, check=profile.check))
    pool = replace(prepared.pool, engine=profile.scheduler, resources=resources)
    return replace(prepared, job=job, pool=pool, site=site)


def execute_job(prepared: PreparedJob, submission: str | None = None, *, force: bool = False) -> Result:
    """Run a prepared job and publish its results. With `force`, no cached result is reused."""
    job, directory = prepared.job, RunDirectory(prepared.job.out)
    recorded_versions = (read_json(directory.path / SUMMARY) or {}).get("algorithm_versions")
    is_outdated = bool(recorded_versions and list_outdated(job.study, recorded_versions))
    # A job may start before its submitter has released the directory's lock.
    with directory.claim(prepared.manifest, timeout=120 if submission else 1, force=force, is_outdated=is_outdated):
        progress = Progress(directory, submission)
        try:
            store = UnitStore(directory.path.absolute() / UNITS)
            with Work(store, progress, prepared.pool, prepared.workers, prepared.site) as work:
                work.on_first_expiry = directory.archive_results
                outcome = prepared.plan.execute(work, directory.path)
            summary = {
                "study": job.name,
                "verdict": outcome.verdict,
                **outcome.summary,
                "notes": outcome.notes,
                "set_aside": [{"input": name, "reason": reason} for name, reason in outcome.set_aside.items()],
                "tables": list(outcome.tables),
                **work.get_summary(),
                "algorithm_versions": get_study_versions(job.study) | dict(sorted(work.versions.items())),
                "seconds": round(time.monotonic() - prepared.start_time, 3),
            }
            directory.publish(summary, outcome.tables)
            result = Result(summary, dict(outcome.tables))
            if job.settings.report:
                write_report(directory, result)
        except StageDeferred as deferred:
            progress.log(str(deferred), show=False)
            progress.save("queued", stage="array")
            raise
        except BaseException as error:
            progress.save("failed" if isinstance(error, Exception) else "interrupted", str(error) or None)
            raise
        progress.log(outcome.verdict, show=False)
        progress.save("done")
    return result


def write_report(directory: RunDirectory, result: Result) -> Path:
    manifest = directory.read_manifest()
    directory.write_report(render_run_report(find_study(manifest["study"]).report(*result), result.summary, manifest))
    return directory.path / REPORT


def _build_manifest(job: Job, plan: Plan) -> dict[str, Any]:
    settings = {key: describe_value(value) for key, value in job.settings}
    inputs = {key: [source.fingerprint for source in sources] for key, sources in plan.inputs.items()}
    identifying_settings = {key: value for key, value in settings.items() if key != "report"}
    libraries = [name for name in ("numpy", "scipy", "pandas", "pyarrow", "torch") if name in sys.modules]
    return {
        "study": job.name,
        "identity": compute_digest(job.name, identifying_settings, inputs, *plan.code),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": settings,
        "inputs": inputs,
        "outputs": plan.outputs,
        "versions": {
            "lhcml_dist": __version__,
            "code": compute_package_fingerprint(),
            "python": platform.python_version(),
            **{name: str(sys.modules[name].__version__) for name in libraries},
        },
    }
