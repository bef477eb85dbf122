"""Detects the kind of input, and reads logged variables through the file stage."""

from collections.abc import Sequence
from itertools import batched

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats import timber
from lhcml_dist.formats.headers import read_header
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import is_text, read_table
from lhcml_dist.formats.timber import Series
from lhcml_dist.studies.lifetime.measurements import match_lifetime_column
from lhcml_dist.studies.logged_variables import parse_logs

_MAX_UNIT_COUNT = 200


def check_header(source: Source) -> None:
    """Reject a text table with neither a lifetime nor a time column. Other formats may have the time as an index."""
    if source.path and is_text(source.path) and (header := read_header(source)) and not timber.is_export(source):
        _check_columns(source, header.names)


def is_lifetime_table(source: Source) -> bool:
    """Whether `source` is a table with a lifetime column, rather than a log."""
    if timber.is_export(source):
        return False
    header = read_header(source)
    names = header.names if header and _has_required_column(header.names) else read_table(source, keep_index=True).names
    _check_columns(source, names)
    return any(map(match_lifetime_column, names))


def _has_required_column(names: Sequence[str]) -> bool:
    return any(match_lifetime_column(name) or timber.is_time_column(name) for name in names)


def _check_columns(source: Source, names: Sequence[str]) -> None:
    if not _has_required_column(names):
        raise InputError(f"data: {source} has no column called lifetime or time, among {format_list(names, 8)}.")


def read_logs(work: Work, sources: Sequence[Source], time_zone: str, notes: list[str]) -> dict[str, Series]:
    """Return each variable's readings from all sources.

    An unreadable file raises InputError. It is not set aside, since earlier settings would be forward-filled over it.
    """
    groups = list(batched(sources, 1 + len(sources) // _MAX_UNIT_COUNT, strict=False))
    logs, reasons = parse_logs(work, "Files", groups, time_zone)
    if reasons:
        raise InputError(next(iter(reasons.values())))
    series_by_name: dict[str, list[Series]] = {}
    for log in logs.values():
        notes += [note for note in log.notes if note not in notes]
        for name, series in log.variables.items():
            series_by_name.setdefault(name, []).append(series)
    return {name: timber.merge_series(series_list) for name, series_list in series_by_name.items()}
