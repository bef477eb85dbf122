"""Commands that read a run directory."""

from pathlib import Path
from typing import Annotated

import typer

from lhcml_dist.cli.options import Directory
from lhcml_dist.store.run_directory import RunDirectory


def report(directory: Directory) -> None:
    """Regenerate a finished run's report from its tables."""
    from lhcml_dist.runtime.runner import load, write_report

    typer.echo(f"Open {write_report(RunDirectory(directory), load(directory))}")


def predict(
    directory: Directory,
    data: Annotated[list[str], typer.Argument(help="Tables with the model's columns: files, directories or globs.")],
    out: Annotated[Path | None, typer.Option(help="A new .csv or .parquet file. [default: print CSV]")] = None,
    trust: Annotated[
        list[str] | None, typer.Option(help="A class or module of your own that the model may import.")
    ] = None,
) -> None:
    """Apply the model that a run saved to new data."""
    import sys

    from lhcml_dist.errors import InputError
    from lhcml_dist.model_selection.saved_model import load_model
    from lhcml_dist.store.files import write_atomically, write_text

    if out is not None and out.exists():
        raise InputError(f"{out} exists already. Choose another --out.")
    sys.path.append(str(Path.cwd()))
    notes: list[str] = []
    table = load_model(directory, trust or ()).predict(data, notes)
    for note in notes:
        typer.echo(f"Note: {note}", err=True)
    if out is not None and out.suffix.lower() == ".parquet":
        with write_atomically(out) as partial_path:
            table.to_parquet(partial_path, index=False)
        return
    for name in table.select_dtypes(["str", "object"]):  # so that a spreadsheet does not take text for a formula
        table[name] = table[name].astype("str").str.replace(r"^([=+@-])", r"'\1", regex=True)
    if out is None:
        typer.echo(table.to_csv(index=False), nl=False)
    else:
        write_text(out, table.to_csv(index=False))
