"""Formats a run's status for the terminal."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from lhcml_dist.batch.submission import Submission

_PRINT_INTERVAL_SECONDS = 30
_JOB_LABELS = {"slurm": "Slurm job", "htcondor": "HTCondor job"}


def format_status(status: Mapping[str, Any]) -> str:
    state = f"{status['study']}: {status['state']}"
    parts = [f"{state} ({status['reason']})" if status.get("reason") else state]
    if sum(status.get("jobs", {}).values()) > 1:
        parts.append("jobs: " + " and ".join(f"{count} {name}" for name, count in status["jobs"].items()))
    if status["units"]["total"] or status["state"] != "queued":
        parts.append("{done} of {total} units".format(**status["units"]))
    if status["state"] == "running" and status.get("units_per_second"):
        parts.append(f"{status['units_per_second']:.3g} a second")
    if status["state"] == "running" and status.get("seconds_left") is not None:
        parts.append(f"{timedelta(seconds=status['seconds_left'])} left for {status['stage']}")
    return ", ".join(parts)


def format_submission(submission: Submission, is_new: bool) -> str:
    job = f"{_JOB_LABELS.get(submission.record['scheduler'], 'process')} {submission.record.get('job')}"
    return f"Submitted as {job}." if is_new else f"This job was submitted already, as {job}."


class StatusPrinter:
    """Prints a line when the state changes, and periodically while the job runs."""

    def __init__(self) -> None:
        self._state, self._last_print_time = "", 0.0

    def __call__(self, status: Mapping[str, Any]) -> None:
        is_due = status["state"] == "running" and time.monotonic() - self._last_print_time > _PRINT_INTERVAL_SECONDS
        if is_due or status["state"] != self._state:
            self._state, self._last_print_time = status["state"], time.monotonic()
            typer.echo(format_status(status), err=True)
