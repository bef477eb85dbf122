"""Settings as JSON, for manifests and campaign records."""

import math
import os
from collections.abc import Mapping
from typing import Any

from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.cache_keys import compute_cache_key


def describe_value(value: Any) -> Any:
    """Convert a setting to JSON. Data in memory is identified by a hash of its content."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list) and value and isinstance(value[0], Source):  # the manifest's inputs list them
        return f"{len(value)} files, from {value[0]}"
    if isinstance(value, Mapping):
        return {str(key): describe_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe_value(item) for item in value]
    if not hasattr(value, "shape"):
        return getattr(value, "__qualname__", None) or repr(value)
    return f"{type(value).__name__} of shape {tuple(value.shape)}, digest {compute_cache_key(value)}"
