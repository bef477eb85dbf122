"""The `lhcml demo` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lhcml_dist.cli.campaign import run_and_print

_DEMO_SETTINGS: dict[str, dict[str, Any]] = {"nplm": {"max_toys": 2000}, "obsbox": {}}


def run_demo(out: Annotated[Path, typer.Option(help="The directory to write.")] = Path("lhcml-demo")) -> None:
    """Simulate inputs, run a job on Ray and one on Dask, and then a campaign."""
    from lhcml_dist.api import run
    from lhcml_dist.bundled import get_bundled_directory
    from lhcml_dist.campaign.request import Request
    from lhcml_dist.runtime.simulation import write_simulation
    from lhcml_dist.store.files import write_text

    for study, settings in _DEMO_SETTINGS.items():
        typer.echo(f"{study}, on simulated inputs:")
        typer.echo(run(write_simulation(study, out / study, {}), workers=2, **settings).summary["verdict"])
    typer.echo("A nightly campaign, on the same and on simulated vacuum gauges:")
    write_simulation("vacuum", out / "vacuum", {"fills": 3})
    campaign_file = out / "nightly.yaml"
    if not campaign_file.exists():
        example = (get_bundled_directory("jobs") / campaign_file.name).read_text()
        write_text(campaign_file, example.replace("../lhcml-demo/", "").replace("jobs/", ""))
    raise typer.Exit(run_and_print(campaign_file, Request(), None))
