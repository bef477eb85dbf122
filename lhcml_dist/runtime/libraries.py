"""Versions of installed libraries, found without importing them."""

import sys
import zlib
from functools import cache
from importlib import metadata

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "pywt": "pywavelets", "skimage": "scikit-image", "yaml": "pyyaml"}
# Libraries whose `__version__` is known to equal that of their metadata.
_CHECKED_WHEN_LOADED = frozenset(["numpy", "scipy", "sklearn", "lightgbm", "torch", "optuna", "pandas"])

_map_modules_to_distributions = cache(metadata.packages_distributions)


def get_library_version(module: str) -> str:
    """Return the version of the library that provides the top-level `module`, such as `sklearn`.

    If it was upgraded after this process imported it, the result names both versions, so that what is computed now is
    cached under neither.
    """
    installed = _read_installed_version(module)
    if module not in _CHECKED_WHEN_LOADED or module not in sys.modules:
        return installed
    loaded = str(getattr(sys.modules[module], "__version__", installed)).partition("+")[0]
    return installed if loaded == installed.partition("+")[0] else f"{installed} ({loaded} loaded)"


def get_distribution_name(module: str) -> str:
    return _DISTRIBUTIONS.get(module, module)


@cache
def _read_installed_version(module: str) -> str:
    try:
        return _describe_distribution(get_distribution_name(module))
    except metadata.PackageNotFoundError:
        return " ".join(map(_describe_distribution, sorted(_map_modules_to_distributions().get(module, ()))))


def _describe_distribution(name: str) -> str:
    """A package installed from a directory or a repository changes without a new version, so its files count too."""
    distribution = metadata.distribution(name)
    version = distribution.version.partition("+")[0]
    origin = distribution.origin
    if not (hasattr(origin, "dir_info") or hasattr(origin, "vcs_info")):
        return version
    entries = sorted(line for line in (distribution.read_text("RECORD") or "").splitlines() if ".py," in line)
    return f"{version}+{zlib.crc32(repr(entries).encode()):08x}"
