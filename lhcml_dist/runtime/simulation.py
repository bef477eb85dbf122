"""Writes simulated inputs, without overwriting any file."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats import yaml_text
from lhcml_dist.keys import validate_settings
from lhcml_dist.runtime.jobs import parse_command_line_values
from lhcml_dist.store.files import read_json, write_json
from lhcml_dist.studies.base import find_study

JOB_FILE = "job.yaml"
_RECORD = "simulation.json"


def write_simulation(name: str, out: Path, keys: Mapping[str, Any]) -> Path:
    """Simulate inputs for the study `name`, unless `out` holds the same simulation. Returns the job file."""
    study = find_study(name)
    settings = validate_settings(study.simulation, parse_command_line_values(keys), f"simulate {name}")
    record = {"study": name, "settings": settings.model_dump(mode="json")}
    if read_json(out / _RECORD) == record and (out / JOB_FILE).exists():
        return out / JOB_FILE
    _refuse_existing(out, [JOB_FILE, _RECORD])
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
            staging_directory = Path(scratch)
            job = {"study": name, **study.simulate(settings, staging_directory), "out": "results"}
            (staging_directory / JOB_FILE).write_text(f"# These inputs are simulated.\n{yaml_text.dump_yaml(job)}")
            names = [path.name for path in staging_directory.iterdir()]
            _refuse_existing(out, names)
            for entry in names:
                (staging_directory / entry).rename(out / entry)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
    write_json(out / _RECORD, record)
    return out / JOB_FILE


def _refuse_existing(out: Path, names: list[str]) -> None:
    if existing := [name for name in names if (out / name).exists()]:
        raise InputError(
            f"{out} already holds {format_list(existing)}. Choose another --out, or remove that directory."
        )
