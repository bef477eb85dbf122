"""Creates the units for batches and their toys, and adds toys until each batch is decided."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from lhcml_dist.runtime.tasks import Task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Setup, Unit
from lhcml_dist.studies.nplm import tasks
from lhcml_dist.studies.nplm.batch import Batch
from lhcml_dist.studies.nplm.design import ModelConfig
from lhcml_dist.studies.nplm.reference import Reference, ReferenceSubset
from lhcml_dist.studies.nplm.verdict import BatchResult, Verdict, compare_with_toys, evaluate_empty_batch

type ComputeUnits = Callable[[str, Sequence[Unit]], Mapping[str, Arrays]]
"""The signature of `Work.compute`."""

_SLOW_TOYS_PER_UNIT = 10


@dataclass(frozen=True)
class BatchEvaluator:
    """Tests batches against one reference. In its methods, `size` is the number of events in a batch."""

    reference: Reference
    columns: list[str]
    config: ModelConfig
    centres: np.ndarray | None
    toy_count: int
    max_toy_count: int
    toys_per_unit: int
    device: str
    cache_bytes: int
    worker_bytes: int = 0
    """The peak memory that each unit declares."""

    def evaluate_batches(
        self, batches: Sequence[Batch], compute: ComputeUnits, alpha: float = 1.0, toy_limit: int = 0
    ) -> list[BatchResult]:
        """Test each batch. An empty batch requires `config.expected`.

        A batch that exceeds the first `toy_count` toys gets `max_toy_count`. If it exceeds those too, and its p-value
        is still above `alpha`, it gets 1 / `alpha` toys, up to `toy_limit`.
        """
        results, pending = {}, {}
        for index, batch in enumerate(batches):
            evaluator = self.scale_expected(batch.event_weight)
            if len(batch.events):
                pending[index] = _PendingBatch.from_events(evaluator, batch.events)
            else:
                assert evaluator.config.expected is not None
                results[index] = evaluate_empty_batch(evaluator.config.expected, self.toy_count, self.columns)
        stages = (
            ("Fits and toys", self.toy_count, 0.0),
            ("More toys", self.max_toy_count, alpha),
            ("Toys to decide", min(math.ceil(1 / alpha), toy_limit), alpha),
        )
        finished_toy_count = 0
        for stage, toy_count, decisive_p_value in stages:
            if pending and toy_count > finished_toy_count:
                results |= _run_stage(stage, pending, toy_count, compute)
                finished_toy_count = toy_count
            pending = {
                index: pending[index] for index in pending if _needs_more_toys(results[index].verdict, decisive_p_value)
            }
        return [results[index] for index in range(len(batches))]

    def scale_expected(self, event_weight: float) -> BatchEvaluator:
        """Return an evaluator whose `config.expected` counts events of weight `event_weight`."""
        if not self.config.expected or event_weight == 1:
            return self
        return replace(self, config=replace(self.config, expected=self.config.expected / event_weight))

    def get_toy_size(self, size: int) -> float:
        return self.config.expected or size

    def get_reference_subset(self, size: int) -> ReferenceSubset:
        return self.reference.get_subset(self.get_toy_size(size))

    def uses_permutation(self, size: int) -> bool:
        """Return whether the batch is pooled with the reference, so that no other batch shares its toys."""
        return self.get_reference_subset(size).split.null == "permutation"

    def create_setup(self, size: int, events: np.ndarray | None = None) -> Setup:
        """Describe the `ReferenceModel` for a batch. Its `events` are used only for a permutation null."""
        subset = self.get_reference_subset(size)
        return tasks.build_reference_model.create_setup(
            self.config,
            subset.split,
            subset.content_key,
            subset.events,
            subset.weights,
            self.centres,
            events if self.uses_permutation(size) else None,
            self.device,
            self.cache_bytes,
        )

    def create_toy_units(self, setup: Setup, size: int, count: int) -> list[Unit]:
        """Cut `count` toys into blocks, such that a larger count reuses the blocks of `toy_count`."""
        is_slow = self.config.use_falkon or self.config.converged
        block_size = _SLOW_TOYS_PER_UNIT if is_slow else self.toys_per_unit
        boundaries = sorted({*range(0, count, block_size), min(self.toy_count, count), count})
        toy_size = self.get_toy_size(size)
        return [
            self.create_unit(tasks.fit_toys, setup, toy_size, start, stop - start, cost=toy_size * (stop - start))
            for start, stop in pairwise(boundaries)
        ]

    def create_batch_unit(self, batch_task: Task[..., Arrays], events: np.ndarray, *args: int) -> Unit:
        """Describe a call of `fit_batch` or `reweight_reference` on a batch's `events`."""
        size = len(events)
        batch = None if self.uses_permutation(size) else events
        return self.create_unit(batch_task, self.create_setup(size, events), batch, *args, cost=10 * size)

    def create_unit(self, model_task: Task[..., Arrays], setup: Setup, *args: object, cost: float) -> Unit:
        libraries = ["falkon"] if self.config.use_falkon else []
        resources = replace(model_task.resources, memory=self.worker_bytes)
        return model_task.create_unit(*args, setup=setup, cost=cost, resources=resources, libraries=libraries)


@dataclass(frozen=True)
class _PendingBatch:
    evaluator: BatchEvaluator
    size: int
    fit_unit: Unit
    setup: Setup

    @classmethod
    def from_events(cls, evaluator: BatchEvaluator, events: np.ndarray) -> _PendingBatch:
        fit_unit = evaluator.create_batch_unit(tasks.fit_batch, events)
        assert fit_unit.setup is not None
        return cls(evaluator, len(events), fit_unit, fit_unit.setup)

    @property
    def null_key(self) -> tuple[str, float]:
        """Equal for batches that share their toys."""
        return self.setup.key, self.evaluator.get_toy_size(self.size)

    def create_result(self, fit: Arrays, toys: np.ndarray) -> BatchResult:
        null = self.evaluator.get_reference_subset(self.size).split.null
        return compare_with_toys(fit, toys, self.size, self.evaluator.config.expected, null, self.evaluator.columns)


def _run_stage(
    stage: str, batches: Mapping[int, _PendingBatch], toy_count: int, compute: ComputeUnits
) -> dict[int, BatchResult]:
    """Fit `batches` and compare each with `toy_count` toys."""
    batch_by_null = {batch.null_key: batch for batch in batches.values()}
    toy_units = {
        null_key: batch.evaluator.create_toy_units(batch.setup, batch.size, toy_count)
        for null_key, batch in batch_by_null.items()
    }
    outputs = compute(stage, [*(batch.fit_unit for batch in batches.values()), *chain(*toy_units.values())])
    toys = {null_key: np.vstack([outputs[unit.key]["t"] for unit in units]) for null_key, units in toy_units.items()}
    return {
        index: batch.create_result(outputs[batch.fit_unit.key], toys[batch.null_key])
        for index, batch in batches.items()
    }


def _needs_more_toys(verdict: Verdict, decisive_p_value: float) -> bool:
    return verdict.p_method != "toys" and verdict.p_value > decisive_p_value
