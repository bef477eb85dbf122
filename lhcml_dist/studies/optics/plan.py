"""Planning and execution of the optics study."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources, choose_device
from lhcml_dist.errors import InputError
from lhcml_dist.formats.headers import check_columns, estimate_row_count, read_header
from lhcml_dist.formats.measured_optics import find_measurement
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import normalize_name
from lhcml_dist.formats.tfs import write_tfs
from lhcml_dist.formats.twiss import find_model
from lhcml_dist.store.files import write_text
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.optics import fitting, regression, results, samples
from lhcml_dist.studies.optics.measurement import build_readings, read_deviations
from lhcml_dist.studies.optics.prior import build_prior
from lhcml_dist.studies.optics.ring import REQUIRED_COLUMNS, Ring, read_ring
from lhcml_dist.studies.optics.settings import OpticsSettings

_ERRORS_FILE, _CORRECTION_FILE, _SAMPLES_STORE = "errors.tfs", "correction.madx", "samples.zarr"
_MEASUREMENT_COLUMNS = {"mux", "muy", "phasex", "phasey", "betx", "bety", "ndx"}
_MAX_ASSUMED_ELEMENT_COUNT = 500
"""The plan assumes no more magnets or monitors than the LHC has, since most rows of a long table are neither."""


def plan(settings: OpticsSettings, resources: Resources) -> Plan:
    model_source, measurement_sources = find_model("model", settings.model), find_measurement(settings.measurement)
    _check_headers(model_source, measurement_sources)
    if settings.device == "cuda":
        choose_device(settings.device, resources)
    table_names = ["errors", "residuals", "others", "beating", "scores" if settings.method == "paper" else "located"]
    outputs = [*(f"{name}.parquet" for name in table_names), _ERRORS_FILE, _CORRECTION_FILE]
    if settings.save_samples:
        outputs.append(_SAMPLES_STORE)
    needs = _estimate_needs_from_header(model_source, settings.method, settings.generated_count)
    if settings.generated_count:
        needs = replace(needs, gpus_per_worker=settings.requested_gpus)
    inputs = {"model": [model_source], "measurement": measurement_sources}
    return OpticsRun.create_plan(settings, resources, inputs, needs, outputs)


def _check_headers(model_source: Source, measurement_sources: Sequence[Source]) -> None:
    check_columns([model_source], REQUIRED_COLUMNS)
    for source in measurement_sources:
        header = read_header(source)
        if header and _MEASUREMENT_COLUMNS.isdisjoint(map(normalize_name, header.names)):
            raise InputError(
                f"measurement: {source} is neither a twiss table (NAME, MUX, MUY) nor a file of phase advances (NAME, "
                "NAME2, PHASEX), beta (BETX) or normalised dispersion (NDX)."
            )


def _estimate_needs_from_header(model_source: Source, method: str, sample_count: int) -> Needs:
    element_count = min(estimate_row_count(model_source) // 2, _MAX_ASSUMED_ELEMENT_COUNT)
    return _estimate_needs(method, sample_count, element_count, element_count, 2 * element_count)


def _estimate_needs(method: str, sample_count: int, magnet_count: int, monitor_count: int, reading_count: int) -> Needs:
    driver_memory = 500_000_000 + 3 * 4 * sample_count * (magnet_count + 5 * monitor_count)
    if method == "bayes":
        return Needs(driver_memory, 700_000_000 + 8 * 8 * (magnet_count + reading_count) ** 2)
    training_bytes = 8 * sample_count * (magnet_count + reading_count)
    return Needs(driver_memory + 2 * training_bytes, 700_000_000 + 4 * training_bytes)


class OpticsRun(RunContext[OpticsSettings]):
    def execute(self) -> Outcome:
        settings, work = self.settings, self.work
        ring = read_ring(self.inputs["model"][0], self.notes)
        rows, has_other_model = read_deviations(
            ring, self.inputs["measurement"], settings.observables, settings.phase_noise, self.notes
        )
        prior, candidate_names = build_prior(ring.magnets, settings.spread)
        readings, measured = build_readings(rows), rows["measured"].to_numpy()
        memory = self._estimate_task_memory(ring, len(rows))
        summary = {"method": settings.method, "magnets": len(ring.magnets), "readings": len(rows)}

        if settings.generated_count:
            device = "cuda" if settings.device == "cuda" else "cpu"
            generated = samples.generate_samples(
                work, ring.lattice, prior.sigma, settings.generated_count, settings.seed, device, memory
            )
            summary["samples"] = len(generated.errors)
        if settings.method == "paper":
            estimate = regression.estimate_by_regression(
                work, generated, readings, measured, settings.regressors, settings.folds, settings.seed, memory
            )
        else:
            estimate = fitting.estimate_by_fit(
                work, ring.lattice, readings, measured, prior, candidate_names, settings.seed, memory
            )

        magnets = ring.magnets
        errors = magnets[["name"]].assign(
            **estimate.magnet_columns, s=magnets["s"], k1l=magnets["k1l"], usual=prior.sigma
        )
        optics_tables, optics_summary = results.tabulate_optics(
            ring, rows.assign(**estimate.reading_columns), errors["dk1l"].to_numpy(), estimate.error_samples
        )
        summary |= estimate.summary | optics_summary | {"other_model": has_other_model}
        self._write_errors(ring, errors, is_stable=summary["beating_before"] is not None)
        if settings.save_samples:
            samples.save_samples(self.directory / _SAMPLES_STORE, generated, magnets["name"], ring.monitors.index)
        tables = {"errors": errors, **optics_tables, **estimate.tables}
        return self.create_outcome(results.format_verdict(summary), summary, tables)

    def _estimate_task_memory(self, ring: Ring, reading_count: int) -> int:
        """Return a worker's peak bytes, plus any that the driver needs beyond the plan's estimate."""
        method, sample_count = self.settings.method, self.settings.generated_count
        needs = _estimate_needs(method, sample_count, len(ring.magnets), len(ring.monitors), reading_count)
        planned_needs = _estimate_needs_from_header(ring.source, method, sample_count)
        return needs.worker_memory + max(0, needs.driver_memory - planned_needs.driver_memory)

    def _write_errors(self, ring: Ring, errors: pd.DataFrame, is_stable: bool) -> None:
        columns = ["name", "s", "k1l", "dk1l", "sigma"]
        write_tfs(self.directory / _ERRORS_FILE, errors[columns], {"METHOD": self.settings.method})
        if is_stable:
            correction = results.format_madx_correction(ring, errors["dk1l"].to_numpy(), self.notes)
            write_text(self.directory / _CORRECTION_FILE, correction)
