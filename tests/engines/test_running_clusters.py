"""Ray and Dask clusters that are already running."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from tests.support.processes import find_free_port

HEAD = """
import sys, ray.util.client.server as client
from lhcml_dist.engines.ray_cluster import get_cluster_address, start_cluster
from lhcml_dist.engines.resources import Pool, Resources

with start_cluster(Pool(2, 1, 0, Resources(2, 4 * 10**9))):
    server = client.serve("127.0.0.1", int(sys.argv[1]))
    print(get_cluster_address(), flush=True)
    sys.stdin.read()
"""


def assert_equal_to_local_run(small_job, engine):
    remote, local = lhcml_dist.load("there"), lhcml_dist.run("nplm", "here", workers=0, **small_job)
    assert (remote.summary["engine"], remote.summary["workers"]) == (engine, 2)
    pd.testing.assert_frame_equal(remote.tables["tests"], local.tables["tests"], rtol=1e-6)


@pytest.mark.ray
def test_a_running_ray_directly_and_through_its_client(lhcml, small_job, monkeypatch):
    job, port = (
        ["run", "nplm", *(f"{key}={value}" for key, value in small_job.items()), "--out", "there"],
        find_free_port(),
    )
    environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    for key, value in environment.items():
        monkeypatch.setenv(key, value)
    command, pipes = [sys.executable, "-c", HEAD, str(port)], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"LHCML_RAY_TOKEN": "a" * 64}, text=True, **pipes) as head:
        direct = [f"cluster.address={head.stdout.readline().strip()}", "--cluster", "ray"]
        assert "no node of Ray" in lhcml(*job, *direct, "device=cuda", status=2).stderr
        lhcml(*job, *direct)
        assert_equal_to_local_run(small_job, "ray")
        lhcml(*job, "seed=1", f"cluster.address=ray://127.0.0.1:{port}", "--cluster", "kuberay", "--workers", 2)
        assert_equal_to_local_run({**small_job, "seed": 1}, "ray")
        assert head.poll() is None


@pytest.mark.dask
def test_a_running_dask(small_job):
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        lhcml_dist.run("nplm", "there", cluster="dask", **small_job, **{"cluster.address": cluster.scheduler_address})
        assert len(cluster.scheduler.workers) == 1
    assert_equal_to_local_run(small_job, "dask")


@pytest.mark.gpu
@pytest.mark.ray
def test_ray_places_actors_on_shares_of_a_gpu(small_job):
    Path("where.py").write_text(
        "import torch\ndef devices(x):\n    assert torch.ones(1, device='cuda').item() == 1\n"
        "    return torch.cuda.device_count()\n"
    )
    shares = {"device": "cuda", "gpus_per_worker": 0.5, "workers": 2, "report": False}
    trials = lhcml_dist.run("sweep", objective="where.py:devices", space={"x": [1, 2, 3, 4]}, trials=4, **shares)
    assert set(trials.tables["trials"]["score"]) == {1}
    lhcml_dist.run("nplm", "there", **small_job | shares)
    assert_equal_to_local_run({**small_job, "device": "cpu"}, "ray")
