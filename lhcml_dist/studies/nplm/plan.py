"""Checks a job, and estimates its memory, from directory listings and table headers."""

import importlib.util
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources, choose_device
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.headers import TableHeader, read_header
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import Table, find_tables, is_text
from lhcml_dist.studies.base import Plan
from lhcml_dist.studies.columns import select_feature_columns
from lhcml_dist.studies.nplm import limits
from lhcml_dist.studies.nplm.calibration import CALIBRATION
from lhcml_dist.studies.nplm.design import split_reference
from lhcml_dist.studies.nplm.run import NplmRun, create_model_config
from lhcml_dist.studies.nplm.settings import NplmSettings

_TABLES = ("tests", "null", "widths", "features", "histograms", "scan")
_FALKON_URL = "git+https://github.com/FalkonML/falkon"
# The header of a small file costs as much as the whole file, which the run reads before any fit.
_MAX_HEADER_COUNT = 20


@dataclass(frozen=True)
class _HeaderSample:
    """The readable headers of an input's first table and of its largest ones."""

    headers: dict[Source, TableHeader]
    row_count: int
    """Of all tables, extrapolated by size. 0 if no header is readable."""
    is_exact: bool

    @classmethod
    def from_sources(cls, sources: Sequence[Source]) -> _HeaderSample:
        sampled_sources = [*sources[:1], *sorted(sources[1:], key=_get_size, reverse=True)][:_MAX_HEADER_COUNT]
        headers = {source: header for source in sampled_sources if (header := read_header(source))}
        row_count = sum(header.row_count for header in headers.values())
        if len(headers) == len(sources):
            return cls(headers, row_count, all(header.is_exact for header in headers.values()))
        return cls(headers, row_count * sum(map(_get_size, sources)) // max(1, sum(map(_get_size, headers))), False)


def plan(settings: NplmSettings, resources: Resources) -> Plan:
    """Implement `Study.plan`. `NplmRun` validates the values, and the tables whose headers are not sampled."""
    if settings.solver == "falkon" and importlib.util.find_spec("falkon") is None:
        raise InputError(
            f"solver=falkon: Falkon is not installed. Run pip install {_FALKON_URL}, or use solver=native."
        )
    inputs = _find_inputs(settings.reference, settings.data, settings.centres)
    gpus_per_worker = settings.gpus_per_worker if choose_device(settings.device, resources) == "cuda" else 0
    reference, data, centres = (
        _HeaderSample.from_sources(inputs.get(key, [])) for key in ("reference", "data", "centres")
    )
    column_count, first_source = len(settings.columns or ()), inputs["reference"][0]
    if header := reference.headers.get(first_source):
        excluded_columns = [*settings.exclude, settings.weights] if settings.weights else settings.exclude
        columns = _find_tested_columns(first_source, header, settings.columns, excluded_columns)
        column_count = len(columns) or min(len(header.names), limits.MAX_COLUMN_COUNT)
        if _has_column_names(header):
            _check_columns(reference.headers | data.headers | centres.headers, columns)
    if reference.is_exact and reference.row_count:
        _check_reference_rows(settings, reference.row_count, format_list(inputs["reference"], 3))
    if centres.is_exact:
        limits.check_centre_count(centres.row_count)
    centre_rows = max(1, centres.row_count) if "centres" in inputs else None
    memory_needs = _estimate_memory(settings, reference.row_count, data, centre_rows, column_count, resources.memory)
    outputs = [CALIBRATION.file_name, *(f"{name}.parquet" for name in _TABLES)]
    return NplmRun.create_plan(settings, resources, inputs, Needs(*memory_needs, gpus_per_worker), outputs)


def _find_inputs(reference: object, data: object, centres: object) -> dict[str, list[Source]]:
    inputs = {"reference": find_tables("reference", reference), "data": []}
    if data is not None:
        sources = find_tables("data", data)
        # A directory of batches often contains the reference too.
        reference_files = {(source.path, source.member) for source in inputs["reference"] if source.path}
        inputs["data"] = [source for source in sources if (source.path, source.member) not in reference_files]
        if not inputs["data"]:
            raise InputError(f"data: {format_list(sources, 3)} is the reference itself. Give other events to test.")
    if not isinstance(centres, int | float | None):
        inputs["centres"] = find_tables("centres", centres)
    return inputs


def _get_size(source: Source) -> int:
    """Return the bytes of a file, or the rows of an array or DataFrame."""
    if source.path:
        return source.size
    return source.value.shape[0] if getattr(source.value, "shape", ()) else 0


def _has_column_names(header: TableHeader) -> bool:
    return not all(re.fullmatch(r"x\d+|Unnamed: \d+", name) for name in header.names)


def _find_tested_columns(
    source: Source, header: TableHeader, requested_columns: list[str] | None, excluded_columns: list[str]
) -> list[str]:
    """Return the reference's columns that are certain to be tested. Raises InputError if a named column is missing."""
    header.check_columns(excluded_columns, source)
    table = Table(source, pd.DataFrame(columns=header.names, dtype=float), True, [])
    if requested_columns:
        return select_feature_columns(table, requested_columns, excluded_columns, limits.MAX_COLUMN_COUNT, [])
    # In a binary format any column may be nested, and so be skipped. Whether some names are identifiers depends on
    # the values, so an error here is not final.
    if source.path and is_text(source.path):
        with suppress(InputError):
            return select_feature_columns(table, None, excluded_columns, limits.MAX_COLUMN_COUNT, [])
    return []


def _check_columns(headers: dict[Source, TableHeader], columns: list[str]) -> None:
    for source, header in headers.items():
        if header.row_count and _has_column_names(header):
            header.check_columns(columns, source)


def _check_reference_rows(settings: NplmSettings, row_count: int, origin: str) -> None:
    limits.check_reference_size(row_count, row_count, settings.reference_size, origin)
    toy_size = settings.expected or settings.batch_size
    if settings.weights or not toy_size:  # the split depends on the values
        return
    split = split_reference(row_count, toy_size, settings.get_fit_rows(row_count))
    if settings.expected:
        limits.check_expected(settings.expected, toy_size, split)
    if settings.data is None or settings.scan:
        batch_size = settings.batch_size or max(1, round(toy_size))
        limits.check_toys_without_data(batch_size, split, origin, is_scan=settings.scan)


def _estimate_memory(
    settings: NplmSettings,
    reference_rows: int,
    data: _HeaderSample,
    centre_rows: int | None,
    column_count: int,
    memory: int,
) -> tuple[int, int]:
    """Return the bytes for the driver and a worker. Unknown sizes count as 0, since each unit declares its memory."""
    batch_size = 0
    if not settings.weights:  # resampling can shrink a batch by any factor
        sizes = [header.row_count for header in data.headers.values()] or [settings.batch_size or 0]
        batch_size = int(max(*sizes, min(settings.expected or 0, reference_rows)))
    split = split_reference(reference_rows, settings.expected or batch_size, settings.get_fit_rows(reference_rows))
    return limits.estimate_memory(
        create_model_config(settings, centre_rows),
        has_centre_table=centre_rows is not None,
        scanned_centre_count=max(settings.scan_centres) if settings.scan else 0,
        column_count=column_count,
        input_rows=reference_rows + data.row_count,
        reference_rows=split.total_rows,
        batch_size=batch_size,
        memory=memory,
    )
