"""Joins this machine to a private Ray cluster. Ray runs in a child process, which can be killed if it hangs."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from lhcml_dist.engines.overrides import allow_ray_network, force_ray_node_address
from lhcml_dist.engines.ray_cluster import build_environment, get_ray_temp_directory
from lhcml_dist.engines.scratch import create_scratch_directory, kill_children_on_exit


@contextmanager
def start_worker_node(head: str, host: str, size: Mapping[str, int]) -> Iterator[subprocess.Popen[bytes]]:
    with create_scratch_directory() as directory:
        options = {**size, "address": head, "node_ip_address": host, "temp_dir": get_ray_temp_directory(directory)}
        options |= dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0)
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with kill_children_on_exit(directory):  # Ray's output advises `ray stop`, which would end other jobs
            command = [sys.executable, "-m", __name__, host, *arguments]
            child = subprocess.Popen(command, env=os.environ | build_environment(host), stdout=subprocess.DEVNULL)
        try:
            yield child
        finally:
            for process in psutil.Process(child.pid).children(recursive=True) if child.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            child.kill()
            child.wait()


def _run_ray_start(host: str, *arguments: str) -> None:
    from ray.scripts.scripts import start

    with allow_ray_network(True), force_ray_node_address(host):  # else Ray refuses to join a cluster on loopback
        start.main([*arguments, "--block", "--log-style=pretty"])


if __name__ == "__main__":
    _run_ray_start(*sys.argv[1:])
