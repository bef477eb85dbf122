"""The versions of the algorithms and libraries behind a result, and whether they are still current."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from lhcml_dist.formats import READER_VERSION
from lhcml_dist.runtime.cache_keys import is_package_code
from lhcml_dist.runtime.fingerprints import fingerprint_sources
from lhcml_dist.runtime.imports import trace_imports
from lhcml_dist.runtime.libraries import get_distribution_name, get_library_version
from lhcml_dist.runtime.tasks import find_task_version
from lhcml_dist.studies.base import Study

_STUDY, _READERS = "study", "readers"


def get_study_versions(study: Study[Any, Any]) -> dict[str, str]:
    """Return the versions of what shapes a study's results outside its tasks."""
    versions = {module: get_library_version(module) for module in study.libraries}
    return {_STUDY: f"{study.version}{_fingerprint_plugin(type(study))}", _READERS: str(READER_VERSION), **versions}


def list_outdated(study: Study[Any, Any], recorded_versions: Mapping[str, str]) -> list[str]:
    """Describe each of a summary's `algorithm_versions` that differs now, as in "scikit-learn 1.9.1 -> 1.10.0"."""
    study_versions, changes = get_study_versions(study), []
    for identifier, recorded in recorded_versions.items():
        if identifier in study_versions:
            current: str | None = study_versions[identifier]
        else:
            current = find_task_version(identifier) if ":" in identifier else get_library_version(identifier)
        if current != recorded:
            name = get_distribution_name(identifier.rpartition(":")[2])
            changes.append(f"{name} {recorded} -> {current or 'removed'}")
    return changes


@cache
def _fingerprint_plugin(study_class: type) -> str:
    if is_package_code(study_class):
        return ""
    return f"+{fingerprint_sources(trace_imports([study_class.__module__]))[:8]}"
