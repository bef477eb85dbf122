"""The CPUs, memory and GPUs that this process may use, and how many workers fit in them."""

import math
import os
import resource
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from lhcml_dist.errors import InputError

if TYPE_CHECKING:
    from lhcml_dist.store.units import TaskResources

GB = 10**9
_SHRINK_JOB = "Make the job smaller, or give it more memory."


@dataclass(frozen=True)
class Resources:
    """What one node has."""

    cpus: int
    memory: int
    """Bytes."""
    gpus: int | None = None
    """None stands for those that torch sees on this machine."""

    def count_gpus(self) -> int:
        return count_local_gpus() if self.gpus is None else self.gpus


@dataclass(frozen=True)
class Needs:
    """A plan's estimate of its resources, from which the pool is sized. A task may later declare more.

    Parameters
    ----------
    driver_memory : int
        Bytes in the driver.
    worker_memory : int
        Bytes in each worker.
    gpus_per_worker : float
        Fraction of a GPU for each GPU worker; 0 for a job on CPUs.
    engine : {"ray", "dask"}
    cpus_per_worker : int
    isolate : bool
        Whether units always run in workers, however short they are, because they may crash or hang.
    """

    driver_memory: int
    worker_memory: int
    gpus_per_worker: float = 0
    engine: str = "ray"
    cpus_per_worker: int = 1
    isolate: bool = False


@dataclass(frozen=True)
class Pool:
    """The number and size of a run's workers."""

    workers: int
    """Over all nodes. They are GPU workers if `gpus_per_worker` is set."""
    threads: int
    gpus_per_worker: float
    resources: Resources
    """Of one node."""
    engine: str = "ray"
    nodes: int = 1
    cpu_workers: int = 0
    """Further workers, on the cores that the GPU workers leave."""
    cpus_per_worker: int = 1
    driver_memory: int = 0

    @property
    def workers_per_node(self) -> int:
        return math.ceil(self.workers / self.nodes)

    @property
    def cpu_workers_per_node(self) -> int:
        return self.cpu_workers // self.nodes

    @property
    def reserved_cpus(self) -> int:
        """Cores that the cluster sets aside for each worker. A GPU worker's further threads share the others' cores."""
        return self.cpus_per_worker if self.cpu_workers else self.threads

    @property
    def workers_per_gpu(self) -> int:
        return int(1 / self.gpus_per_worker)

    @property
    def gpus_per_node(self) -> int:
        return math.ceil(self.workers_per_node / self.workers_per_gpu) if self.gpus_per_worker else 0


def detect_resources(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> Resources:
    """Return the tightest limits of the machine, the CPU affinity, the control groups and the Slurm allocation."""
    cpus = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    memory = [psutil.virtual_memory().total]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        memory.append(address_space)
    for group in _list_control_groups(root):
        quota = _read_limits(group / "cpu.max") or _read_limits(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            cpus.append(math.ceil(quota[0] / quota[1]))
        memory += _read_limits(group / "memory.max", group / "memory.limit_in_bytes")
    slurm = {name: int(value) for name, value in environment.items() if name.startswith("SLURM_") and value.isdecimal()}
    if allocated := slurm.get("SLURM_CPUS_PER_TASK") or slurm.get("SLURM_CPUS_ON_NODE"):
        cpus.append(allocated)
    if megabytes := slurm.get("SLURM_MEM_PER_NODE") or slurm.get("SLURM_MEM_PER_CPU", 0) * (allocated or 1):
        memory.append(megabytes << 20)
    return Resources(min(cpus), min(memory))


def _list_control_groups(root: Path) -> Iterator[Path]:
    """Yield this process's control groups and their ancestors, under version 1 or 2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / ancestor for ancestor in (group, *group.parents))


def _read_limits(*files: Path) -> list[int]:
    """Return the limits in `files`, without "max" and -1, which mean unlimited."""
    tokens = [token for file in files if os.access(file, os.R_OK) for token in file.read_text().split()]
    return [int(token) for token in tokens if token.isdecimal()]


def count_local_gpus() -> int:
    """Count the CUDA devices that torch can use. Without a driver, torch is not imported."""
    if not (Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi")):
        return 0
    import torch

    return torch.cuda.device_count()


def choose_device(device: str, resources: Resources) -> str:
    """Resolve the setting `device` to cpu or cuda. Raises InputError for cuda without a GPU."""
    if device == "cpu":
        return device
    if resources.count_gpus():
        return "cuda"
    if device == "cuda" and resources.gpus is None:
        raise InputError(
            "device: cuda was asked for, but torch sees no GPU here (no driver, a CPU build of torch, or an empty "
            "CUDA_VISIBLE_DEVICES). Use device=cpu, or run on a GPU node."
        )
    if device == "cuda":
        raise InputError("device: cuda was asked for, but the cluster's profile gives no GPU. Set gpus in it.")
    return "cpu"


def size_pool(resources: Resources, needs: Needs, workers: int | None, nodes: int = 1) -> Pool:
    """Return a pool of `workers`, or of as many as fit. Raises InputError if memory, cores or GPUs do not suffice."""
    memory_limit = (resources.memory - needs.driver_memory) // needs.worker_memory
    minimum = math.ceil((workers or 1) / nodes)
    if memory_limit < minimum:
        remedy = f"Use --workers {memory_limit * nodes}." if memory_limit >= 1 else _SHRINK_JOB
        raise InputError(
            f"This plan needs about {(needs.driver_memory + minimum * needs.worker_memory) / GB:.1f} GB of memory with "
            f"{minimum} worker{'s' if minimum > 1 else ''}, and {resources.memory / GB:.1f} GB may be used here. "
            + remedy
        )
    if needs.cpus_per_worker > resources.cpus:
        raise InputError(f"cpus_per_worker={needs.cpus_per_worker}, but only {resources.cpus} cores may be used here.")
    count = capacity = min(memory_limit, resources.cpus // needs.cpus_per_worker)
    if needs.gpus_per_worker:
        choose_device("cuda", resources)
        gpu_limit = resources.count_gpus() * int(1 / needs.gpus_per_worker)
        if gpu_limit < minimum:
            raise InputError(
                f"{workers} workers at gpus_per_worker={needs.gpus_per_worker:g} do not fit on "
                f"{resources.count_gpus() * nodes} GPUs. Use --workers {gpu_limit * nodes}, or a smaller "
                "gpus_per_worker."
            )
        count = min(count, gpu_limit)
    return Pool(
        workers or count * nodes,
        needs.cpus_per_worker if workers or needs.isolate else resources.cpus // count,
        needs.gpus_per_worker,
        resources,
        needs.engine,
        nodes,
        cpu_workers=(capacity - count) * nodes if workers is None and needs.engine == "ray" else 0,
        cpus_per_worker=needs.cpus_per_worker,
        driver_memory=needs.driver_memory,
    )


def fit_pool(pool: Pool, requirements: Collection[TaskResources]) -> Pool:
    """Return `pool`, or one of fewer and larger workers that meet `requirements`."""
    memory = max((requirement.memory for requirement in requirements), default=0)
    cpus = max((requirement.cpus for requirement in requirements), default=1)
    resources = pool.resources
    if pool.driver_memory + memory > resources.memory:
        raise InputError(
            f"This job needs about {(pool.driver_memory + memory) / GB:.1f} GB of memory, and "
            f"{resources.memory / GB:.1f} GB may be used here. {_SHRINK_JOB}"
        )
    current = pool.workers_per_node + pool.cpu_workers_per_node
    total_cpus = current * pool.reserved_cpus
    capacity = min(current, max(1, total_cpus // cpus), (resources.memory - pool.driver_memory) // max(memory, 1))
    if capacity == current:
        return pool
    count = min(pool.workers_per_node, capacity)
    # The remaining workers reserve all the cores, which keeps Ray from placing more of them on one node.
    return replace(
        pool,
        workers=min(pool.workers, count * pool.nodes),
        cpu_workers=(capacity - count) * pool.nodes,
        threads=total_cpus // count,
        cpus_per_worker=total_cpus // capacity,
    )


def check_gpus(needs: Needs, pool: Pool, workers: int | None) -> None:
    """Check, on a node that will compute, that its GPUs are usable. Isolated user code need not use torch."""
    if needs.gpus_per_worker and not needs.isolate:
        choose_device("cuda", Resources(pool.resources.cpus, pool.resources.memory))
        if pool.engine == "dask" and (workers or (workers is None and pool.workers > 1)) and not find_spec("dask_cuda"):
            raise InputError("Workers on GPUs need dask-cuda: install this package's cuda extra, or use --workers 0.")
