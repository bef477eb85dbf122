"""Shell completion."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from lhcml_dist.errors import InputError


def complete_study(incomplete: str) -> list[str]:
    from lhcml_dist.studies.base import list_study_names

    return [name for name in list_study_names() if name.startswith(incomplete)]


def complete_target(incomplete: str) -> list[str]:
    return complete_study(incomplete) + [
        path for path in _complete_path(incomplete) if path.endswith(("/", ".yaml", ".yml"))
    ]


def complete_profile(incomplete: str) -> list[str]:
    from lhcml_dist.runtime.profiles import list_profiles

    return [name for name in list_profiles("cluster") if name.startswith(incomplete)]


def complete_setting(context: typer.Context, incomplete: str) -> list[str]:
    """Complete the keys of the named study or job file, and then a key's choices or paths."""
    from lhcml_dist.formats.yaml_text import read_yaml_mapping
    from lhcml_dist.studies.base import find_study

    with suppress(InputError):
        target = str(context.params.get("target") or context.params.get("study"))
        study = find_study(str(read_yaml_mapping(Path(target)).get("study")) if Path(target).is_file() else target)
        fields = (study.simulation if context.info_name == "simulate" else study.settings).model_fields
        key, equals, value = incomplete.partition("=")
        if not equals:
            return [f"{name}=" for name in fields if name.startswith(key)]
        if key in fields:
            annotation = fields[key].annotation
            return [
                f"{key}={choice}"
                for choice in (get_args(annotation) if get_origin(annotation) is Literal else _complete_path(value))
            ]
    return []


def _complete_path(incomplete: str) -> list[str]:
    directory, slash, prefix = incomplete.rpartition("/")
    with suppress(OSError):
        entries = sorted(Path(directory + slash).expanduser().iterdir())
        return [
            f"{directory}{slash}{entry.name}{'/' * entry.is_dir()}"
            for entry in entries
            if entry.name.startswith(prefix)
        ]
    return []
