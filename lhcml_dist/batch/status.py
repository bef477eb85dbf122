"""A run's status, from its files and one query of the queue; waiting for it, and cancelling it."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lhcml_dist.batch.submission import WARNING, Submission, read_last_lines
from lhcml_dist.errors import InputError, RunError
from lhcml_dist.schedulers.base import CommandError, QueueEntry
from lhcml_dist.store import processes
from lhcml_dist.store.files import read_json
from lhcml_dist.store.progress import read_status
from lhcml_dist.store.run_directory import LOG, PROGRESS, RunDirectory

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 2.0, 60.0
_FILE_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5.0

type Queue = list[QueueEntry] | CommandError


def get_run_status(directory: RunDirectory) -> dict[str, Any]:
    """Return the status. The state is queued, running, held, unknown, done, failed, cancelled or interrupted."""
    progress, latest = read_status(directory), Submission.find_latest(directory)
    if latest and progress.get("submission") == latest.name:
        return get_submission_status(latest)
    has_failure_log = progress["state"] == "failed" and (directory.path / LOG).exists()
    return progress | ({"last_lines": read_last_lines(directory.path / LOG, 8)} if has_failure_log else {})


def get_submission_status(submission: Submission, queue: Queue | None = None) -> dict[str, Any]:
    """The outcome file takes precedence. The queue is queried only if that is missing or not final."""
    is_outcome_final = submission.record["scheduler"] != "htcondor"  # its transfers and DAG outlast the driver
    if queue is None and not (is_outcome_final and submission.read_outcome()):
        queue = _query_queue(submission)
    outcome, record = submission.read_outcome(), read_status(submission.run_directory)
    record |= {"scheduler": submission.record["scheduler"], "job": submission.record.get("job")}
    entries = queue if isinstance(queue, list) else []
    states = Counter(entry.state for entry in entries if entry.state != "ended")
    if outcome and (is_outcome_final or not states or outcome["state"] == "cancelled"):
        record |= {**outcome, "seconds_left": None, "units_per_second": None}
    elif isinstance(queue, CommandError):
        record |= {"state": "unknown", "reason": f"the queue cannot be read: {queue}"}
    elif states:
        state = next(state for state in ("running", "held", "queued") if states[state])
        reasons = dict.fromkeys(entry.reason for entry in entries if entry.state == state and entry.reason)
        record |= {"state": state, "jobs": dict(states), "reason": "; ".join(reasons), "error": None}
        record |= _get_array_progress(submission, record) | (read_json(submission.path / WARNING) or {})
    else:
        reasons = dict.fromkeys(entry.reason for entry in entries if entry.reason not in ("", "COMPLETED"))
        cause = f" ({', '.join(reasons)})" if reasons else ""
        error = f"The job left the queue before it had finished{cause}. Submit it again to resume."
        record |= {"state": "failed", "status": 1, "error": error, "seconds_left": None}
    if record["state"] == "failed":
        log = submission.run_directory.path / LOG
        record["last_lines"] = [f"{LOG}: {line}" for line in read_last_lines(log, 8)] if log.exists() else []
        record["last_lines"] += submission.read_log_tails()
    return record


def _query_queue(submission: Submission) -> Queue:
    try:
        return submission.query_queue()
    except CommandError as error:
        return error


def _get_array_progress(submission: Submission, record: dict[str, Any]) -> dict[str, Any]:
    """While the driver waits for an array, add the progress of its members."""
    if record.get("stage") != "array":
        return {}
    members = submission.read_member_progress(len(submission.read_rounds()))
    done = record["units"]["done"] + sum(progress["units"]["done"] for progress in members)
    rate = sum(progress["units_per_second"] or 0 for progress in members)
    seconds_left = round((record["units"]["total"] - done) / rate) if rate else None
    return {"units": {**record["units"], "done": done}, "units_per_second": rate or None, "seconds_left": seconds_left}


def wait_for_submission(
    submission: Submission, on_status: Callable[[dict[str, Any]], None] = lambda _: None
) -> dict[str, Any]:
    """Wait until the job has ended or is held. Its files are polled often, and the queue with exponential backoff."""
    poll_seconds, last_poll_time, queue = MIN_POLL_SECONDS, time.monotonic(), _query_queue(submission)
    missing_since = is_finishing = None
    while True:
        record, now = get_submission_status(submission, queue), time.monotonic()
        outcome = submission.read_outcome()
        # A job's last files can reach this machine after it has left the queue.
        missing_since = (missing_since or now) if record["state"] == "failed" and not outcome else None
        if record["state"] in ("done", "failed", "cancelled", "held") and now - (missing_since or 0) > _GRACE_SECONDS:
            return record
        if not missing_since:
            on_status(record)
        if outcome and not is_finishing:
            poll_seconds, is_finishing = MIN_POLL_SECONDS, True
        time.sleep(_FILE_POLL_SECONDS if poll_seconds < MAX_POLL_SECONDS else 8 * _FILE_POLL_SECONDS)
        if now - last_poll_time > (MIN_POLL_SECONDS if missing_since else poll_seconds):
            poll_seconds, last_poll_time, queue = (
                min(MAX_POLL_SECONDS, 1.5 * poll_seconds),
                now,
                _query_queue(submission),
            )


def raise_unless_done(record: dict[str, Any], submission: Submission) -> None:
    if record["state"] == "done":
        return
    out = submission.run_directory.path
    if record["state"] == "held":
        raise RunError(f"The job is held: {record['reason']}. Release it, or: lhcml cancel {out}")
    if record["status"] == InputError.exit_status:
        raise InputError(record["error"])
    raise RunError("\n".join([record["error"] or "The job was cancelled.", *record.get("last_lines", [])]))


def cancel_run(directory: RunDirectory) -> bool:
    """Stop a run, and return whether it was active. Finished units stay cached."""
    directory.read_manifest()
    latest, progress = Submission.find_latest(directory), read_json(directory.path / PROGRESS) or {}
    was_active = False
    if latest and (was_active := get_submission_status(latest)["state"] not in ("done", "failed", "cancelled")):
        try:
            latest.scheduler.cancel(latest.name, latest.path)
        except CommandError as error:
            raise RunError(f"The job could not be cancelled: {error}.") from None
        latest.record_outcome("cancelled", 130)
    elif latest:
        with suppress(CommandError):  # any workers that their driver left behind
            latest.scheduler.cancel(latest.name, latest.path)
    if progress.get("submission") or read_status(directory)["state"] != "running":
        return was_active
    if not processes.is_local(progress["process"]):
        raise RunError(f"The run is on {progress['process']['host']}. Cancel it there.")
    processes.terminate_process(progress["process"])
    return True
