"""The `lhcml campaign` commands."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lhcml_dist.campaign.formatting import format_comparison, format_preview, format_status
from lhcml_dist.cli.options import AsJson, Workers
from lhcml_dist.errors import InputError, format_list

if TYPE_CHECKING:
    from lhcml_dist.campaign.request import Request

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run stages incrementally, such as every night.")

CampaignFile = Annotated[Path, typer.Argument(help="A campaign file.")]
Location = Annotated[str, typer.Argument(metavar="FILE", help="A campaign file, or its results.")]
Stages = Annotated[list[str] | None, typer.Option("--stage", help="Only this stage. May be repeated.")]
Fills = Annotated[str | None, typer.Option(help="A fill, or a range such as 7300..7310.")]
Runs = Annotated[str | None, typer.Option(help="A run, or a range.")]
Days = Annotated[str | None, typer.Option(help="A day, or a range such as 2018-07-01..2018-07-31.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print what would be done, and why.")]
Force = Annotated[bool, typer.Option("--force", help="Recompute the selected inputs, without using the cache.")]
Outdated = Annotated[
    bool,
    typer.Option("--outdated", help="Also recompute results and fits from other versions of algorithms or libraries."),
]
Timer = Annotated[Literal["cron", "scrontab", "htcondor", "systemd"], typer.Option("--with", help="The timer.")]


@app.command("run")
def run_stages(
    file: CampaignFile,
    stages: Stages = None,
    fills: Fills = None,
    runs: Runs = None,
    days: Days = None,
    force: Force = False,
    outdated: Outdated = False,
    workers: Workers = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Process the inputs that are new or stale, and publish a new version."""
    from lhcml_dist.campaign.partitions import Ranges
    from lhcml_dist.campaign.request import Request

    request = Request(stages or (), Ranges(fills, runs, days), force=force, outdated=outdated)
    raise typer.Exit(run_and_print(file, request, workers, dry_run, as_json))


@app.command("refit")
def refit_stages(
    file: CampaignFile,
    stages: Stages = None,
    fills: Fills = None,
    runs: Runs = None,
    days: Days = None,
    workers: Workers = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Fit detectors, clusters and calibrations again, on a range or on all inputs, and apply them to all."""
    from lhcml_dist.campaign.partitions import Ranges
    from lhcml_dist.campaign.request import Request

    request = Request(stages or (), Ranges(fills, runs, days), refit=True)
    raise typer.Exit(run_and_print(file, request, workers, dry_run, as_json))


@app.command("status")
def print_status(location: Location, as_json: AsJson = False) -> None:
    """Print the last run's findings, and each stage's partitions, failures and outdated results."""
    from lhcml_dist.campaign.reader import open_history
    from lhcml_dist.campaign.status import read_status

    status = read_status(open_history(location), check_versions=True)
    typer.echo(json.dumps(status) if as_json else format_status(status))


@app.command("schedule")
def schedule_campaign(
    file: CampaignFile,
    timer: Timer = "cron",
    time_of_day: Annotated[str, typer.Option("--at", help="The time of day, in the timer's time zone.")] = "02:00",
    install: Annotated[bool, typer.Option("--install", help="Install the entry instead of printing it.")] = False,
) -> None:
    """Print or install a timer entry that runs the campaign daily."""
    from lhcml_dist.campaign.definition import load_campaign
    from lhcml_dist.campaign.schedule import Schedule

    schedule = Schedule.from_time_of_day(load_campaign(file).file, timer, time_of_day)
    typer.echo(f"Put credentials and other environment variables in {schedule.file.with_suffix('.env')}.", err=True)
    if install:
        schedule.install_entry()
        typer.echo(f"Installed {schedule.name}. It logs to {schedule.file.with_suffix('.log')}.")
        return
    files = schedule.render_files()
    for name, text in files.items():
        typer.echo(f"# {name}\n{text}\n" if len(files) > 1 else text, nl=False)


@app.command("export")
def export_tables(
    location: Location,
    out: Annotated[Path, typer.Option(help="A new directory for STAGE/TABLE.parquet.")],
    version: Annotated[int | None, typer.Option(help="The version number. [default: the latest]")] = None,
) -> None:
    """Write a version's tables, each concatenated over all inputs."""
    from lhcml_dist.campaign.reader import open_campaign
    from lhcml_dist.store.files import write_atomically

    published = open_campaign(location, version)
    if out.exists():
        raise InputError(f"{out} exists already. Choose another --out.")
    for stage in published.stages:
        for name in ["inputs", *published.tables(stage)]:
            table = published.inputs(stage) if name == "inputs" else published.table(stage, name)
            with write_atomically(out / stage / f"{name}.parquet") as partial:
                table.to_parquet(partial)
    typer.echo(f"Version {published.version} is in {out}.")


@app.command("compare")
def print_comparison(
    location: Location,
    first: Annotated[int, typer.Argument(help="A version number.")],
    second: Annotated[int | None, typer.Argument(help="Another version number. [default: the latest]")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the differences between two versions."""
    from lhcml_dist.campaign.maintenance import compare_versions
    from lhcml_dist.campaign.reader import open_history

    comparison = compare_versions(open_history(location), first, second)
    typer.echo(json.dumps(comparison) if as_json else format_comparison(comparison))


@app.command("prune")
def prune_campaign(
    file: CampaignFile,
    keep: Annotated[int, typer.Option(min=1, help="The number of latest versions to keep.")],
    dry_run: DryRun = False,
) -> None:
    """Permanently delete old versions, with the results that only they reference."""
    from lhcml_dist.campaign.definition import load_campaign
    from lhcml_dist.campaign.maintenance import prune_versions

    pruned = prune_versions(load_campaign(file), keep, dry_run=dry_run)
    verb, numbers = "Would remove" if dry_run else "Removed", format_list(pruned["versions"], 10) or "none"
    typer.echo(f"{verb} versions: {numbers}; and {len(pruned['files'])} results, segments and ledgers.")


def run_and_print(
    file: Path, request: Request, workers: int | None, dry_run: bool = False, as_json: bool = False
) -> int:
    """Run or preview a campaign, print the outcome, and return the exit status."""
    from lhcml_dist.campaign.definition import load_campaign
    from lhcml_dist.campaign.runner import execute_run, preview_run
    from lhcml_dist.campaign.status import read_status

    campaign = load_campaign(file, workers)
    if dry_run:
        preview = preview_run(campaign, request)
        typer.echo(json.dumps(preview) if as_json else format_preview(preview))
        return max(stage["status"] for stage in preview["stages"].values())
    try:
        with redirect_stdout(sys.stderr):  # for Ray's warnings and the output of user code
            outcome = execute_run(campaign, request, lambda line: typer.echo(line, err=True))
    except KeyboardInterrupt:
        typer.echo("\nStopped. Finished work is kept; the same command resumes.", err=True)
        return 130
    if as_json:
        typer.echo(json.dumps(outcome))
        for name, stage in outcome["stages"].items():
            if stage["error"]:
                typer.echo(f"Error: {name}: {stage['error']}", err=True)
    else:
        heading = "Published version" if outcome["published"] else "Nothing changed since version"
        units = "{computed:,} units computed, {reused:,} reused".format(**outcome["units"])
        typer.echo(f"{heading} {outcome['version']}: {units}." if outcome["version"] else "")
        typer.echo(format_status(read_status(campaign.history, check_versions=False)))
    return outcome["status"]
