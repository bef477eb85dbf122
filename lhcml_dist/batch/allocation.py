"""One Ray cluster over the nodes of a Slurm allocation. The driver is its head, and writes its address to a file."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lhcml_dist.batch.network import find_node_address
from lhcml_dist.batch.submission import WARNING, Submission
from lhcml_dist.engines.ray_cluster import get_cluster_address, get_node_size, start_cluster
from lhcml_dist.engines.ray_node import start_worker_node
from lhcml_dist.engines.resources import Pool
from lhcml_dist.schedulers.base import PEER_VARIABLE
from lhcml_dist.store.files import read_json, write_json

_JOIN_TIMEOUT = 60


def _get_head_file(submission: Submission) -> Path:
    return submission.private_directory / f"head-{os.environ.get('SLURM_RESTART_COUNT', 0)}.json"


@contextmanager
def start_head_node(submission: Submission, interface: str | None, pool: Pool) -> Iterator[int]:
    with start_cluster(pool, find_node_address(interface, os.environ[PEER_VARIABLE])) as workers:
        write_json(
            _get_head_file(submission),
            {"address": get_cluster_address(), "size": get_node_size(pool), "interface": interface},
        )
        (submission.path / WARNING).unlink(missing_ok=True)
        (timer := threading.Timer(_JOIN_TIMEOUT, _warn_of_absent_nodes, [submission, pool])).start()
        try:
            yield workers
        finally:
            timer.cancel()
            _get_head_file(submission).unlink()


def _warn_of_absent_nodes(submission: Submission, pool: Pool) -> None:
    import ray

    if (joined_count := sum(node["Alive"] for node in ray.nodes())) < pool.nodes:
        write_json(
            submission.path / WARNING, {"reason": f"only {joined_count} of {pool.nodes} nodes joined; see the logs"}
        )


def join_head_node(submission: Submission) -> None:
    """Serve as a Ray node while the head's file exists. It is never written if all units are cached."""

    def has_head() -> bool:
        return _get_head_file(submission) in submission.private_directory.glob("head-*")

    while not has_head():
        if submission.read_outcome():
            return
        time.sleep(0.2)
    if head := read_json(_get_head_file(submission)):
        host = find_node_address(head["interface"], head["address"].rpartition(":")[0])
        with start_worker_node(head["address"], host, head["size"]) as ray:
            while has_head() and ray.poll() is None:
                time.sleep(0.5)
