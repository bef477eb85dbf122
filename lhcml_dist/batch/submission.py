"""One submission's directory inside a run directory: its record, scripts, logs and outcome."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lhcml_dist.schedulers.base import OUTCOME, PRIVATE, QueueEntry, Scheduler
from lhcml_dist.store.files import read_json, write_json
from lhcml_dist.store.run_directory import PROGRESS, SUBMISSIONS, RunDirectory

RECORD = "submission.json"
ROUNDS = "rounds.json"
WARNING = "warning.json"
_TAIL_BYTES = 1 << 16


def find_scheduler(name: str) -> Scheduler:
    from lhcml_dist.schedulers.background import Background
    from lhcml_dist.schedulers.htcondor import HTCondor
    from lhcml_dist.schedulers.slurm import Slurm

    return {"slurm": Slurm(), "htcondor": HTCondor()}.get(name, Background())


def read_last_lines(path: Path, count: int) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - max(_TAIL_BYTES, 400 * count)))
        return file.read().decode(errors="replace").splitlines()[-count:]


@dataclass(frozen=True)
class Submission:
    path: Path

    @classmethod
    def find_latest(cls, directory: RunDirectory) -> Submission | None:
        recorded = [path.parent for path in (directory.path / SUBMISSIONS).glob(f"[0-9]*/{RECORD}")]
        return cls(max(recorded, key=lambda path: int(path.name))) if recorded else None

    @classmethod
    def create_next(cls, directory: RunDirectory) -> Submission:
        parent = Path(os.path.normpath((directory.path / SUBMISSIONS).absolute()))
        return cls(parent / str(1 + max((int(path.name) for path in parent.glob("[0-9]*")), default=0)))

    @property
    def run_directory(self) -> RunDirectory:
        return RunDirectory(self.path.parents[1])

    @property
    def private_directory(self) -> Path:
        return self.path / PRIVATE

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_json(self.path / RECORD) or {}

    @property
    def name(self) -> str:
        return self.record["name"]

    @property
    def scheduler(self) -> Scheduler:
        return find_scheduler(self.record["scheduler"])

    def query_queue(self) -> list[QueueEntry]:
        return self.scheduler.query_queue(self.name, self.path)

    def read_outcome(self) -> dict[str, Any] | None:
        os.listdir(self.path)  # noqa: PTH208  (invalidates a network filesystem's negative cache)
        return read_json(self.path / OUTCOME)

    def record_outcome(self, state: str, status: int, error: str | None = None) -> None:
        write_json(self.path / OUTCOME, {"state": state, "status": status, "error": error})

    def read_rounds(self) -> list[dict[str, Any]]:
        """Read the record of each job array so far."""
        return (read_json(self.path / ROUNDS) or {"rounds": []})["rounds"]

    def get_array_directory(self, round_number: int) -> Path:
        return self.path / f"array-{round_number}"

    def read_member_progress(self, round_number: int) -> list[dict[str, Any]]:
        """Read the progress of those jobs of an array that have started."""
        return [
            progress
            for file in self.get_array_directory(round_number).glob(f"*/{PROGRESS}")
            if (progress := read_json(file))
        ]

    def list_logs(self) -> list[Path]:
        """List the non-empty logs, oldest first."""
        stats = {path: path.stat() for path in self.path.glob("*.log") if ".dag." not in path.name}
        return sorted((path for path in stats if stats[path].st_size), key=lambda path: stats[path].st_mtime_ns)

    def read_log_tails(self, pattern: str = "*") -> list[str]:
        """Read the last lines of the latest log of each kind."""
        latest = {path.name.partition("-")[0]: path for path in self.list_logs() if path.match(pattern)}
        lines = [f"{path.name}: {line}" for path in latest.values() for line in read_last_lines(path, 8)]
        dagman_errors = [
            line for path in self.path.glob("*.dagman.out") for line in read_last_lines(path, 200) if "ERROR:" in line
        ]
        return lines or dagman_errors[:8]

    def save_pickle(self, name: str, value: Any) -> None:
        """Only this package writes these files, and only the job that they belong to reads them."""
        import cloudpickle

        with (self.private_directory / f"{name}.pickle").open("wb") as file:
            cloudpickle.dump(value, file)

    def load_pickle(self, name: str) -> Any:
        import pickle

        with (self.private_directory / f"{name}.pickle").open("rb") as file:
            return pickle.load(file)
