"""Loads a user's estimator from skops, building only trusted types."""

import importlib
from collections.abc import Sequence
from typing import Any

from lhcml_dist.errors import InputError, format_list

_SAFE_TYPES = ["numpy.dtype", "collections.OrderedDict", "lightgbm.basic.Booster"]


def load_object(content: bytes, *, trust: Sequence[str] | None, source: object) -> Any:
    """Load a skops file's `content`. Raises InputError, naming `source`, if it holds an untrusted type.

    The classes of scikit-learn and LightGBM are trusted, as are the classes and modules in `trust`. None trusts all.
    """
    import skops.io

    types = skops.io.get_untrusted_types(data=content)
    untrusted = [] if trust is None else [name for name in types if not _is_trusted(name, trust)]
    if untrusted:
        raise InputError(
            f"{source} holds {format_list(untrusted)}, which could run code. If you know it, name it with --trust."
        )
    try:
        return skops.io.loads(content, types)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ImportError(
            f"its estimator does not load with the installed libraries ({cause}). Running its job again refits it"
        ) from error


def _is_trusted(name: str, trust: Sequence[str]) -> bool:
    module, _, attribute = name.rpartition(".")
    if name in (*_SAFE_TYPES, *trust) or any(f"{module}.".startswith(f"{prefix}.") for prefix in trust):
        return True
    in_library = name.startswith(("sklearn.", "lightgbm.sklearn.")) and ".externals" not in name
    value = getattr(importlib.import_module(module), attribute, None) if in_library else None
    return isinstance(value, type) and value.__module__.startswith(("sklearn.", "lightgbm."))
