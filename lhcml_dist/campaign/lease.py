"""Exclusive lock on a campaign. It expires `lock_seconds` after the last heartbeat.

The process that creates the next numbered lock file holds it. The lock only prevents duplicate work: consistency
follows from the exclusive creation of each version record.
"""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from lhcml_dist.campaign.history import LOCKS
from lhcml_dist.errors import InputError, RunError
from lhcml_dist.store import processes
from lhcml_dist.store.object_store import ObjectStore

if TYPE_CHECKING:
    from lhcml_dist.campaign.definition import Campaign

type CheckLease = Callable[[], None]
"""Raises RunError if another run has taken over the lease."""


def get_lease_holder(store: ObjectStore) -> dict[str, Any] | None:
    """Return the lock record of the live process that holds the lease, if any."""
    return _read_live_lock(store, _get_latest_number(store))


@contextmanager
def lock_campaign(campaign: Campaign) -> Iterator[CheckLease]:
    """Hold the campaign's lease and the lock on its work directory."""
    from filelock import FileLock, Timeout

    try:
        campaign.history.initialize_store()
        with hold_lease(campaign.history.store, campaign.settings.lock_seconds) as check_lease:
            campaign.work_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(campaign.work_directory / ".lock", timeout=2):
                yield check_lease
    except Timeout:
        raise InputError(f"Another run is using {campaign.work_directory}. Wait for it.") from None
    except OSError as error:
        location = error.filename or campaign.history.store.location
        raise RunError(f"Cannot write {location}: {error.strerror or error}. Finished work is kept.") from error


@contextmanager
def hold_lease(store: ObjectStore, lock_seconds: float) -> Iterator[CheckLease]:
    """Acquire the lease, and renew it from a background thread. Raise InputError if another run holds it."""
    identity = {**processes.describe_process(), "mark": secrets.token_hex(8)}
    released = threading.Event()

    def encode_lock(expires: float) -> bytes:
        return json.dumps({**identity, "expires": expires}).encode()

    def check_lease() -> None:
        if _get_latest_number(store) != number:
            raise RunError(f"Another run took over {store.location} while this one was stalled. Nothing is lost.")

    def send_heartbeats() -> None:
        while not released.wait(lock_seconds / 5):
            with suppress(Exception):  # the next heartbeat retries
                check_lease()
                store.write(_get_lock_path(number), encode_lock(time.time() + lock_seconds))

    number = _create_lock(store, encode_lock(time.time() + lock_seconds), lock_seconds)
    heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
    heartbeat_thread.start()
    try:
        yield check_lease
    finally:
        released.set()
        heartbeat_thread.join()
        with suppress(Exception):  # the lock expires in any case
            store.write(_get_lock_path(number), encode_lock(0))


def _create_lock(store: ObjectStore, content: bytes, lock_seconds: float) -> int:
    """Create the next lock file, remove the earlier ones, and return its number."""
    number = _get_latest_number(store) + 1
    path, holder = _get_lock_path(number), _read_live_lock(store, number - 1)
    if holder or not store.create_exclusive(path, content) or _get_latest_number(store) != number:
        process = f" (process {holder['pid']} on {holder['host']})" if holder else ""
        raise InputError(
            f"Another run{process} is using {store.location}. If it has died, its lock expires in {lock_seconds:g} s."
        )
    if number == 1 and store.create_exclusive(path, b""):
        store.remove(path)
        raise InputError(f"out: the server of {store.location} ignores conditional writes, so it is not safe to use.")
    for name in store.list_names(LOCKS):
        if f"{LOCKS}/{name}" < path:
            store.remove(f"{LOCKS}/{name}")
    return number


def _get_latest_number(store: ObjectStore) -> int:
    return max((int(name.removesuffix(".json")) for name in store.list_names(LOCKS)), default=0)


def _get_lock_path(number: int) -> str:
    return f"{LOCKS}/{number:08}.json"


def _read_live_lock(store: ObjectStore, number: int) -> dict[str, Any] | None:
    content = store.read(_get_lock_path(number)) or b""
    try:
        record = json.loads(content)
    except ValueError:
        return None
    is_dead = processes.is_local(record) and not processes.is_alive(record)
    return None if is_dead or record["expires"] < time.time() else record
