"""Files that are shipped with the package, in a wheel or a checkout."""

import hashlib
from functools import cache
from pathlib import Path


def get_bundled_directory(name: str) -> Path:
    package = Path(__file__).parent
    wheel_directory = package / "_bundled" / name
    return wheel_directory if wheel_directory.is_dir() else package.parent / name


@cache
def compute_package_fingerprint() -> str:
    """Hash the package's source, which distinguishes two checkouts of one version."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:32]
