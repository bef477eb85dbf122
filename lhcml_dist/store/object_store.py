"""Named files in a directory or an S3 bucket, with the exclusive creation that a campaign's locks and versions need."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from lhcml_dist.errors import InputError
from lhcml_dist.store.files import PARTIAL_SUFFIX, write_atomically
from lhcml_dist.store.remote import is_url, open_filesystem

_CONDITIONAL_WRITE_PROTOCOLS = ("s3", "s3a")


class ObjectStore(ABC):
    """Every write is atomic."""

    location: str

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def create_exclusive(self, name: str, content: bytes) -> bool:
        """Return False if `name` exists. Of several concurrent writers, exactly one succeeds."""

    @abstractmethod
    def put(self, name: str, file: Path, *, shared: bool = False) -> None:
        """Upload `file`. A `shared` file is immutable, so it may be hard-linked instead."""

    @abstractmethod
    def list_names(self, directory: str) -> list[str]: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, or a directory and its content."""

    @abstractmethod
    def get_local_path(self, name: str) -> Path:
        """Return a local path to an immutable file or directory, downloading it if needed."""


def open_object_store(location: str | Path, cache: Path) -> ObjectStore:
    location = str(location).removeprefix("file://")
    return S3Store(location, cache) if is_url(location) else LocalStore(Path(location).expanduser().absolute())


class LocalStore(ObjectStore):
    def __init__(self, path: Path) -> None:
        self.path, self.location = path, str(path)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, name: str, content: bytes) -> None:
        with write_atomically(self.path / name) as partial_path:
            partial_path.write_bytes(content)
            _sync_to_disk(partial_path)

    def create_exclusive(self, name: str, content: bytes) -> bool:
        """A hard link is exclusive even on NFS."""
        target = self.path / name
        self.write(str(partial_path := target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")), content)
        try:
            target.hardlink_to(partial_path)
        except FileExistsError:
            return False
        finally:
            partial_path.unlink()
        return True

    def put(self, name: str, file: Path, *, shared: bool = False) -> None:
        with write_atomically(self.path / name) as partial_path:
            if shared and file.stat().st_dev == partial_path.parent.stat().st_dev:
                partial_path.hardlink_to(file)
            else:
                shutil.copyfile(file, partial_path)
            _sync_to_disk(partial_path)

    def list_names(self, directory: str) -> list[str]:
        return sorted(path.name for path in (self.path / directory).glob("[!.]*"))

    def remove(self, name: str) -> None:
        if (self.path / name).is_dir():
            shutil.rmtree(self.path / name)
        else:
            (self.path / name).unlink(missing_ok=True)

    def get_local_path(self, name: str) -> Path:
        return self.path / name


def _sync_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


class S3Store(ObjectStore):
    def __init__(self, url: str, cache: Path) -> None:
        if url.partition(":")[0].lower() not in _CONDITIONAL_WRITE_PROTOCOLS:
            raise InputError(
                f"out: results can be stored in a directory or under s3://, but {url.partition(':')[0]}:// has no "
                "conditional write to keep two runs apart. Give the directory where it is mounted."
            )
        self._filesystem, root = open_filesystem("out", url)
        self._root, self._cache, self.location = root.rstrip("/"), cache, url.rstrip("/")

    def read(self, name: str) -> bytes | None:
        try:
            return self._filesystem.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None
        except Exception as error:  # the first call of every use, so this is where a wrong address or key shows
            raise InputError(f"out: cannot read {self.location}: {type(error).__name__}: {error}.") from None

    def write(self, name: str, content: bytes) -> None:
        self._filesystem.pipe_file(f"{self._root}/{name}", content)

    def create_exclusive(self, name: str, content: bytes) -> bool:
        try:
            self._filesystem.pipe_file(f"{self._root}/{name}", content, mode="create")
        except OSError:  # the refusal has several codes, and a retry may meet its own first attempt
            if (stored := self.read(name)) is None:
                raise
            return stored == content
        return True

    def put(self, name: str, file: Path, *, shared: bool = False) -> None:
        if not (shared and self._filesystem.isfile(f"{self._root}/{name}")):
            self._filesystem.put_file(str(file), f"{self._root}/{name}")

    def list_names(self, directory: str) -> list[str]:
        try:
            return sorted(Path(path).name for path in self._filesystem.ls(f"{self._root}/{directory}", detail=False))
        except FileNotFoundError:
            return []

    def remove(self, name: str) -> None:
        for path in self._filesystem.find(f"{self._root}/{name}"):
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(path)

    def get_local_path(self, name: str) -> Path:
        for path in self._filesystem.find(f"{self._root}/{name}"):
            if not (cached_path := self._cache / path[len(self._root) + 1 :]).exists():
                with write_atomically(cached_path) as partial_path:
                    self._filesystem.get_file(path, str(partial_path))
        return self._cache / name
