"""The `lhcml` command. Commands import what they need when they run, so that help is quick."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from lhcml_dist.cli import campaign, cluster, demo, jobs, results
from lhcml_dist.errors import LhcmlError
from lhcml_dist.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": jobs.run,
    "init": jobs.print_template,
    "simulate": jobs.simulate,
    "demo": demo.run_demo,
    "submit": cluster.submit,
    "status": cluster.print_status,
    "logs": cluster.print_logs,
    "cancel": cluster.cancel,
    "doctor": cluster.run_doctor,
    "report": results.report,
    "predict": results.predict,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(campaign.app, name="campaign")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Machine learning for the LHC as distributed batch compute.

    Exit status: 0 done; 1 failed; 2 bad settings or input; 3 done, with some inputs set aside.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="lhcml")
    except LhcmlError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
