"""The job of `lhcml doctor`: it is submitted like any other, and reports its workers' environment."""

import os
import platform
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lhcml_dist.bundled import compute_package_fingerprint
from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.engines.work import Work
from lhcml_dist.runtime.jobs import Job
from lhcml_dist.schedulers.profile import Profile
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit
from lhcml_dist.studies.base import Outcome, Plan, Study, Tables
from lhcml_dist.studies.settings import Settings

_MAX_NODES, _MAX_SECONDS, _JOIN_TIMEOUT = 2, 600, 45


class _Settings(Settings):
    profile: Profile
    nonce: str


class _Doctor(Study[_Settings, Any]):
    def plan(self, settings: _Settings, resources: Resources) -> Plan:
        profile = settings.profile

        def execute(work: Work, directory: Path) -> Outcome:
            import pandas as pd

            args = str(directory.absolute()), bool(profile.gpus), profile.kerberos
            count = 2 * min(4, profile.gpus or resources.cpus) * profile.nodes
            results, start_time = list[Arrays](), time.monotonic()
            while (
                len({result["node"].item() for result in results}) < _count_required_nodes(profile)
                and time.monotonic() - start_time < _JOIN_TIMEOUT
            ):
                keys = [f"{settings.nonce}{len(results) + index}" for index in range(count)]
                results += work.compute("Probes", [Unit(key, probe_worker, args) for key in keys]).values()
            probes = pd.DataFrame([{key: value.item() for key, value in result.items()} for result in results])
            return Outcome("", {"checks": _evaluate_probes(probes.drop_duplicates().to_dict("records"), profile)}, {})

        return Plan({}, Needs(300_000_000, 400_000_000, float(bool(profile.gpus)), isolate=True), [], execute)

    def report(self, summary: Mapping[str, Any], tables: Tables) -> Any:
        raise NotImplementedError("the doctor's results are printed")

    def simulate(self, settings: Any, directory: Path) -> dict[str, Any]:
        raise NotImplementedError("the doctor has no input")


def create_doctor_job(profile: Profile, out: Path) -> Job:
    limits = {"nodes": min(profile.nodes, _MAX_NODES), "time": min(profile.time, _MAX_SECONDS), "split_seconds": 0}
    profile = profile.model_copy(update=limits)
    settings = _Settings.model_construct(profile=profile, nonce=secrets.token_hex(8), report=False)
    return Job("doctor", _Doctor(), settings, out, None, profile)


def _count_required_nodes(profile: Profile) -> int:
    """The jobs of an array may all run on one node."""
    return profile.nodes if profile.choose_layout("ray") == "allocation" else 1


def probe_worker(directory: str, gpu: bool, kerberos: bool) -> Arrays:
    time.sleep(1.5)  # so that every node gets a probe
    facts = {
        "node": os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
        "python": f"{platform.python_version()} at {sys.executable}",
        "package": compute_package_fingerprint(),
        "writes": os.access(directory, os.W_OK),
        "ticket": kerberos and subprocess.run("klist -s", shell=True, check=False).returncode == 0,
        "fault": "",
        "gpu": "",
    }
    try:
        import torch

        if gpu:
            x = torch.rand(256, 256, dtype=torch.float64)
            torch.testing.assert_close((x.cuda() @ x.cuda()).cpu(), x @ x)
            facts["gpu"] = torch.cuda.get_device_name()
    except Exception as error:
        facts["fault"] = f"{type(error).__name__}: {error}".splitlines()[0]
    return {key: np.array(value) for key, value in facts.items()}


def _evaluate_probes(probes: list[dict[str, Any]], profile: Profile) -> list[tuple[str, bool, str]]:
    """Return each check's name, whether it passed, and its details."""

    def join_values(key: str) -> str:
        return "; ".join(sorted({result[key] for result in probes} - {""}))

    is_node_missing = len({result["node"] for result in probes}) < _count_required_nodes(profile)
    is_same_code = join_values("package") == compute_package_fingerprint()
    checks = [
        (
            "workers",
            not is_node_missing,
            f"ran on {join_values('node')}" + ", and the other node did not join" * is_node_missing,
        ),
        (
            "Python",
            is_same_code,
            join_values("python") if is_same_code else "the workers have other code of lhcml_dist than the driver",
        ),
        (
            "GPUs" if profile.gpus else "torch",
            not join_values("fault"),
            join_values("fault") or join_values("gpu") or "imports",
        ),
    ]
    if profile.shared_filesystem:
        is_writable = all(result["writes"] for result in probes)
        checks.append(
            ("filesystem", is_writable, f"the workers {'can' if is_writable else 'cannot'} write to this directory")
        )
    else:
        checks.append(("filesystem", True, "files were sent and came back"))
    if profile.kerberos:
        has_ticket = all(result["ticket"] for result in probes)
        checks.append(("Kerberos", has_ticket, f"the workers have {'a' if has_ticket else 'no'} valid ticket"))
    return checks
