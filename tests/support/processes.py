"""Start a command, and inspect its process tree and network activity."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.conftest import LHCML


def wait_until(condition, timeout=60, poll_interval=0.02):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(poll_interval)
    return value


def count_completed_units(run_directory):
    path = Path(run_directory, "progress.json")
    return json.loads(path.read_text())["units"]["done"] if path.exists() else 0


@contextlib.contextmanager
def start_command(*arguments, prefix=()):
    """Run lhcml in the background, and kill its process tree on exit."""
    process = psutil.Popen([*prefix, *LHCML, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
        process.stderr.close()


def filter_running(processes):
    running_processes = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running_processes.append(process)
    return running_processes


def get_listening_addresses(process):
    addresses = set()
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {
                connection.laddr
                for connection in member.net_connections("inet")
                if connection.status == psutil.CONN_LISTEN
            }
    return addresses


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def build_trace_prefix(log_path):
    """Return a command prefix that logs socket addresses with strace, in a loopback-only network namespace."""
    if not all(map(shutil.which, ("strace", "unshare", "ip"))):
        pytest.skip("needs strace, unshare and ip")
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("cannot create a network namespace")
    namespace_prefix = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return [
        *namespace_prefix,
        "strace",
        "-f",
        "--seccomp-bpf",
        "-s0",
        "-e",
        "trace=connect,sendto,sendmmsg,bind",
        "-o",
        log_path,
    ]


def assert_loopback_only(log_path):
    calls = Path(log_path).read_text()
    pattern = r'(\w+)\(\d+, .*?htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    addresses = set(re.findall(pattern, calls))
    assert len(addresses) > 2
    assert [(call, host) for call, _, host in addresses if call != "bind" and not is_loopback(host)] == []
    assert [(call, host) for call, port, host in addresses if port == "53"] == []


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
