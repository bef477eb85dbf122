"""Finds a profile by path, in the user's configuration directory, or among the bundled ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from lhcml_dist.bundled import get_bundled_directory
from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.formats.yaml_text import read_yaml_mapping
from lhcml_dist.keys import SettingsModel, validate_settings


def list_profiles(kind: str) -> dict[str, Path]:
    directories = get_bundled_directory(kind), user_config_path("lhcml") / kind
    return {path.stem.lower(): path for directory in directories for path in directory.glob("*.y*ml")}


def read_profile[Model: SettingsModel](
    model: type[Model], key: str, kind: str, name: str, overrides: Mapping[str, Any] | None = None
) -> Model:
    profiles = list_profiles(kind)
    path = profiles.get(name.lower(), Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"{key}: '{name}' is neither a file nor a known profile. {suggest_choice(name, profiles)}")
    keys = {
        field: value for field, value in {**read_yaml_mapping(path), **(overrides or {})}.items() if value is not None
    }
    for field in ("image", "python"):  # a bare name is a command, and docker://NAME a URL
        if (
            isinstance(path_value := keys.get(field), str)
            and "://" not in path_value
            and (field == "image" or "/" in path_value)
        ):
            base_directory = Path.cwd() if field in (overrides or {}) else path.parent.absolute()
            keys[field] = str(base_directory / Path(path_value).expanduser())
    return validate_settings(model, keys, f"profile {name}" if name.lower() in profiles else str(path))
