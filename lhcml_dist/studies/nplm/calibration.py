"""The saved reference and cached toys of a finished run, for testing further batches from Python."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

from lhcml_dist.engines.resources import choose_device, detect_resources
from lhcml_dist.engines.worker import Failure, Worker
from lhcml_dist.errors import InputError, RunError
from lhcml_dist.formats.tables import find_tables
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.artifacts import ArtifactSchema
from lhcml_dist.store.run_directory import UNITS, RunDirectory
from lhcml_dist.store.units import Unit, UnitStore
from lhcml_dist.studies.nplm import tasks
from lhcml_dist.studies.nplm.batch import trim_batch
from lhcml_dist.studies.nplm.design import ModelConfig
from lhcml_dist.studies.nplm.evaluator import BatchEvaluator
from lhcml_dist.studies.nplm.format_1 import Format1Keys, migrate_calibration
from lhcml_dist.studies.nplm.inputs import EventReader
from lhcml_dist.studies.nplm.limits import compute_cache_bytes
from lhcml_dist.studies.nplm.reference import Reference
from lhcml_dist.studies.nplm.verdict import Verdict

CALIBRATION = ArtifactSchema("calibration", 1, "calibration.npz", migrate_calibration)
# Enough for the default split at batch sizes of up to 2048 events.
_MIN_SAVED_ROWS = 1 << 18
# The dataclass field of each stored key.
_MODEL_FIELDS = {
    "paper": "use_paper_method",
    "sigmas": "sigmas",
    "centres": "centre_count",
    "penalty": "penalty",
    "expected": "expected",
    "standardise": "standardise",
    "converged": "converged",
    "falkon": "use_falkon",
    "seed": "seed",
}
_READER_FIELDS = {
    "columns": "columns",
    "layout": "reference_layout",
    "named": "has_column_names",
    "drop_invalid": "drop_invalid",
    "weights": "weight_column",
}


class Calibration:
    """Tests one batch at a time against the reference of a finished run. `load_calibration` creates it.

    Attributes
    ----------
    columns : list of str
        The tested columns.
    notes : list of str
        Descriptions of the rows or lines that were dropped from the latest batch.
    """

    def __init__(
        self,
        evaluator: BatchEvaluator,
        reader: EventReader,
        size_step: float,
        store: UnitStore,
        format_1_keys: Format1Keys | None,
    ) -> None:
        self.columns = evaluator.columns
        self.notes: list[str] = []
        self._evaluator, self._reader, self._size_step = evaluator, reader, size_step
        self._store, self._format_1_keys = store, format_1_keys
        self._worker = Worker()
        self._cached_toys: dict[str, Arrays] = {}

    def judge(self, batch: Any) -> Verdict:
        """Test one batch. Missing toys are computed, and cached in the run directory if it is writable.

        Parameters
        ----------
        batch : path, numpy.ndarray or pandas.DataFrame
            Events, one in each row, with the reference's columns.

        Returns
        -------
        Verdict

        Raises
        ------
        InputError
            If `batch` names several tables, lacks a column, has invalid values, or is empty without `expected`.
        RunError
            If a fit fails.
        """
        sources = find_tables("batch", batch)
        if len(sources) > 1:
            raise InputError(f"judge takes one batch, and this names {len(sources)}. Call it for each.")
        self.notes = self._reader.notes = []
        config = self._evaluator.config
        sample = self._reader.read_batch(sources[0], config.seed, keep_rate=bool(config.expected))
        sample = trim_batch(sample, self._size_step, config.seed)
        if not len(sample.events) and not config.expected:
            raise InputError(f"{sources[0]} has no events. Only a calibration with expected can judge an empty batch.")
        is_pooled = self._evaluator.scale_expected(sample.event_weight).uses_permutation(len(sample.events))
        compute = partial(self._compute_units, cache_toys=not is_pooled)
        return self._evaluator.evaluate_batches([sample], compute)[0].verdict

    def warm_up(self, size: int) -> None:
        """Build the models for batches of about `size` events, to reduce the latency of the first `judge`."""
        if not self._evaluator.uses_permutation(size):
            self._run_unit(self._evaluator.create_batch_unit(tasks.fit_batch, self._evaluator.reference.events[:size]))

    def _compute_units(self, stage: str, units: Sequence[Unit], *, cache_toys: bool) -> dict[str, Arrays]:
        return {
            unit.key: self._get_toys(unit) if cache_toys and unit.function is tasks.fit_toys else self._run_unit(unit)
            for unit in units
        }

    def _get_toys(self, unit: Unit) -> Arrays:
        if unit.key not in self._cached_toys:
            toys = self._load_format_1_toys(unit) or self._store.get(unit.key)
            if toys is None:
                toys = self._run_unit(unit)
                with suppress(OSError):  # the run directory may be read-only
                    self._store.put(unit.key, toys)
            self._cached_toys[unit.key] = toys
        return self._cached_toys[unit.key]

    def _load_format_1_toys(self, unit: Unit) -> Arrays | None:
        return self._store.get(self._format_1_keys.compute_toys_key(*unit.args)) if self._format_1_keys else None

    def _run_unit(self, unit: Unit) -> Arrays:
        result = self._worker.run_inline(unit)
        if isinstance(result, Failure):
            raise RunError(result.details)
        return result


def save_calibration(
    run_directory: Path, evaluator: BatchEvaluator, reader: EventReader, size_step: float, batch_sizes: Sequence[int]
) -> None:
    """Write calibration.npz. An unweighted reference is truncated to the rows that `batch_sizes` can use."""
    reference = evaluator.reference
    used_rows = max(evaluator.get_reference_subset(size).split.total_rows for size in set(batch_sizes))
    saved_rows = max(used_rows, _MIN_SAVED_ROWS) if reference.weights is None else None
    content = {
        "model": {key: getattr(evaluator.config, field) for key, field in _MODEL_FIELDS.items()},
        "reader": {key: getattr(reader, field) for key, field in _READER_FIELDS.items()},
        "events": reference.events[:saved_rows],
        "weights": reference.weights,
        "centres": evaluator.centres,
        "reference_size": reference.requested_fit_rows,
        "toys": evaluator.toy_count,
        "max_toys": evaluator.max_toy_count,
        "toys_per_unit": evaluator.toys_per_unit,
        "size_step": size_step,
        "batch_size": mode(batch_sizes),
    }
    CALIBRATION.save(run_directory, content)


def load_calibration(out: str | Path, device: str = "auto") -> Calibration:
    """Load the calibration of a finished `nplm` run. The reference's input files are not needed.

    Parameters
    ----------
    out : str or pathlib.Path
        The run directory.
    device : {"auto", "cpu", "cuda"}
        Where the fits run. auto uses a GPU if there is one.

    Returns
    -------
    Calibration

    Raises
    ------
    InputError
        If `out` is not a finished `nplm` run, its calibration.npz is damaged, or `device` is unavailable.
    """
    directory, resources = RunDirectory(out), detect_resources()
    directory.read_summary()  # raises unless the run has finished
    with CALIBRATION.open(directory.path, "load_calibration") as content:
        config = ModelConfig(**{field: content["model"][key] for key, field in _MODEL_FIELDS.items()})
        config = replace(config, sigmas=tuple(config.sigmas) if config.sigmas else None)
        reference = Reference(content["events"], content["weights"], content["reference_size"], config.seed)
        reader = EventReader(**{field: content["reader"][key] for key, field in _READER_FIELDS.items()})
        format_1_keys = None
        if content.get("is_format_1"):
            reader.weight_column = directory.read_manifest()["settings"].get("weights")
            format_1_keys = Format1Keys(content["model"], reference, content["centres"])
        evaluator = BatchEvaluator(
            reference,
            reader.columns,
            config,
            content["centres"],
            toy_count=content["toys"],
            max_toy_count=content["max_toys"],
            toys_per_unit=content["toys_per_unit"],
            device=choose_device(device, resources),
            cache_bytes=compute_cache_bytes(resources.memory),
        )
        size_step, batch_size = content["size_step"], content["batch_size"]
    calibration = Calibration(evaluator, reader, size_step, UnitStore(directory.path / UNITS), format_1_keys)
    calibration.warm_up(batch_size)
    return calibration
