"""Reading logged variables through the file stage, and the header checks that precede it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from lhcml_dist.engines.resources import Needs
from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.headers import read_header
from lhcml_dist.formats.sources import Source, exclude_sources
from lhcml_dist.formats.tables import is_text
from lhcml_dist.formats.timber import Series, is_export, is_time_column, read_variables
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.artifacts import pack_content, unpack_content
from lhcml_dist.studies.base import Inputs
from lhcml_dist.studies.each_file import FileGroup, map_file_groups

type LogFiles = Sequence[tuple[Source, Mapping[str, Series]]]
"""Each file with its numeric variables, by name."""

_MAX_REASONS_SHOWN = 5
_BASE_MEMORY_BYTES = 800_000_000


class ParsedLog(NamedTuple):
    variables: dict[str, Series]
    notes: list[str]


def select_log_sources(inputs: Inputs) -> list[Source]:
    """Return the sources of `data`, without the tables of `labels` and `beam` that may be stored among them."""
    return exclude_sources(inputs.get("data", []), [*inputs.get("labels", []), *inputs.get("beam", [])])


def check_logs(sources: Sequence[Source]) -> None:
    """Raise InputError if `sources` is empty, or its headers show that no file has a time column."""
    message = "data: there is no file of logged variables, apart from the job's other tables."
    for source in sources:
        # A binary table may have its times in the index, which the header omits.
        header = read_header(source) if source.path and is_text(source.path) else None
        if header is None or any(map(is_time_column, header.names)) or is_export(source):
            return
        message = f"{source} has no column of times among {format_list(header.names, 8)}. Call it time."
    raise InputError(message)


def estimate_needs(sources: Sequence[Source]) -> Needs:
    """Estimate the memory for `read_logs`. The driver holds all readings, and a worker parses one file."""
    sizes = [source.size for source in sources]
    return Needs(_BASE_MEMORY_BYTES + sum(sizes), _BASE_MEMORY_BYTES + 2 * max(sizes, default=0))


def read_logs(
    work: Work, sources: Sequence[Source], timezone: str, notes: list[str], set_aside: dict[str, str]
) -> LogFiles:
    """Read the numeric variables of each file, as one cached unit per file.

    Parameters
    ----------
    work : Work
    sources : sequence of Source
    timezone : str
        Applies to timestamps that state none.
    notes : list of str
        Receives the readers' notes.
    set_aside : dict
        Receives the reason for each unreadable file.

    Returns
    -------
    LogFiles
        The readable files, in the order of `sources`.

    Raises
    ------
    InputError
        If no file is readable.
    """
    logs, reasons = parse_logs(work, "Logs", [[source] for source in sources], timezone)
    if not logs:
        raise InputError("\n".join(list(reasons.values())[:_MAX_REASONS_SHOWN]))
    set_aside |= {str(sources[index]): reason for index, reason in reasons.items()}
    notes += [note for log in logs.values() for note in log.notes]
    return [
        (sources[index], {name: series for name, series in log.variables.items() if series.value.dtype != object})
        for index, log in logs.items()
    ]


def parse_logs(
    work: Work, stage: str, groups: Sequence[Sequence[Source]], timezone: str
) -> tuple[dict[int, ParsedLog], dict[int, str]]:
    """Return the readable files in order, and the reason for each other, by index in the flattened `groups`."""
    results, reasons = map_file_groups(work, stage, groups, _parse_file_group, timezone)
    logs: dict[int, ParsedLog] = {}
    for indices, result in results:
        logs.update(zip(indices, map(_decode_log, unpack_content(result)["logs"]), strict=True))
    return dict(sorted(logs.items())), reasons


@task("parse_logs", version=1)
def _parse_file_group(files: FileGroup, timezone: str) -> Arrays:
    return pack_content({"logs": [log for _, log in files.map(_parse_and_encode_log, timezone)]})


def _parse_and_encode_log(source: Source, timezone: str) -> dict[str, Any]:
    """Concatenate the numeric readings, since an archive with two members per variable is slow."""
    notes: list[str] = []
    variables = read_variables(source, timezone, notes)
    numeric_series = [series for series in variables.values() if series.value.dtype != object]
    return {
        "names": list(variables),
        "reading_counts": [len(series.time) for series in numeric_series],
        "times": np.concatenate([np.empty(0, np.int64), *(series.time for series in numeric_series)]),
        "values": np.concatenate([np.empty(0), *(series.value for series in numeric_series)]),
        # The cache cannot hold object arrays.
        "text": {name: (time, value.astype(str)) for name, (time, value) in variables.items() if value.dtype == object},
        "notes": notes,
    }


def _decode_log(content: Mapping[str, Any]) -> ParsedLog:
    variables = {name: Series(time, value.astype(object)) for name, (time, value) in content["text"].items()}
    numeric_names = [name for name in content["names"] if name not in variables]
    bounds = pairwise(accumulate(content["reading_counts"], initial=0))
    for name, (start, end) in zip(numeric_names, bounds, strict=True):
        variables[name] = Series(content["times"][start:end], content["values"][start:end])
    return ParsedLog({name: variables[name] for name in content["names"]}, content["notes"])


@contextmanager
def add_set_aside_reasons(set_aside: Mapping[str, str]) -> Iterator[None]:
    """Prefix an InputError in the block with the reasons in `set_aside`, since a missing file may be its cause."""
    try:
        yield
    except InputError as error:
        if not set_aside:
            raise
        raise InputError("\n".join([*list(set_aside.values())[:_MAX_REASONS_SHOWN], str(error)])) from None
