"""Commands that queue a job and monitor it."""

import time
from pathlib import Path
from typing import Annotated

import typer

from lhcml_dist.cli.formatting import StatusPrinter, format_status, format_submission
from lhcml_dist.cli.jobs import load_job_from_arguments, run_and_print
from lhcml_dist.cli.options import AsJson, Assignments, Cluster, Directory, Force, Out, Target, Workers
from lhcml_dist.store.run_directory import LOG, RunDirectory

_MAX_LOGS_SHOWN = 12


def submit(
    target: Target,
    keys: Assignments = None,
    cluster: Cluster = None,
    out: Out = None,
    workers: Workers = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the job, and exit with its status.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the job and print its scripts, without queueing it.")
    ] = False,
    force: Force = False,
) -> None:
    """Check a job and queue it. You may log out afterwards. The same command again resumes it."""
    from lhcml_dist.batch import submit as batch

    job = load_job_from_arguments(target, keys, out=out, cluster=cluster, workers=workers)
    if dry_run:
        for name, text in batch.render_job_scripts(job).items():
            first, _, rest = text.partition("\n")
            typer.echo(f"{first}\n# {name}\n{rest}" if first.startswith("#!") else f"# {name}\n{text}")
        return
    if wait:
        raise typer.Exit(run_and_print(job, queue=True, force=force))
    typer.echo(format_submission(*batch.submit_job(job, force=force)))
    typer.echo(f"Next: lhcml status {job.out}")


def print_status(directory: Directory, as_json: AsJson = False) -> None:
    """Print a run's state and progress, or the cause of its failure."""
    import json

    from lhcml_dist.batch.status import get_run_status

    run_status = get_run_status(RunDirectory(directory))
    lines = [
        format_status(run_status),
        run_status.get("error"),
        *(f"  {line}" for line in run_status.get("last_lines", [])),
    ]
    typer.echo(json.dumps(run_status) if as_json else "\n".join(filter(None, lines)))


def print_logs(
    directory: Directory,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, help="Lines from the end of each log.")] = 30,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines until Ctrl-C.")] = False,
) -> None:
    """Print the end of a run's logs: its own, and those of its latest submission."""
    from lhcml_dist.batch.submission import Submission, read_last_lines

    run = RunDirectory(directory)
    run.read_manifest()

    def list_logs() -> list[Path]:
        latest = Submission.find_latest(run)
        return [path for path in [*(latest.list_logs() if latest else []), run.path / LOG] if path.exists()]

    offsets = {path: path.stat().st_size for path in list_logs()}
    if len(offsets) > _MAX_LOGS_SHOWN:
        typer.echo(f"{len(offsets) - _MAX_LOGS_SHOWN} earlier logs are in {next(iter(offsets)).parent}.\n")
    for path in list(offsets)[-_MAX_LOGS_SHOWN:]:
        typer.echo("\n".join([f"==> {path} <==", *read_last_lines(path, lines), ""]))
    if not offsets:
        typer.echo("Nothing is logged yet.")
    while follow:
        time.sleep(1)
        for path in list_logs():
            with path.open("rb") as file:
                file.seek(offsets.get(path, 0))
                for line in file.read().decode(errors="replace").splitlines():
                    typer.echo(f"{path.name}: {line}")
                offsets[path] = file.tell()


def cancel(directory: Directory) -> None:
    """Stop a run and all its jobs. Finished work is kept."""
    from lhcml_dist.batch.status import cancel_run

    was_active = cancel_run(RunDirectory(directory))
    typer.echo(
        "Cancelled. Finished work is kept; the same command resumes." if was_active else "Nothing is running there."
    )


def run_doctor(keys: Assignments = None, cluster: Cluster = None) -> None:
    """Check a cluster with one tiny job: its scheduler, filesystem, Python and GPUs."""
    import secrets
    import shutil

    from lhcml_dist.batch.doctor import create_doctor_job
    from lhcml_dist.batch.running import run_job
    from lhcml_dist.batch.status import cancel_run
    from lhcml_dist.errors import InputError, LhcmlError
    from lhcml_dist.runtime.jobs import parse_assignments, parse_command_line_values, resolve_cluster_profile

    profile = resolve_cluster_profile(
        cluster or "local", other_keys := parse_command_line_values(parse_assignments(keys or []))
    )
    if other_keys:
        raise InputError(
            f"doctor takes only keys of the profile, such as cluster.gpus=1, and not {next(iter(other_keys))}."
        )
    job = create_doctor_job(profile, Path(f"lhcml-doctor-{secrets.token_hex(3)}"))
    try:
        checks = [
            ("scheduler", True, f"{profile.scheduler} ran the job"),
            *run_job(job, StatusPrinter()).summary["checks"],
        ]
    except LhcmlError as error:
        checks = [("job" if job.out.exists() else "scheduler", False, str(error))]
    finally:
        if job.out.exists():
            cancel_run(RunDirectory(job.out))
    for name, passed, details in checks:
        typer.echo(f"{'ok' if passed else 'FAILED':7}{name}: {details}")
    if all(passed for _, passed, _ in checks):
        shutil.rmtree(job.out, ignore_errors=True)
        return
    if job.out.exists():
        typer.echo(f"For more: lhcml logs {job.out}")
    raise typer.Exit(1)
