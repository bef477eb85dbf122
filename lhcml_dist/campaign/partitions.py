"""Parse an input's fill, run and day from its name, and select inputs by ranges of those."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache

from lhcml_dist.errors import InputError

_NUMBER_PATTERNS = {
    "fill": [
        re.compile(r"(?i)fill\D?(\d+)"),
        re.compile(r"(?:^|/)(\d{4,5})_[^\d/][^/]*$"),
        re.compile(r".*(?<![^/])(\d{4,5})/"),
    ],
    "run": [re.compile(r"(?i)run\D?(\d+)"), re.compile(r"[^/]*?(?<!\d)(\d{3,})[^/]*$")],
}
_DATE_PATTERN = re.compile(
    r"(?<!\d)(20\d\d)[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?(?!\d)",
)
_SECONDS_PER_DAY = 86400


def get_day(name: str, modified_ns: int) -> str:
    """Return the date in `name`, or else the UTC date of `modified_ns`, in ISO format."""
    match = _DATE_PATTERN.search(name)
    return "-".join(match.groups()) if match else _format_epoch_day(modified_ns // (_SECONDS_PER_DAY * 10**9))


def get_partition(kind: str, pattern: str | None, name: str, day: str) -> str:
    """Return the partition's name. If `name` contains none, the input is a partition by itself."""
    value: int | str | None = None
    if pattern:
        match = re.search(pattern, name)
        value = match[1] if match else None
        if value and value.isdecimal() and kind in _NUMBER_PATTERNS:
            value = int(value)
    elif kind == "day":
        value = day
    elif kind in _NUMBER_PATTERNS:
        value = _parse_number(kind, name)
    if value is None:
        return name
    return f"{kind} {value}" if kind in _NUMBER_PATTERNS else str(value)


@dataclass(frozen=True)
class Ranges:
    """Filters on inputs. Each is one value, or an inclusive range FIRST..LAST of which either end may be omitted."""

    fills: str | None = None
    runs: str | None = None
    days: str | None = None

    def __post_init__(self) -> None:
        for key, text in vars(self).items():
            if text is not None:
                _parse_bounds(key, str(text))

    def __bool__(self) -> bool:
        return any(text is not None for text in vars(self).values())

    def contains_input(self, name: str, partition: str, day: str) -> bool:
        for key, text in vars(self).items():
            if text is not None:
                value = _parse_date(day) if key == "days" else _get_number(key.removesuffix("s"), name, partition)
                low, high = _parse_bounds(key, str(text))
                if value is None or not low <= value <= high:
                    return False
        return True


@cache
def _format_epoch_day(epoch_day: int) -> str:
    return datetime.fromtimestamp(_SECONDS_PER_DAY * epoch_day, UTC).date().isoformat()


def _parse_number(kind: str, name: str) -> int | None:
    for pattern in _NUMBER_PATTERNS[kind]:
        if match := pattern.search(name):
            return int(match[1])
    return None


def _get_number(kind: str, name: str, partition: str) -> int | None:
    """Return the input's fill or run number. A bare number that is its partition's is not also of the other kind."""
    partition_kind, _, number = partition.partition(" ")
    if partition_kind in _NUMBER_PATTERNS and number.isdecimal():
        if partition_kind == kind:
            return int(number)
        if kind not in name.lower():
            return None
    return _parse_number(kind, name)


def _parse_date(text: str) -> int | None:
    """Return the date's ordinal, or None if `text` is not a date."""
    match = _DATE_PATTERN.fullmatch(text.strip())
    try:
        return date(*map(int, match.groups())).toordinal() if match else None
    except ValueError:
        return None


@cache
def _parse_bounds(key: str, text: str) -> tuple[float, float]:
    if key == "days":
        ends, example = re.split(r"\.\.+|:", text), "2018-07-01..2018-07-31"
        values = [_parse_date(end) for end in ends]
    else:
        ends, example = re.split(r"\.\.+|[:-]", text), "7300..7310"
        values = [int(end) if end.strip().isdecimal() else None for end in ends]
    if len(ends) > 2 or not any(ends) or any(end and value is None for end, value in zip(ends, values, strict=True)):
        raise InputError(f"--{key} {text}: write one value, or a range such as {example}. Either end may be omitted.")
    low, high = values[0] or 0, math.inf if values[-1] is None else values[-1]
    if low > high:
        raise InputError(f"--{key} {text}: the range ends before it begins.")
    return low, high
