"""A run's progress: a bar on the terminal, lines in run.log, and progress.json for `lhcml status`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from lhcml_dist.store import processes
from lhcml_dist.store.files import read_json, write_json
from lhcml_dist.store.run_directory import LOG, PROGRESS, SUMMARY, RunDirectory

_SAVE_INTERVAL_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 10.0


class Progress:
    def __init__(self, directory: RunDirectory, submission: str | None = None) -> None:
        from rich.console import Console

        self._path = directory.path
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._owner = {"process": processes.describe_process(), "submission": submission}
        self._done_count = self._total_count = 0
        self._stage_cost, self.in_series = 0.0, False
        self._bar: Any = None
        self._bar_task: Any = None
        self._stage, self._seconds_left, self._rate = "starting", float("nan"), 0.0
        self._last_save_time = self._last_log_time = time.monotonic()
        self.save()

    @contextmanager
    def track_stage(self, name: str, total: int, reused: int, cost: float) -> Iterator[None]:
        """Show a stage of `total` units. `cost` is that of the units that are not reused."""
        if self.in_series:
            self._done_count, self._stage_cost = self._done_count + reused, self._stage_cost - reused
            self._bar.update(self._bar_task, total=self._stage_cost)
            yield
            return
        from rich import progress

        self._stage, self._start_time, self._stage_cost, self._finished_cost = name, time.monotonic(), cost, 0.0
        self._done_count += reused
        self._total_count += total
        self._done_before_stage, self._seconds_left, self._rate = self._done_count, float("nan"), 0.0
        self.log(f"{name}: {total - reused} units to compute, {reused} reused" if total else name, show=False)
        self.save()
        self._bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal or not cost,
            redirect_stdout=False,
        )
        self._bar_task = self._bar.add_task(name, total=cost)
        if not self._bar.disable:
            self._bar.start()
        try:
            yield
        finally:
            if not self._bar.disable:
                self._bar.stop()

    @contextmanager
    def track_series(self, name: str, total: int) -> Iterator[None]:
        """Show many short stages as one bar. Their units cost 1 each, and number about `total`."""
        with self.track_stage(name, total, 0, total):
            self.in_series = True
            try:
                yield
            finally:
                self.in_series = False
        self._total_count = self._done_count

    def add_finished_units(self, units: int) -> None:
        """Count units that were finished outside any stage."""
        self._done_count += units
        self._total_count += units

    def track_items[Item](self, name: str, items: Sequence[Item]) -> Iterator[Item]:
        """Yield `items`, showing them as a stage whose steps are not units."""
        with self.track_stage(name, 0, 0, len(items)):
            for item in items:
                yield item
                self.advance(1, units=0)

    def advance(self, cost: float, units: int = 1) -> None:
        now = time.monotonic()
        self._done_count += units
        self._finished_cost += cost
        self._seconds_left = max(0.0, (now - self._start_time) * (self._stage_cost / self._finished_cost - 1))
        self._rate = (self._done_count - self._done_before_stage) / max(now - self._start_time, 1e-3)
        self._bar.advance(self._bar_task, cost)
        if now - self._last_save_time > _SAVE_INTERVAL_SECONDS:
            self.save()
        if now - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            time_left = timedelta(seconds=round(self._seconds_left))
            self.log(
                f"{self._stage}: {self._done_count}/{self._total_count} units, {time_left} left", show=self._bar.disable
            )

    def log(self, line: str, *, show: bool = True) -> None:
        with (self._path / LOG).open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}\n")
        if show:
            self._console.print(line)

    def save(self, state: str = "running", error: str | None = None, stage: str | None = None) -> None:
        self._last_save_time, self._stage = time.monotonic(), stage or self._stage
        time_left = round(self._seconds_left) if state == "running" and self._seconds_left >= 0 else None
        record: dict[str, Any] = {
            "state": state,
            "stage": self._stage,
            "units": {"done": self._done_count, "total": self._total_count},
        }
        record |= {"seconds_left": time_left, "units_per_second": self._rate or None if state == "running" else None}
        write_json(self._path / PROGRESS, {**record, "error": error, **self._owner})


def read_status(directory: RunDirectory) -> dict[str, Any]:
    """Read progress.json. The state is running, done, failed or interrupted."""
    status: dict[str, Any] = {"study": directory.read_manifest()["study"], "state": "interrupted"}
    status["units"] = {"done": 0, "total": 0}
    if summary := read_json(directory.path / SUMMARY):
        count = sum(summary["units"].values())
        status |= {"state": "done", "units": {"done": count, "total": count}}
    status |= read_json(directory.path / PROGRESS) or {}
    process = status.pop("process", None)
    if (
        status["state"] == "running"
        and not status.get("submission")
        and processes.is_local(process)
        and not processes.is_alive(process)
    ):
        status |= {"state": "interrupted", "seconds_left": None}
    return status
