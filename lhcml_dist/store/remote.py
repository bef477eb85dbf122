"""Inputs behind a URL, and inputs that were transferred with a batch job."""

import glob
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from lhcml_dist.errors import InputError

TRANSFER_ROOT = "/proc/self/cwd/.inputs"
"""Where a job without a shared filesystem finds the files of the submitting machine. It is the same in every job."""

_URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_SECRET = re.compile(r"://[^/]*:[^/]*@|\?[\w.-]+=")
_EXTRAS = {"s3": "s3", "root": "cern", "roots": "cern"}


def is_url(value: Any) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def open_filesystem(key: str, url: str) -> tuple[Any, str]:
    """Return the fsspec filesystem, and the path within it."""
    import fsspec

    protocol = url.partition(":")[0].lower()
    if _SECRET.search(url):
        raise InputError(
            f"{key}: the {protocol}:// URL contains a password or token, which would be stored with the results. "
            "Give credentials through the environment, as that protocol's tools take them."
        )
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        remedy = f"Install this package's {_EXTRAS[protocol]} extra." if protocol in _EXTRAS else ""
        raise InputError(f"{key}: cannot open {url}: {error}. {remedy}") from None


def list_remote(key: str, url: str, path_filter: Callable[[Path], bool]) -> list[dict[str, Any]]:
    """Fingerprint what `url` names: one object, a glob's matches, or those in a directory that pass `path_filter`."""
    filesystem, root = open_filesystem(key, url)
    prefix, groups = url.rstrip("/").removesuffix(root.rstrip("/")), dict[str, list[Mapping[str, Any]]]()
    try:
        if glob.has_magic(root):
            groups = {name: [info] for name, info in filesystem.glob(root, detail=True).items()}
            groups = {name: infos for name, infos in groups.items() if infos[0]["type"] == "file"}
        elif (info := filesystem.info(root))["type"] == "file":
            groups[root] = [info]
        else:
            for name, info in filesystem.find(root, detail=True).items():
                if (input_name := _find_accepted_prefix(root.rstrip("/"), name, path_filter)) is not None:
                    groups.setdefault(input_name, []).append(info)
    except FileNotFoundError:
        raise InputError(f"{key}: {url} does not exist.") from None
    except Exception as error:  # each protocol's library has its own exception types
        raise InputError(f"{key}: cannot list {url}: {str(error).strip()}.") from None
    return [_fingerprint_objects(prefix + name, infos) for name, infos in groups.items()]


def _find_accepted_prefix(root: str, name: str, path_filter: Callable[[Path], bool]) -> str | None:
    """A Zarr store or a Parquet dataset is one input, made of many objects."""
    for component in ["", *name[len(root) + 1 :].split("/")]:
        root = f"{root}/{component}" if component else root
        if component.startswith((".", "~$")):
            return None
        if path_filter(Path(root)):
            return root
    return None


def _fingerprint_objects(url: str, infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    times = [info.get("LastModified") or info.get("mtime") or info.get("created") or 0 for info in infos]
    seconds = max(time.timestamp() if isinstance(time, datetime) else float(time) for time in times)
    fingerprint = {"path": url, "size": sum(info["size"] or 0 for info in infos), "modified_ns": int(seconds) * 10**9}
    return fingerprint | ({"etag": infos[0]["ETag"].strip('"')} if len(infos) == 1 and "ETag" in infos[0] else {})


@contextmanager
def open_local_copy(location: str) -> Iterator[Path]:
    """Yield a local path with the same file name. A download is deleted after the block."""
    if not is_url(location):
        yield transferred if (transferred := Path(TRANSFER_ROOT + location)).exists() else Path(location)
        return
    filesystem, remote = open_filesystem("input", location)
    with tempfile.TemporaryDirectory(prefix="lhcml") as directory:
        path = Path(directory, Path(remote).name)
        try:
            for name in [remote] if filesystem.isfile(remote) else filesystem.find(remote) or [remote]:
                (target := path / name[len(remote) + 1 :]).parent.mkdir(parents=True, exist_ok=True)
                filesystem.get_file(name, str(target))
        except Exception as error:
            raise ConnectionError(f"cannot fetch {location}: {type(error).__name__}: {error}") from error
        yield path
