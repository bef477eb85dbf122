"""Cache keys, derived from every part of a value."""

import dataclasses
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from lhcml_dist.runtime.fingerprints import fingerprint_object
from lhcml_dist.store.units import Setup

_SCALAR_TYPES = (str, int, float, type(None), bytes, range, slice, Enum)


def compute_cache_key(*values: Any) -> str:
    """Hash `values`, equally in every process.

    Containers, dataclasses, settings, arrays and pandas objects are hashed by their content, including the index.
    User code and other objects are hashed by `fingerprint_object`. An object with a method `get_cache_key` is
    represented by what that returns.
    """
    hasher = hashlib.sha256()
    _add_values(values, hasher.update)
    return hasher.hexdigest()[:32]


def is_package_code(definition: Any) -> bool:
    """Whether a function or class is defined in this package, and not by a user."""
    return str(getattr(definition, "__module__", "")).startswith("lhcml_dist.")


def _add_values(values: Sequence[Any], add_bytes: Callable[[Any], None]) -> None:
    add_bytes(b"[")
    for value in values:
        if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
            value = value.item()
        if isinstance(value, _SCALAR_TYPES):
            add_bytes(f"{value!a},".encode())
        elif isinstance(value, list | tuple):
            _add_values(value, add_bytes)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject and not np.ma.isMaskedArray(value):
            add_bytes(f"array {value.dtype.descr} {value.shape}".encode())
            add_bytes(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            add_bytes(f"{type(value).__name__}:".encode())
            _add_values([_decompose_value(value)], add_bytes)
    add_bytes(b"]")


def _decompose_value(value: Any) -> Any:
    """Return the simpler values that identify `value`."""
    if inspect.isclass(value) or inspect.isfunction(value):
        # The version of the task that receives it covers this package's own code.
        is_builtin = is_package_code(value) and "<" not in value.__qualname__
        return (value.__module__, value.__qualname__) if is_builtin else fingerprint_object(value)
    if hasattr(type(value), "get_cache_key"):
        return value.get_cache_key()
    if isinstance(value, Setup):
        return value.key
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(compute_cache_key, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, np.ndarray):
        return value.shape, value.tolist()
    if isinstance(value, np.generic):
        return np.asarray(value)
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        return list(value)
    if dataclasses.is_dataclass(value) and is_package_code(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
        return _decompose_pandas(value)
    return fingerprint_object(value)


def _decompose_pandas(value: Any) -> Any:
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        return value.columns, value.index, [_decompose_column(column) for _, column in value.items()]
    if isinstance(value, pd.Series):
        return value.name, value.index, _decompose_column(value)
    if isinstance(value, pd.RangeIndex):
        return value.name, value.start, value.stop, value.step
    return list(value.names), [_decompose_column(value.get_level_values(level)) for level in range(value.nlevels)]


def _decompose_column(column: Any) -> Any:
    import pandas as pd

    if isinstance(column.dtype, np.dtype) and not column.dtype.hasobject:
        return column.to_numpy()
    if column.dtype == object:
        return [cell if isinstance(cell, np.ndarray) else repr(cell) for cell in column]
    return repr(column.dtype), pd.util.hash_array(column.array)
