"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from lhcml_dist.cli.completion import complete_profile, complete_setting, complete_study, complete_target

Target = Annotated[str, typer.Argument(help="A job file, or a study's name.", autocompletion=complete_target)]
StudyName = Annotated[str, typer.Argument(help="A study's name, such as nplm.", autocompletion=complete_study)]
Assignments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings; values are YAML.", autocompletion=complete_setting),
]
Out = Annotated[Path | None, typer.Option(help="The run directory. [default: lhcml-results/NAME]")]
Cluster = Annotated[
    str | None,
    typer.Option(
        help="The name or path of a cluster profile. Override its keys as in cluster.nodes=4.",
        autocompletion=complete_profile,
    ),
]
Workers = Annotated[
    int | None, typer.Option(help="Workers to start; 0 runs in this process. [default: as many as the work justifies]")
]
Force = Annotated[bool, typer.Option("--force", help="Recompute everything. Earlier results move to previous/.")]
Directory = Annotated[Path, typer.Argument(help="A run directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
