"""A job: a study's name or a YAML file, with keys that override it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.formats import yaml_text
from lhcml_dist.keys import PATH_MARKER, PROFILE_MARKER, SettingsModel, drop_spelling, validate_settings
from lhcml_dist.runtime.profiles import read_profile
from lhcml_dist.schedulers.profile import Profile
from lhcml_dist.store.remote import is_url
from lhcml_dist.studies.base import Study, find_study, list_study_names
from lhcml_dist.studies.settings import Settings


class Placement(SettingsModel):
    """The keys of a job file that say where it runs."""

    out: Annotated[Path, PATH_MARKER]
    """The run directory, for the results and the cache."""
    workers: int | None = Field(None, ge=0, le=100_000)
    """Workers to start; 0 runs in this process. Default: as many as fit, once the work justifies a cluster."""
    cluster: Annotated[str, PROFILE_MARKER] = "local"
    """The name or path of a cluster profile."""


@dataclass(frozen=True)
class Job:
    name: str
    """The study's name."""
    study: Study[Any, Any]
    settings: Settings
    out: Path
    workers: int | None
    profile: Profile
    file: Path | None = None
    file_settings: Mapping[str, Any] | None = None
    """The job file's values for the keys that were not overridden."""

    def file_has_changed(self) -> bool:
        if self.file is None or self.file_settings is None or not self.file.exists():
            return False
        current = yaml_text.read_yaml_mapping(self.file)
        return any(current.get(key) != value for key, value in self.file_settings.items())


class CommandLineValue(str):
    """A value from the command line. It is parsed as YAML, unless it is a path."""


def parse_assignments(arguments: Sequence[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise InputError(
                f"'{argument}' is not of the form key=value. Put quotes around a glob or a list with spaces."
            )
        keys[yaml_text.normalize_key(key)] = CommandLineValue(value)
    return keys


def parse_command_line_values(keys: Mapping[str, Any], path_keys: Sequence[str] = ()) -> dict[str, Any]:
    values = dict(keys)
    for key, value in keys.items():
        if isinstance(value, CommandLineValue):
            is_path = key in path_keys and value != "null" and not (value.startswith("[") and value.endswith("]"))
            parsed = (
                str(value)
                if is_path and value
                else yaml_text.parse_yaml(str(value), f"{key}={value}", keep_source_text=True)
            )
            values[key] = (
                list(map(_convert_number_to_path, parsed)) if key in path_keys and isinstance(parsed, list) else parsed
            )
    return values


def _convert_number_to_path(value: Any) -> Any:
    """YAML reads a path such as 0042 or 1.10 as a number."""
    return str(value) if isinstance(value, int | float) else value


def load_job(target: str | Path, overrides: Mapping[str, Any]) -> Job:
    """Load and validate a job. `target` is a study's name or a job file."""
    origin, path = str(target), Path(target).expanduser()
    if origin.lower() in list_study_names():
        name, stem, file_settings = origin.lower(), origin.lower(), {}
    elif path.is_file():
        file_settings = yaml_text.read_yaml_mapping(path)
        if "study" not in file_settings:
            raise InputError(f"{path}: study is missing. Add a line such as `study: {list_study_names()[0]}`.")
        name, stem = str(file_settings.pop("study")).lower(), path.stem
    else:
        raise InputError(f"'{origin}' is neither a job file nor a study. {suggest_choice(origin, list_study_names())}")
    defaults = {} if "out" in file_settings else {"out": Path("lhcml-results", name if stem == "job" else stem)}
    job = make_job(name, file_settings, path.parent, {**defaults, **overrides}, origin)
    if origin.lower() in list_study_names():
        return job
    unchanged = {key: file_settings.get(key) for key in type(job.settings).model_fields if key not in overrides}
    return replace(job, file=path.absolute(), file_settings=unchanged)


def make_job(
    name: str, file_settings: Mapping[str, Any], base_directory: Path, overrides: Mapping[str, Any], origin: str
) -> Job:
    """Validate a job of the study `name`. Paths in `file_settings` are relative to `base_directory`."""
    study = find_study(name)
    path_keys = [
        key for model in (study.settings, Placement) for key in model.get_path_keys({**file_settings, **overrides})
    ]
    keys = {
        key: resolve_relative_paths(value, base_directory) if key in path_keys else value
        for key, value in file_settings.items()
    }
    keys |= {
        key: _resolve_code_paths(keys[key], base_directory) for key in study.settings.get_code_keys() if key in keys
    }
    keys |= parse_command_line_values(overrides, path_keys)
    keys |= {key: drop_spelling(keys[key]) for key in study.settings.get_untyped_keys() if key in keys}
    if is_url(keys.get("out")):
        raise InputError(f"{origin}: out must be a directory. Only a campaign can store its results behind a URL.")
    keys = {key: value for key, value in keys.items() if value is not None or key not in study.settings.model_fields}
    placement = validate_settings(
        Placement, {key: keys.pop(key) for key in Placement.model_fields if key in keys}, origin
    )
    profile = resolve_cluster_profile(placement.cluster, keys)
    if profile.gpus and "device" in study.settings.model_fields and str(keys.get("device", "auto")).lower() == "auto":
        keys["device"] = "cuda"
    workers = profile.workers if placement.workers is None else placement.workers
    return Job(
        name, study, validate_settings(study.settings, keys, origin), placement.out.expanduser(), workers, profile
    )


def resolve_cluster_profile(name: str, keys: dict[str, Any]) -> Profile:
    """Read a profile. Keys such as cluster.nodes are removed from `keys`, and override the profile's."""
    overrides = {key.partition(".")[2]: keys.pop(key) for key in list(keys) if key.startswith("cluster.")}
    return read_profile(Profile, "cluster", "cluster", name, overrides)


def resolve_relative_paths(value: Any, base_directory: Path) -> Any:
    """Resolve the paths in a setting's `value` against `base_directory`."""
    if isinstance(value, list):
        return [
            resolve_relative_paths(item, base_directory) if isinstance(item, str | int | float) else item
            for item in value
        ]
    if is_url(value):
        return value
    return str(base_directory / Path(str(value)).expanduser()) if isinstance(value, str | int | float) else value


def _resolve_code_paths(value: Any, base_directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_code_paths(item, base_directory) for item in value]
    return resolve_relative_paths(value, base_directory) if isinstance(value, str) and ".py:" in value else value
