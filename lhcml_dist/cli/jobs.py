"""Commands that create and run jobs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lhcml_dist.cli.formatting import StatusPrinter, format_submission
from lhcml_dist.cli.options import Assignments, Cluster, Force, Out, StudyName, Target, Workers
from lhcml_dist.errors import InputError

if TYPE_CHECKING:
    from lhcml_dist.runtime.jobs import Job

_MAX_NOTES_SHOWN = 8


def run(
    target: Target,
    keys: Assignments = None,
    out: Out = None,
    cluster: Cluster = None,
    workers: Workers = None,
    force: Force = False,
) -> None:
    """Run a job, and wait for it. The same command again resumes it."""
    raise typer.Exit(
        run_and_print(load_job_from_arguments(target, keys, out=out, cluster=cluster, workers=workers), force=force)
    )


def print_template(
    study: StudyName,
    out: Annotated[Path | None, typer.Option(help="Write to this file instead.")] = None,
    simulator: Annotated[bool, typer.Option("--simulator", help="Explain the keys of its simulator.")] = False,
) -> None:
    """Print a job file that explains every key of a study."""
    from lhcml_dist.runtime.template import render_job_template, render_simulator_template
    from lhcml_dist.store.files import write_text

    text = render_simulator_template(study) if simulator else render_job_template(study)
    if out is None:
        typer.echo(text, nl=False)
    elif out.exists():
        raise InputError(f"{out} exists already. Choose another --out.")
    else:
        write_text(out, text)


def simulate(
    study: StudyName, out: Annotated[Path, typer.Option(help="The directory to write.")], keys: Assignments = None
) -> None:
    """Write simulated inputs, their truth, and a job file."""
    from lhcml_dist.runtime import simulation
    from lhcml_dist.runtime.jobs import parse_assignments

    job = simulation.write_simulation(study, out, parse_assignments(keys or []))
    typer.echo(f"Simulated inputs are in {out}. Next: lhcml run {job}")


def load_job_from_arguments(target: str, keys: list[str] | None, **options: object) -> Job:
    from lhcml_dist.runtime.jobs import load_job, parse_assignments

    overrides = {key: value for key, value in options.items() if value is not None}
    return load_job(target, parse_assignments(keys or []) | overrides)


def run_and_print(job: Job, *, queue: bool = False, force: bool = False) -> int:
    from lhcml_dist.batch.running import run_job, wait_for_result
    from lhcml_dist.batch.submit import submit_job
    from lhcml_dist.report.page import describe_set_aside
    from lhcml_dist.runtime.runner import get_exit_status
    from lhcml_dist.store.run_directory import REPORT, SUMMARY

    submission = None
    try:
        if queue or job.profile.is_batch:
            submission, is_new = submit_job(job, force=force)
            typer.echo(format_submission(submission, is_new), err=True)
        summary = (wait_for_result(submission, StatusPrinter()) if submission else run_job(job, force=force)).summary
    except KeyboardInterrupt:
        stop_message = f"Stopped. Finished work is kept in {job.out}; the same command resumes."
        typer.echo(
            f"\nThe job continues. To stop it: lhcml cancel {job.out}" if submission else f"\n{stop_message}", err=True
        )
        return 130
    notes = [f"Set aside: {describe_set_aside(entry)}" for entry in summary["set_aside"]]
    notes += [f"Note: {note}" for note in summary["notes"]]
    for note in notes[:_MAX_NOTES_SHOWN]:
        typer.echo(note, err=True)
    if len(notes) > _MAX_NOTES_SHOWN:
        typer.echo(f"{len(notes) - _MAX_NOTES_SHOWN} more are in {job.out / SUMMARY}.", err=True)
    typer.echo(summary["verdict"])
    typer.echo(f"Open {job.out / REPORT}" if job.settings.report else f"Results are in {job.out}")
    return get_exit_status(summary)
