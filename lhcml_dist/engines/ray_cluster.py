"""Starts a private Ray cluster, which needs a token and contacts no outside address, or connects to a running one."""

import ipaddress
import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lhcml_dist.engines.overrides import allow_ray_network, override_environment
from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.scratch import create_scratch_directory, kill_children_on_exit
from lhcml_dist.errors import InputError

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "LHCML_RAY_TOKEN"
"""Environment variable that gives all nodes of an allocation the same token."""

# Ray's native code reads the token once in a process, so every cluster that we start shares one.
_TOKEN = os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(32)

_QUIET_ENVIRONMENT = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
}


def build_environment(host: str) -> dict[str, str]:
    # Despite its name, the last is what keeps Ray on 127.0.0.1 under Linux too, instead of probing for a public route.
    is_multi_node = str(int(not ipaddress.ip_address(host).is_loopback))
    return {
        **_QUIET_ENVIRONMENT,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": is_multi_node,
    }


def get_ray_temp_directory(scratch: str) -> str:
    """Ray makes its directory of sockets and logs accessible to every user, so it goes inside a private one."""
    return f"{scratch}/r"


def get_node_size(pool: Pool) -> dict[str, int]:
    """Return the resources to declare for a node. By default Ray takes the whole machine, whatever the allocation."""
    memory = pool.resources.memory
    cpus = (pool.workers_per_node + pool.cpu_workers_per_node) * pool.reserved_cpus
    sizes = {"num_cpus": cpus, "num_gpus": pool.gpus_per_node, "memory": memory}
    return sizes | {"object_store_memory": max(100 << 20, memory // 4)}


@contextmanager
def start_cluster(pool: Pool, host: str = LOOPBACK) -> Iterator[int]:
    """Start Ray and stop it afterwards. If the calling program has connected to Ray itself, use that cluster."""
    with ExitStack() as stack:
        with override_environment(build_environment(host)):
            import ray

        if ray.is_initialized():
            yield pool.workers
            return
        scratch_directory, size = stack.enter_context(create_scratch_directory()), get_node_size(pool)
        stack.enter_context(override_environment(build_environment(host)))
        stack.enter_context(allow_ray_network(host != LOOPBACK))
        stack.enter_context(_disconnect_on_exit())
        # Ray asks the cloud providers' metadata services where it runs, unless its home holds this file.
        Path(scratch_directory, "ray_bootstrap_config.yaml").write_text("{}")
        # After a SIGKILL, its agents would keep calling the dead head node for a minute.
        with override_environment({"HOME": scratch_directory}), kill_children_on_exit(scratch_directory):
            ray.init(
                address="local",
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _memory=size.pop("memory"),
                _node_ip_address=host,
                _temp_dir=get_ray_temp_directory(scratch_directory),
                **size,  # type: ignore[arg-type]
            )
        yield pool.workers


def get_cluster_address() -> str:
    import ray

    return str(ray.get_runtime_context().gcs_address)


@contextmanager
def connect_cluster(pool: Pool, address: str | None, workers: int | None, *, check: bool) -> Iterator[int]:
    """Connect with the user's own credentials. Without `workers`, take as many as the cluster has capacity for."""
    with override_environment(_QUIET_ENVIRONMENT), _disconnect_on_exit():
        import ray

        address = address or os.environ.get("RAY_ADDRESS", "auto")
        try:
            if not ray.is_initialized():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # a refused token, another version and no answer each have their own exception type
            reason = str(error).strip().splitlines()[-1].rstrip(".")
            raise InputError(f"cluster: cannot connect to Ray at {address}: {reason}. Check address.") from None
        capacity = sum(_count_worker_slots(pool, node["Resources"]) for node in ray.nodes() if node["Alive"])
        if check and not capacity:
            raise InputError(
                f"cluster: no node of Ray at {address} has {pool.threads} CPUs and {pool.gpus_per_worker:g} GPUs for "
                "a worker. If the cluster grows on demand, set check: false and workers in its profile."
            )
        yield workers or max(1, capacity)


def _count_worker_slots(pool: Pool, resources: dict[str, float]) -> int:
    slot_count = int(resources.get("CPU", 0)) // pool.threads
    return min(slot_count, int(resources.get("GPU", 0)) * pool.workers_per_gpu) if pool.gpus_per_worker else slot_count


@contextmanager
def _disconnect_on_exit() -> Iterator[None]:
    """Close a connection that is made in the block."""
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # Ray replaces it
            stack.callback(ray.shutdown)
        yield
