"""Splits a long stage into bundles for an array of independent jobs."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lhcml_dist.batch.file_transfer import format_input_name
from lhcml_dist.batch.submission import ROUNDS, Submission
from lhcml_dist.engines.resources import Needs, Pool
from lhcml_dist.engines.site import Outcomes, StageDeferred
from lhcml_dist.schedulers.base import BUNDLES
from lhcml_dist.store.files import write_json, write_text
from lhcml_dist.store.units import Unit

if TYPE_CHECKING:
    from lhcml_dist.batch.submit import JobPayload


@dataclass(frozen=True)
class Bundle:
    stage: str
    units: list[Unit]
    needs: Needs
    round_number: int


def partition_units(units: Sequence[Unit], count: int) -> list[list[Unit]]:
    """Split `units` into `count` partitions of about equal cost, keeping those with one setup adjacent."""
    ordered = sorted(units, key=lambda unit: unit.setup.key if unit.setup else "")
    costs = np.array([unit.cost for unit in ordered], float) + 1e-12
    partition_indices = ((costs.cumsum() - costs / 2) * count / costs.sum()).astype(int)
    return [
        [unit for _, unit in group]
        for _, group in itertools.groupby(zip(partition_indices, ordered, strict=True), lambda pair: pair[0])
    ]


class StageSplitter:
    """Starts each stage on the driver's node, and defers the rest to an array once it is measured to be long."""

    def __init__(self, submission: Submission, payload: JobPayload, needs: Needs, pool: Pool) -> None:
        self._submission, self._payload, self._needs, self._pool = submission, payload, needs, pool
        self.rounds = submission.read_rounds()
        self._computed_count = 0
        write_text(submission.path / BUNDLES, "")
        for path in submission.private_directory.glob("bundle-*.pickle"):
            path.unlink()

    def count_computed_earlier(self) -> int:
        """Count the units that earlier rounds of this submission computed."""
        members = [
            record
            for round_number in range(len(self.rounds))
            for record in self._submission.read_member_progress(round_number + 1)
        ]
        return sum(record["computed"] for record in self.rounds) + sum(record["units"]["done"] for record in members)

    def __call__(self, stage: str, units: Sequence[Unit], outcomes: Outcomes) -> Outcomes:
        profile, remaining = self._payload.request.profile, {unit.key: unit for unit in units}
        total_cost = remaining_cost = sum(unit.cost for unit in units)
        # After a round without progress, the units run here, so that their errors are reported.
        made_no_progress = any(
            record["stage"] == stage and record["cost"] <= total_cost * (1 + 1e-9) for record in self.rounds[-1:]
        )
        may_split, start_time = not made_no_progress and len(self.rounds) < profile.restarts, time.monotonic()
        while remaining:
            seconds = time.monotonic() - start_time
            is_measured = seconds > profile.split_seconds / 4 and remaining_cost < total_cost
            is_long = not profile.split_seconds or (
                is_measured and seconds * remaining_cost / (total_cost - remaining_cost) > profile.split_seconds
            )
            if may_split and is_long and len(remaining) > self._pool.workers:
                self._defer_units(stage, list(remaining.values()))
            unit, outcome = next(outcomes)
            remaining_cost -= remaining.pop(unit.key).cost
            self._computed_count += 1
            yield unit, outcome

    def _defer_units(self, stage: str, units: list[Unit]) -> None:
        submission, round_number, lines = self._submission, len(self.rounds) + 1, []
        partitions = partition_units(
            units, min(self._payload.request.profile.nodes, -(-len(units) // self._pool.workers))
        )
        input_numbers = {path: number for number, (path, _) in enumerate(self._payload.transferred_files)}
        code_files = [path for path in input_numbers if path.endswith(".py")]
        for number, bundle_units in enumerate(partitions, 1):
            submission.save_pickle(f"bundle-{number}", Bundle(stage, bundle_units, self._needs, round_number))
            required_files = [
                *code_files,
                *(path for unit in bundle_units for path in unit.input_paths if path in input_numbers),
            ]
            files = [f"bundle-{number}.pickle", *(format_input_name(input_numbers[path]) for path in required_files)]
            lines.append(
                f"{number} {','.join(str(Path(*submission.private_directory.parts[-3:], name)) for name in files)}\n"
            )
        entry = {"stage": stage, "cost": sum(unit.cost for unit in units), "jobs": len(partitions)}
        write_json(submission.path / ROUNDS, {"rounds": [*self.rounds, {**entry, "computed": self._computed_count}]})
        write_text(submission.path / BUNDLES, "".join(lines))
        raise StageDeferred(f"{stage}: {len(units)} units go to an array of {len(partitions)} jobs")
