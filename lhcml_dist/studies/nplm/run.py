"""The execution of a job: read the events, test the batches, and save the calibration."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import choose_device
from lhcml_dist.errors import format_list
from lhcml_dist.studies.base import Outcome, RunContext
from lhcml_dist.studies.nplm import limits, reduction, tasks
from lhcml_dist.studies.nplm.batch import Batch, trim_batch
from lhcml_dist.studies.nplm.calibration import save_calibration
from lhcml_dist.studies.nplm.design import TOYS_PER_UNIT, ModelConfig
from lhcml_dist.studies.nplm.evaluator import BatchEvaluator
from lhcml_dist.studies.nplm.inputs import EventReader, read_reference
from lhcml_dist.studies.nplm.reference import Reference
from lhcml_dist.studies.nplm.scan import recommend_hyperparameters, scan_hyperparameters
from lhcml_dist.studies.nplm.settings import MAX_TOY_COUNT, NplmSettings
from lhcml_dist.studies.nplm.verdict import BatchResult


def create_model_config(settings: NplmSettings, centre_rows: int | None) -> ModelConfig:
    """`centre_rows` is the row count of `centres` if that is a table."""
    return ModelConfig(
        use_paper_method=settings.method == "paper",
        sigmas=tuple(sorted(set(settings.sigma))) if settings.sigma else None,
        centre_count=centre_rows or (int(settings.centres) if settings.centres else None),
        penalty=settings.penalty,
        expected=settings.expected,
        standardise=settings.scale == "standard",
        converged=settings.fit == "converged",
        use_falkon=settings.solver == "falkon",
        seed=settings.seed,
    )


class NplmRun(RunContext[NplmSettings]):
    """The driver reads all events, because the batch sizes determine the toys. An invalid table fails the whole run."""

    def execute(self) -> Outcome:
        settings = self.settings
        reader, reference = self._read_reference()
        evaluator = self._create_evaluator(reader, reference)
        batches = self._read_batches(reader)
        sizes = [len(batch.events) for batch in batches.values()]
        typical_size = settings.batch_size or max(1, round(settings.expected or np.median(sizes or 1)))
        # With expected, the batch with the lowest event weight has the largest toys.
        min_event_weight = min((batch.event_weight for batch in batches.values() if len(batch.events)), default=1.0)
        largest_evaluator = evaluator.scale_expected(min_event_weight)
        self._check_reference(largest_evaluator, sizes or [typical_size])
        if not self.inputs["data"] or settings.scan:
            split = evaluator.get_reference_subset(typical_size).split
            limits.check_toys_without_data(typical_size, split, self._reference_name, is_scan=settings.scan)
        worker_bytes = self._estimate_worker_bytes(largest_evaluator, sizes or [typical_size])
        evaluator = replace(evaluator, worker_bytes=worker_bytes)

        tables = self._test_batches(evaluator, batches)
        summary = reduction.create_summary(tables["tests"], evaluator, settings.alpha)
        sentences = []
        if batches:
            sentences.append(reduction.describe_tests(tables["tests"], settings.alpha))
        elif self.set_aside:
            sentences.append("No batch was tested: all are empty.")
        elif not settings.scan:
            tables["null"] = self._compute_null_table(evaluator, typical_size)
            sentences.append(f"Stored {settings.toys} toys for batches of {typical_size} events.")
        if settings.scan:
            tables["scan"] = scan_hyperparameters(
                evaluator, typical_size, settings.scan_centres, settings.scan_penalties, self.work.compute
            )
            fit_rows = evaluator.get_reference_subset(typical_size).split.fit_rows
            summary["scan"] = recommend_hyperparameters(tables["scan"], fit_rows)
            sentences.append(reduction.describe_scan(summary["scan"]))
        calibrated_sizes = [size for size in sizes if size] or [typical_size]
        save_calibration(self.directory, evaluator, reader, settings.size_step, calibrated_sizes)
        return self.create_outcome(" ".join(sentences), summary, tables)

    @property
    def _reference_name(self) -> str:
        return format_list(self.inputs["reference"], 3)

    def _read_reference(self) -> tuple[EventReader, Reference]:
        settings = self.settings
        reader, events, weights = read_reference(
            self.inputs["reference"],
            settings.columns,
            settings.exclude,
            settings.weights,
            self.notes,
            drop_invalid=settings.invalid == "drop",
        )
        positive_count = len(events) if weights is None else int(np.count_nonzero(weights))
        limits.check_reference_size(len(events), positive_count, settings.reference_size, self._reference_name)
        return reader, Reference.from_unshuffled(events, weights, settings.get_fit_rows(len(events)), settings.seed)

    def _create_evaluator(self, reader: EventReader, reference: Reference) -> BatchEvaluator:
        settings, centres = self.settings, None
        if "centres" in self.inputs:
            centres = np.vstack([reader.read_events(source) for source in self.inputs["centres"]])
            limits.check_centre_count(len(centres))
        device = choose_device(settings.device, self.resources)
        return BatchEvaluator(
            reference,
            reader.columns,
            create_model_config(settings, None if centres is None else len(centres)),
            centres,
            toy_count=settings.toys,
            max_toy_count=settings.max_toys or min(10 * settings.toys, MAX_TOY_COUNT),
            toys_per_unit=TOYS_PER_UNIT[device],
            device=device,
            cache_bytes=limits.compute_cache_bytes(self.resources.memory),
        )

    def _read_batches(self, reader: EventReader) -> dict[str, Batch]:
        """Return the batches by name. Empty ones are set aside unless `expected` is set."""
        settings, batches = self.settings, {}
        for source in self.inputs["data"]:
            batch = reader.read_batch(source, settings.seed, keep_rate=bool(settings.expected))
            if not len(batch.events) and not settings.expected:
                self.set_aside[source.name] = "it has no events; with expected, an empty batch is a finding"
                continue
            batches[source.name] = trim_batch(batch, settings.size_step, settings.seed)
            if trimmed_count := len(batch.events) - len(batches[source.name].events):
                self.notes.append(
                    f"{source.name}: size_step left out {trimmed_count} of {len(batch.events)} rows, chosen at random"
                )
        return batches

    def _check_reference(self, evaluator: BatchEvaluator, sizes: list[int]) -> None:
        reference = evaluator.reference
        subsets = [evaluator.get_reference_subset(size) for size in set(sizes)]
        if reference.weights is not None and any(subset.weights is None for subset in subsets):
            self.notes.append(
                f"the weighted reference has too few spare events for toys, so {len(reference.unweighted.events)} of "
                f"its {len(reference.events)} events were drawn in proportion to their weights, and used without them"
            )
        if self.settings.expected:
            limits.check_expected(self.settings.expected, evaluator.get_toy_size(sizes[0]), subsets[0].split)

    def _estimate_worker_bytes(self, evaluator: BatchEvaluator, sizes: list[int]) -> int:
        max_size = int(max(*sizes, evaluator.config.expected or 0))
        return limits.estimate_memory(
            evaluator.config,
            has_centre_table=evaluator.centres is not None,
            scanned_centre_count=max(self.settings.scan_centres) if self.settings.scan else 0,
            column_count=len(evaluator.columns),
            input_rows=len(evaluator.reference.events) + sum(sizes),
            reference_rows=evaluator.get_reference_subset(max_size).split.total_rows,
            batch_size=max_size,
            memory=self.resources.memory,
        )[1]

    def _test_batches(self, evaluator: BatchEvaluator, batches: Mapping[str, Batch]) -> dict[str, pd.DataFrame]:
        """Return all tables except `scan`."""
        settings = self.settings
        # A p-value at this level is flagged at any step of Holm's procedure.
        alpha_per_batch = settings.alpha / max(1, len(self.inputs["data"]))
        toy_limit = settings.max_toys or MAX_TOY_COUNT
        batch_results = evaluator.evaluate_batches(
            list(batches.values()), self.work.compute, alpha_per_batch, toy_limit
        )
        results = dict(zip(batches, batch_results, strict=True))
        tables = reduction.create_tables(results, evaluator.columns, settings.alpha, bool(settings.expected))
        detailed_names = reduction.rank_tests(tables["tests"].query("size > 0"))["batch"][: settings.detail]
        detailed_batches = {name: (batches[name], results[name]) for name in detailed_names}
        return tables | {"histograms": self._compute_histograms_table(evaluator, detailed_batches)}

    def _compute_histograms_table(
        self, evaluator: BatchEvaluator, batches: Mapping[str, tuple[Batch, BatchResult]]
    ) -> pd.DataFrame:
        units = {
            name: evaluator.scale_expected(batch.event_weight).create_batch_unit(
                tasks.reweight_reference, batch.events, result.sigma_index
            )
            for name, (batch, result) in batches.items()
        }
        outputs = self.work.compute("Density ratios", list(units.values()))
        histograms = {name: outputs[unit.key] for name, unit in units.items()}
        return reduction.create_histograms_table(histograms, evaluator.columns)

    def _compute_null_table(self, evaluator: BatchEvaluator, size: int) -> pd.DataFrame:
        """Compute the toys of a calibration without data."""
        units = evaluator.create_toy_units(evaluator.create_setup(size), size, evaluator.toy_count)
        outputs = self.work.compute("Toys", units)
        toys = np.vstack([outputs[unit.key]["t"] for unit in units])
        return reduction.create_null_table({(evaluator.get_toy_size(size), ""): (outputs[units[0].key]["sigma"], toys)})
