"""Slurm: sbatch scripts that requeue themselves, and the parsing of squeue."""

import math
import os
import re
from pathlib import Path
from typing import Any

from lhcml_dist.errors import InputError
from lhcml_dist.schedulers.base import (
    BUNDLES,
    PEER_VARIABLE,
    BatchScheduler,
    CommandError,
    JobRequest,
    QueueEntry,
    render_prelude,
    run_command,
)
from lhcml_dist.schedulers.profile import Profile, parse_duration

_PRESERVED_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_STATES: dict[str, Any] = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "SUSPENDED", "STOPPED"], "queued"),
    **dict.fromkeys(["RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"], "running"),
    **dict.fromkeys(["REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"], "held"),
}
_PERMANENT_REASONS = ("held", "neversatisfied", "badconstraints", "invalid", "perjoblimit", "partitiontimelimit")

# The shell, and not Python, calls Slurm, whose commands an image would hide.
_REQUEUE_TRAPS = """requeue() {{
    [ "${{SLURM_RESTART_COUNT:-0}}" -lt {restarts} ] && echo "Queueing again: $1." && scontrol requeue "$SLURM_JOB_ID"
}}
preempted() {{ scontrol show job "$SLURM_JOB_ID" | grep -q ' PreemptTime=[0-9]'; }}
trap 'requeue "the time limit is near"' USR1
trap 'preempted && requeue "the job was pre-empted"; stop' TERM"""
_EXPORT_PEER = f"""other='{{peer = $2}} $1 != me {{exit}} END {{print peer}}'
export {PEER_VARIABLE}=$(sinfo --all --noheader --Node SCOPE--format='%N %o' | awk -v me="$SLURMD_NODENAME" "$other")"""
_START_NODES = """export LHCML_RAY_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')
others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes=$others --ntasks=$others --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$SLURMD_NODENAME" \\
    --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 --label \\
    "${lhcml[@]}" node "$directory" >> nodes.log 2>&1 &
steps=$!"""
_WAIT_FOR_NODES = "for _ in $(seq 50); do kill -0 $steps 2>/dev/null || break; sleep 0.1; done"
# Slurm signals every process at once, and Ray would wait for its dead processes. Cached units need no flushing, so the
# task is killed, and the script waits briefly while its scratch directories are removed.
_RUN_FUNCTION = """stop() { kill -9 $task; sleep 3; exit 143; }
run() {
    "${lhcml[@]}" "$1" "$directory" "$2" &
    task=$!
    while wait $task; status=$?; kill -0 $task 2>/dev/null; do :; done
}"""
_RUN_DRIVER = "run drive"
_CANCEL_WORKERS = """cancel_workers() {
    squeue --noheader --all --name="$SLURM_JOB_NAME" --format=%i | grep -vx "$SLURM_JOB_ID" | xargs -r scancel
}
cancel_workers  # the workers of a driver that was killed
trap cancel_workers EXIT"""
_SUBMIT_ARRAY = f"""if [ $status = 0 ] && [ -s {BUNDLES} ]; then
    array=$(sbatch --parsable --array="1-$(wc -l < {BUNDLES})" work.sh member) &&
        sbatch --dependency="afterany:${{array%%;*}}" drive.sh
    status=$?
fi"""


class Slurm(BatchScheduler):
    def render_scripts(self, request: JobRequest) -> dict[str, str]:
        layout, profile = request.layout, request.profile
        signal_option = f"--signal=B:USR1@{min(60, profile.time // 4)}"
        nodes = profile.nodes if layout == "allocation" else 1
        driver_lines = [
            *_render_header(request, nodes, "job", "--requeue", "--no-kill", signal_option),
            *render_prelude(request, "job"),
        ]
        driver_lines += [_RUN_FUNCTION, _REQUEUE_TRAPS.format(restarts=profile.restarts)]
        driver_lines += {
            "single": [_RUN_DRIVER],
            "allocation": [
                _EXPORT_PEER.replace("SCOPE", '--nodes="$SLURM_JOB_NODELIST" '),
                _START_NODES,
                _RUN_DRIVER,
                _WAIT_FOR_NODES,
            ],
            "jobqueue": [_EXPORT_PEER.replace("SCOPE", ""), _CANCEL_WORKERS, _RUN_DRIVER],
            "array": [_RUN_DRIVER, _SUBMIT_ARRAY],
        }[layout]
        scripts = {"drive.sh": [*driver_lines, "exit $status"]}
        if layout in ("jobqueue", "array"):
            worker_header = _render_header(request, 1, "work-%j", "--no-requeue")
            scripts["work.sh"] = [
                *worker_header,
                *render_prelude(request, "work-$SLURM_JOB_ID"),
                _RUN_FUNCTION,
                "trap stop TERM",
                'run "$1" "${2:-$SLURM_ARRAY_TASK_ID}"',
                "exit $status",
            ]
        return {name: "\n".join(lines) + "\n" for name, lines in scripts.items()}

    def check_request(self, request: JobRequest) -> None:
        profile = request.profile
        try:
            run_command(
                "sbatch", "--test-only", text=self.render_scripts(request)["drive.sh"], environment=_build_environment()
            )
            _check_time_limit(profile)
        except CommandError as error:
            raise InputError(
                f"cluster: Slurm does not take this job: {error}. It asks for "
                f"{profile.nodes if request.layout == 'allocation' else 1} x ({profile.node_cpus} cores, "
                f"{profile.node_megabytes} MB, {profile.gpus or 0} GPUs) for {math.ceil(profile.time / 60)} minutes; "
                "change the profile, or add a key such as cluster.cpus=2."
            ) from None

    def submit(self, request: JobRequest) -> str:
        return _run_sbatch(request.submission_directory, "drive.sh")

    def submit_workers(self, directory: Path, name: str) -> str:
        return _run_sbatch(directory, "work.sh", "dask", name)

    def query_queue(self, name: str, directory: Path) -> list[QueueEntry]:
        options = "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r"
        return parse_queue(run_command("squeue", f"--name={name}", *options, environment=_build_environment()))

    def cancel(self, name: str, directory: Path) -> None:
        run_command("scancel", f"--name={name}", environment=_build_environment())

    def cancel_job(self, job_id: str) -> None:
        run_command("scancel", job_id)


def parse_queue(text: str) -> list[QueueEntry]:
    entries = []
    for line in text.splitlines():
        if line.count("|") < 2:
            continue
        job_id, slurm_state, reason = line.strip().split("|", 2)
        state = _STATES.get(slurm_state, "ended")
        if state == "queued" and any(fragment in reason.lower() for fragment in _PERMANENT_REASONS):
            state = "held"
        if state == "ended":
            reason = slurm_state
        entries.append(QueueEntry(job_id, state, "" if reason == "None" else reason))
    return entries


def _check_time_limit(profile: Profile) -> None:
    """Most sites accept a job that exceeds its partition's time limit, and leave it pending forever."""
    is_overridden = re.search(r"(?m)(^|\s)(--partition|--qos|--time|-[pqt])\b", "\n".join(profile.directives))
    if is_overridden or not profile.check or "SBATCH_PARTITION" in os.environ:
        return
    limits = dict(line.split() for line in run_command("sinfo", "--noheader", "--all", "--format=%P %l").splitlines())
    partitions = profile.partition.split(",") if profile.partition else []
    time_limits = [
        limit
        for name, limit in limits.items()
        if (name.rstrip("*") in partitions if partitions else name.endswith("*"))
    ]
    seconds = [
        parse_duration("0:" * (limit.count(":") == 1) + limit) if limit[0].isdigit() else math.inf
        for limit in time_limits
    ]
    if seconds and max(seconds) < profile.time:
        raise CommandError(f"the partition allows {max(seconds) // 60:.0f} minutes")


def _render_header(request: JobRequest, nodes: int, log: str, *extra_options: str) -> list[str]:
    profile = request.profile
    options = {
        "nodes": nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": profile.node_cpus,
        "mem": f"{profile.node_megabytes}M",
        "gres": profile.gpus and ":".join(filter(None, ["gpu", profile.gpu_type, str(profile.gpus)])),
        "time": math.ceil(profile.time / 60),
        "account": profile.account,
        "partition": profile.partition,
        "auks": profile.kerberos and "yes",
        # Slurm cannot open a log in a path with these characters. The script still redirects its own output.
        "output": "/dev/null" if {"%", "\\"} & set(str(request.submission_directory)) else f"{log}.log",
        "open-mode": "append",
    }
    directives = [line.removeprefix("#SBATCH").strip() for lines in profile.directives for line in lines.splitlines()]
    if any(line.startswith("--mem-per-") for line in directives):  # Slurm takes only one way of giving memory
        del options["mem"]
    lines = [
        *(f"--{key}={value}" for key, value in options.items() if value),
        *extra_options,
        *filter(None, directives),
    ]
    lines.append(f"--job-name={request.name}")  # last, since it is how the jobs are found again
    return ["#!/bin/bash", *(f"#SBATCH {line}" for line in lines)]


def _run_sbatch(directory: Path, *arguments: str) -> str:
    return (
        run_command("sbatch", "--parsable", *arguments, cwd=directory, environment=_build_environment())
        .split()[-1]
        .partition(";")[0]
    )


def _build_environment() -> dict[str, str]:
    """Drop the variables of an enclosing job, and the user's filters on squeue and scancel."""
    inherited = ("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "SBATCH_JOB_NAME")
    return {
        key: value for key, value in os.environ.items() if key in _PRESERVED_VARIABLES or not key.startswith(inherited)
    }
