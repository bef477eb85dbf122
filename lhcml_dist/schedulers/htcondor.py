"""HTCondor. A submission is a DAG, in which the driver and an array alternate until the driver is done."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from lhcml_dist.errors import InputError
from lhcml_dist.schedulers.base import (
    BUNDLES,
    OUTCOME,
    PEER_VARIABLE,
    PRIVATE,
    BatchScheduler,
    CommandError,
    JobRequest,
    QueueEntry,
    render_exports,
    render_prelude,
    run_command,
)

RETURNED = ".returned"
"""The directory of a job's sandbox that is transferred back to the run directory."""

_RUN_ATTRIBUTE = "LhcmlRun"
_FINISHED_STATUS = 10
_DAGMAN_UNIVERSE = 7
_STATES: dict[int, Any] = {1: "queued", 2: "running", 3: "ended", 4: "ended", 5: "held", 6: "running", 7: "queued"}
_DAGMAN_SETTINGS = {"USER_LOG_SCAN_INTERVAL": 2, "MAX_RESCUE_NUM": 0, "USE_STRICT": 0}


class HTCondor(BatchScheduler):
    def render_scripts(self, request: JobRequest) -> dict[str, str]:
        margin = min(120, request.profile.time // 4)
        timeout_command = f"timeout --foreground --kill-after={margin // 2} {request.profile.time - margin}"
        is_local_universe = request.layout == "jobqueue"  # only from the access point can the driver submit workers
        scripts = {
            "run.dag": _render_dag(request),
            "dagman.config": [f"DAGMAN_{key} = {value}" for key, value in _DAGMAN_SETTINGS.items()],
            "drive.sub": [
                *_render_submit_description(request, "drive.sh", "job", is_local_universe),
                *_render_transfer_lines(request, "./"),
                "queue",
            ],
            "drive.sh": [
                *_render_job_prelude(request, "job"),
                *[f"export {PEER_VARIABLE}=$(condor_config_val IP_ADDRESS)"] * is_local_universe,
                f'{"" if is_local_universe else timeout_command} "${{lhcml[@]}}" drive "$directory"'.strip(),
                "status=$?",
                *[f"condor_rm -constraint '{_RUN_ATTRIBUTE} == \"{request.name}\" && JobUniverse == 5' >/dev/null 2>&1"]
                * is_local_universe,
                f'[ -e "$directory/{OUTCOME}" ] && exit {_FINISHED_STATUS}',
                "# If the time limit was near, the next round continues.",
                f"[ $status = 124 ] || [ $status = 137 -a $SECONDS -ge {request.profile.time - margin} ] && exit 0",
                "exit $status",
            ],
        }
        if request.layout != "single":
            relative_path = f"{_get_relative_path(request)}/{PRIVATE}"
            files = f"{_get_relative_path(request)}/submission.json, {relative_path}/job.pickle, $(files)"
            scripts["work.sub"] = [
                *_render_submit_description(request, "work.sh", "work-$(Cluster).$(Process)", False),
                *_render_transfer_lines(request, files),
                f"arguments = {'dask' if is_local_universe else 'member'} $(name) $(Cluster).$(Process)",
                "queue" if is_local_universe else f"queue name, files from {BUNDLES}",
            ]
            # If one job of a DAG's node fails, the rest are removed. So it exits 0, and the driver retries.
            run = f'{timeout_command} "${{lhcml[@]}}" "$1" "$directory" "$2"'
            scripts["work.sh"] = [*_render_job_prelude(request, "work-$3"), run, "exit 0"]
        return {name: "\n".join(lines) + "\n" for name, lines in scripts.items()}

    def check_request(self, request: JobRequest) -> None:
        profile, columns = request.profile, ["TotalCpus", "TotalMemory", "TotalGPUs ?: 0"]
        if unsafe := re.search(r"""[\n"',]|\$\w*\(""", str(request.submission_directory)):
            raise InputError(
                f"out: HTCondor cannot work in a directory with {unsafe[0]!r} in its path. Choose another."
            )
        try:
            run_command("condor_q", "-totals")
        except CommandError as error:
            raise InputError(f"cluster: HTCondor does not answer: {error}.") from None
        try:
            run_command(
                "condor_submit",
                "-dry-run",
                "/dev/null",
                "-",
                text="\n".join(["executable = /bin/true", *profile.directives, "queue"]),
            )
        except CommandError as error:
            raise InputError(f"cluster: HTCondor does not take the directives: {error}.") from None
        try:
            lines = run_command("condor_status", "-constraint", "DynamicSlot =!= true", "-af", *columns) * profile.check
            machines = {tuple(map(float, line.split())) for line in lines.splitlines()}
        except CommandError, ValueError:  # many sites hide their machines
            return
        requested = profile.node_cpus, profile.node_megabytes, profile.gpus or 0
        if machines and not any(all(map(float.__ge__, machine, requested, strict=False)) for machine in machines):
            format_size = "{:g} cores, {:g} MB and {:g} GPUs".format
            raise InputError(
                f"cluster: no machine in the pool has {format_size(*requested)}; the maximum of each is "
                f"{format_size(*map(max, zip(*machines, strict=True)))}. Change the profile, or add a key such as "
                "cluster.cpus=2. If machines come on demand, add cluster.check=false."
            )

    def submit(self, request: JobRequest) -> str:
        appended = [argument for line in _render_common_attributes(request) for argument in ("-append", line)]
        output = run_command(
            "condor_submit_dag", "-batch-name", request.name, *appended, "run.dag", cwd=request.submission_directory
        )
        return _parse_cluster_id(output)

    def submit_workers(self, directory: Path, name: str) -> str:
        return _parse_cluster_id(run_command("condor_submit", f"name={name}", "work.sub", cwd=directory))

    def query_queue(self, name: str, directory: Path) -> list[QueueEntry]:
        attributes = "ClusterId,JobStatus,JobUniverse,HoldReason"
        output = run_command(
            "condor_q", "-allusers", "-constraint", f'{_RUN_ATTRIBUTE} == "{name}"', "-json", "-attributes", attributes
        )
        return parse_queue(output)

    def cancel(self, name: str, directory: Path) -> None:
        try:
            run_command("condor_rm", "-constraint", f'{_RUN_ATTRIBUTE} == "{name}"')
        except CommandError:  # also raised if there was nothing to remove
            if any(entry.state != "ended" for entry in self.query_queue(name, directory)):
                raise

    def cancel_job(self, job_id: str) -> None:
        run_command("condor_rm", job_id)


def parse_queue(text: str) -> list[QueueEntry]:
    try:
        jobs = json.loads(text.strip() or "[]")
    except ValueError:
        raise CommandError(f"condor_q answered {text[:80]!r}") from None
    entries = []
    for job in jobs:
        state = _STATES[job["JobStatus"]]
        if state == "running" and job["JobUniverse"] == _DAGMAN_UNIVERSE:  # it only waits
            state = "queued"
        entries.append(QueueEntry(str(job["ClusterId"]), state, job.get("HoldReason", "") if state == "held" else ""))
    return entries


def _parse_cluster_id(output: str) -> str:
    if not (match := re.search(r"submitted to cluster (\d+)", output)):
        raise CommandError(" ".join(output.split()))
    return match[1]


def _get_relative_path(request: JobRequest) -> Path:
    """Return the submission directory, relative to the run directory."""
    return Path(*request.submission_directory.parts[-2:])


def _render_dag(request: JobRequest) -> list[str]:
    lines, chain = ["CONFIG dagman.config"], []
    for round_number in range(request.profile.restarts + 1):
        if round_number and request.layout == "array":
            chain.append(node := f"array{round_number}")
            lines += [f"JOB {node} work.sub", f"SCRIPT PRE {node} /usr/bin/test -s {BUNDLES}", f"PRE_SKIP {node} 1"]
            lines.append(f"SCRIPT POST {node} /bin/true")
        chain.append(node := f"drive{round_number}")
        lines += [f"JOB {node} drive.sub", f"ABORT-DAG-ON {node} {_FINISHED_STATUS} RETURN 0"]
    return lines + [f"PARENT {parent} CHILD {child}" for parent, child in pairwise(chain)]


def _render_common_attributes(request: JobRequest) -> list[str]:
    return [f'MY.{_RUN_ATTRIBUTE} = "{request.name}"', *["MY.SendCredential = True"] * request.profile.kerberos]


def _render_submit_description(request: JobRequest, script: str, log: str, is_local_universe: bool) -> list[str]:
    profile, relative_path = request.profile, _get_relative_path(request)
    keys = {"universe": "local" if is_local_universe else "vanilla", "executable": script, "initialdir": "../.."}
    keys |= {
        "log": f"{relative_path}/events.txt",
        "output": f"{relative_path}/{log}.out.log",
        "error": f"{relative_path}/{log}.err.log",
    }
    if not is_local_universe:
        keys |= {"request_cpus": str(profile.node_cpus), "request_memory": str(profile.node_megabytes)}
        keys |= {"request_gpus": str(profile.gpus or ""), "MY.MaxRuntime": str(profile.time)}
        keys |= {"accounting_group": profile.account or "", "should_transfer_files": "YES"}
    lines = [*(f"{key} = {value}" for key, value in keys.items() if value), *_render_common_attributes(request)]
    return lines if is_local_universe else lines + profile.directives


def _render_transfer_lines(request: JobRequest, files: str) -> list[str]:
    if request.profile.shared_filesystem:
        return ['transfer_output_files = ""']
    if any(re.match(r"(?i)\s*transfer_input_files\s*=", line) for line in request.profile.directives):
        files = f"$(transfer_input_files), {files}"
    return [f"transfer_input_files = {files}", f"transfer_output_files = {RETURNED}/"]


def _render_job_prelude(request: JobRequest, log: str) -> list[str]:
    """HTCondor gives a job none of the submitter's environment."""
    lines, relative_path = (
        ["#!/bin/bash", *render_exports(["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"])],
        _get_relative_path(request),
    )
    if request.profile.shared_filesystem:
        return [*lines, *render_exports(["HOME", "CONDOR_CONFIG"]), *render_prelude(request, log)]
    lines += [f"mkdir -p {RETURNED} .tmp {relative_path}/{PRIVATE}", "export HOME=$PWD/.tmp TMPDIR=$PWD/.tmp"]
    lines.append(
        f"[ -e job.pickle ] && mv submission.json {relative_path} && "
        f"mv -t {relative_path}/{PRIVATE} *.pickle $(ls | grep ^input-)"
    )
    return [*lines, f"directory=/proc/self/cwd/{relative_path}", *render_prelude(request, log)]
