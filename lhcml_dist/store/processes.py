"""Stored records of processes, from which another process can check or terminate them."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil


def describe_process(pid: int | None = None) -> dict[str, Any]:
    process = psutil.Process(pid)
    return {"host": socket.gethostname(), "pid": process.pid, "born": process.create_time()}


def is_local(record: Mapping[str, Any]) -> bool:
    return record["host"] == socket.gethostname()


def is_alive(record: Mapping[str, Any]) -> bool:
    """Check a local process. The start time guards against a reused process id."""
    try:
        process = psutil.Process(record["pid"])
        return abs(process.create_time() - record["born"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def terminate_process(record: Mapping[str, Any]) -> None:
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        process = psutil.Process(record["pid"])
        process.terminate()
        process.wait(30)
