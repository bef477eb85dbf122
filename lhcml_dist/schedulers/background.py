"""Runs a job as a local process that survives logging out."""

import subprocess
from pathlib import Path

from lhcml_dist.schedulers.base import CommandError, JobRequest, QueueEntry, Scheduler, render_prelude
from lhcml_dist.store import processes
from lhcml_dist.store.files import read_json, write_json

_PROCESS = "process.json"


class Background(Scheduler):
    def render_scripts(self, request: JobRequest) -> dict[str, str]:
        return {
            "drive.sh": "\n".join(
                ["#!/bin/bash", *render_prelude(request, "job"), 'exec "${lhcml[@]}" drive "$directory"\n']
            )
        }

    def submit(self, request: JobRequest) -> str:
        with (request.submission_directory / "job.log").open("a") as log:
            process = subprocess.Popen(
                ["bash", "drive.sh"],
                cwd=request.submission_directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        write_json(request.submission_directory / _PROCESS, processes.describe_process(process.pid))
        return str(process.pid)

    def query_queue(self, name: str, directory: Path) -> list[QueueEntry]:
        if (process := read_json(directory / _PROCESS)) is None:
            return []
        if not processes.is_local(process):
            raise CommandError(f"it runs on {process['host']}")
        return [QueueEntry(str(process["pid"]), "running")] if processes.is_alive(process) else []

    def cancel(self, name: str, directory: Path) -> None:
        if self.query_queue(name, directory):
            processes.terminate_process(read_json(directory / _PROCESS) or {})
