from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist import InputError
from lhcml_dist.engines import resources
from lhcml_dist.engines.ray_cluster import get_node_size
from lhcml_dist.engines.resources import GB, Needs, Resources, detect_resources, fit_pool, size_pool
from lhcml_dist.store.units import TaskResources


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/memory.max": "300000000",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/step/cpu.max": "50000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "300000000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_control_groups_limit_a_run(tmp_path, files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert detect_resources({}, tmp_path) == Resources(1, 300_000_000)


def test_a_slurm_allocation_limits_a_run(tmp_path):
    assert detect_resources({"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_CPU": "500"}, tmp_path) == Resources(
        1, 500 << 20
    )


def test_workers_fit_memory_and_share_the_cores():
    pool = size_pool(Resources(16, 9 * GB), Needs(GB, 2 * GB), None)
    assert (pool.workers, pool.threads) == (4, 4)
    with pytest.raises(InputError, match="Use --workers 4"):
        size_pool(Resources(16, 9 * GB), Needs(GB, 2 * GB), 5)


def test_workers_fit_the_gpus(monkeypatch):
    monkeypatch.setattr(resources, "count_local_gpus", lambda: 2)
    assert size_pool(Resources(16, 99 * GB), Needs(GB, GB, 0.3), None).workers == 6
    with pytest.raises(InputError, match="do not fit on 2 GPUs"):
        size_pool(Resources(16, 99 * GB), Needs(GB, GB, 1), 3)


def test_cpu_workers_take_the_cores_that_gpu_workers_leave():
    pool = size_pool(Resources(32, 99 * GB, 4), Needs(GB, GB, 1), None, nodes=2)
    assert (pool.workers, pool.cpu_workers) == (8, 56)
    assert {key: get_node_size(pool)[key] for key in ("num_cpus", "num_gpus")} == {"num_cpus": 32, "num_gpus": 4}
    assert size_pool(Resources(32, 99 * GB, 4), Needs(GB, GB, 1), 2).cpu_workers == 0


@given(st.integers(1, 64), st.integers(0, 4), st.integers(1, 3), st.integers(1, 63), st.integers(1, 8))
def test_a_fitted_pool_stays_within_the_node(cpus, gpus, nodes, task_gigabytes, task_cpus):
    pool = size_pool(Resources(cpus, 64 * GB, gpus), Needs(GB, GB, min(gpus, 1)), None, nodes)
    fitted = fit_pool(pool, [TaskResources(task_cpus, memory=task_gigabytes * GB)])
    count = fitted.workers_per_node + fitted.cpu_workers_per_node
    declared_cpus = get_node_size(pool)["num_cpus"]
    assert 1 <= count <= 63 // task_gigabytes
    assert count * fitted.reserved_cpus <= declared_cpus <= cpus
    assert fitted.reserved_cpus >= min(task_cpus, declared_cpus)
