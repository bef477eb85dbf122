"""The digest behind stored identifiers: run identities, ledgers, segment names and timer entries."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def compute_digest(*values: Any) -> str:
    """Hash nested plain values, dataclasses and arrays, equally on every machine.

    Stored identifiers depend on the result, so it must never change. Dataclass fields with `compare=False` are
    skipped. Cache keys come from `runtime.cache_keys` instead.
    """
    hasher = hashlib.sha256()

    def add_value(value: Any) -> None:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray):
            add_value((value.dtype.str, value.shape))
            if value.dtype.hasobject:
                add_value(value.tolist())
            else:
                hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif dataclasses.is_dataclass(value):
            add_value({field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare})
        elif isinstance(value, Mapping):
            add_value(sorted(value.items()))
        elif isinstance(value, list | tuple):
            hasher.update(b"[")
            for item in value:
                add_value(item)
            hasher.update(b"]")
        elif value is None or isinstance(value, str | bytes | int | float):
            hasher.update(f"{value!a},".encode())
        else:
            import cloudpickle

            hasher.update(cloudpickle.dumps(value))

    add_value(values)
    return hasher.hexdigest()[:32]
