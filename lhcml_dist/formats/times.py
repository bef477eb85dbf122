"""Convert timestamps and numeric times to nanoseconds since the Unix epoch."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError

type _ZoneRows = list[tuple[str, np.ndarray | slice]]
"""Each zone as written, and a mask of its rows. Rows without a zone have the empty string."""

GENEVA_TIME_ZONE = "Europe/Zurich"
_FORMAT_HINT = "2018-06-11 14:30:00, with or without an offset such as +02:00"
_DAY_AND_MONTH = r"(^|\s)(\d{1,2})([/. -])(\d{1,2})[/. -](\d{4}),?"
_TFS_TIME = r"^(\d{4})_(\d\d)_(\d\d)@(\d\d)_(\d\d)_(\d\d)_(\d+)$"
_SPREADSHEET_DAYS = 36526, 55000  # the years 2000 to 2050
_COMPACT_DATE = re.compile(r"20[0-4]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_SECONDS = re.compile(r"(?i)[\s_(\[](s|sec|seconds)\b")
_UNIT = re.compile(r"(?i)(?:^|[\s_(\[]|time|stamp|start|end|unix)([nu\u00b5\u03bcm]s|min|h)[)\]]?$")
_NANOSECONDS = {"ns": 1, "us": 10**3, "\u03bcs": 10**3, "ms": 10**6, "min": 60 * 10**9, "h": 3600 * 10**9}
_OFFSET_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2}
_OFFSET = r"[-+]\d\d?(?::?[0-5]\d)?"
_ZONE = rf"(?:(?:UTC|GMT) ?)?{_OFFSET}|{'|'.join(_OFFSET_HOURS)}|[A-Z]\w+/[\w/]+"
_REGIONS = "Africa|America|Asia|Atlantic|Australia|Europe|Pacific|US"
_THROUGH_TIME_OF_DAY = r"^.*?(?::\d\d(?::\d\d)?|\dT\d{2,6}(?::\d\d){0,2})(?:[.,]\d+)?(?: ?[APap][Mm])?"
_ZONE_SUFFIX = re.compile(rf"(?i) *[(\[]?(?P<zone>{_ZONE})[)\]]?(?: [A-Z]+| ?\(.*\)|\[.*\])?(?P<year>(?: \d{{4}})?)")


def convert_to_nanoseconds(
    column: pd.Series, origin: str, zone: str = "UTC", notes: list[str] | None = None
) -> np.ndarray:
    """Convert numbers or dates. Dates without a zone are in that of the column's heading, or else in `zone`.

    If such dates are taken as UTC, a note is added to `notes`. Pass it wherever the times are joined to others.
    """
    if column.isna().any():
        raise InputError(
            f"{origin}: '{column.name}' is empty in row {column.isna().argmax() + 1}. Fill or remove that row."
        )
    if column.dtype.kind in "iuf":
        return _convert_numbers(column, origin)
    zone_rows: _ZoneRows = [("", slice(None))]
    parsed_column = column
    if column.dtype.kind != "M":
        parsed_column, zone_rows = _parse_dates(column, origin)
    times = pd.DatetimeIndex(parsed_column)
    if (is_invalid := (times.year < 1700) | (times.year > 2200)).any():
        value = column[is_invalid].iloc[0]
        raise InputError(f"{origin}: '{value}' is not in the years 1700 to 2200. Write it as {_FORMAT_HINT}.")
    if times.tz is not None:
        return times.as_unit("ns").asi8
    heading_zone = _find_heading_zone(str(column.name))
    note = f"the times in column '{column.name}' have no zone and were taken as UTC; set timezone if they are local"
    if notes is not None and "" in dict(zone_rows) and not heading_zone and zone == "UTC" and note not in notes:
        notes.append(note)
    nanoseconds = np.empty(len(times), np.int64)
    for name, rows in zone_rows:
        row_zone = _parse_zone(name or heading_zone, origin) if name or heading_zone else ZoneInfo(zone)
        nanoseconds[rows] = _localize_times(times[rows], row_zone, origin)
    return nanoseconds


def join_date_and_time(dates: pd.Series, times: pd.Series) -> pd.Series:
    """Prefix times of day with their dates. A column that holds complete times is returned unchanged."""
    if times.dtype.kind != "O" or not times.dropna().astype("str").str.match(r"\s*\d\d?:\d\d").all():
        return times
    heading = dates.name if _find_heading_zone(str(dates.name)) else times.name
    return dates.astype("str").str.cat(times.astype("str"), " ").rename(heading)


def _convert_numbers(column: pd.Series, origin: str) -> np.ndarray:
    """Convert Unix times. The unit is that in the heading, or else s, ms, us or ns by magnitude."""
    heading, values = str(column.name), column.to_numpy()
    max_value = float(np.abs(values).max(initial=0))
    if unit := _UNIT.search(heading):
        factor, decimals = _NANOSECONDS[unit[1].casefold()], 0
    else:
        factor, decimals = next((10**power for power in (0, 3, 6) if max_value > 10 ** (17 - power)), 10**9), -3
        if len(values) and not _SECONDS.search(heading):
            is_days = column.between(*_SPREADSHEET_DAYS).all()
            if is_days or all(_COMPACT_DATE.fullmatch(str(value)) for value in values):
                alternative = "a spreadsheet's count of days" if is_days else "a date without separators"
                raise InputError(
                    f"{origin}: the time {values[0]} could be seconds, or {alternative}. Save times as "
                    "2018-06-11 14:30:00, or call the column 'time (s)'."
                )
    if max_value * factor > 9e18:
        raise InputError(f"{origin}: {max_value:g} in '{heading}' is too large to be a time.")
    integer_values = values // 1
    return integer_values.astype(np.int64) * factor + ((values - integer_values) * float(factor)).round(
        decimals
    ).astype(np.int64)


def _find_heading_zone(heading: str) -> str:
    """Return the zone in a heading such as `Timestamp (LOCAL_TIME)` or `time (UTC+2)`, or an empty string."""
    if match := re.search(rf"(?i:UTC|GMT) ?{_OFFSET}|[-+]\d\d:\d\d|(?:{_REGIONS})/[\w/]+", heading):
        return match[0]
    if re.search(r"local|(?<![a-z])(ces?t|mes?z)(?![a-z])", heading.lower()):
        return GENEVA_TIME_ZONE
    return "UTC" if re.search("utc|gmt|unix", heading.lower()) else ""


def _parse_zone(name: str, origin: str) -> tzinfo:
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([-+])(\d\d??)(?::?(\d\d))?", name.upper()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        if offset < timedelta(hours=24):
            return timezone(offset if match[1] == "+" else -offset)
    elif name.upper() in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[name.upper()]))
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(f"{origin}: '{name}' is not a time zone. Write times as {_FORMAT_HINT}.") from None


def _parse_dates(column: pd.Series, origin: str) -> tuple[pd.Series, _ZoneRows]:
    """Return each row's local time, and the rows of each zone."""
    original_text = text = column.astype("str").str.strip()
    if text.str.contains("@", regex=False).any():
        text = text.str.replace(_TFS_TIME, r"\1-\2-\3 \4:\5:\6.\7", regex=True)
    text, zone_rows = _split_zones(text)
    text = _order_day_and_month(text, origin)
    # pandas would guess the order of 01/02/18, and give a time of day today's date.
    text = text.where(text.str.contains(r"^\d{4}|[^.,\d]\d{4}|^[^:]*,\d{4}"))
    try:
        times = pd.to_datetime(text, format="mixed", errors="coerce")
    except ValueError:
        times = None
    if times is None or times.dt.tz is not None:
        raise InputError(
            f"{origin}: '{column.name}' has a time zone in an unknown form. Write times as {_FORMAT_HINT}."
        )
    if times.isna().any():
        raise InputError(
            f"{origin}: '{original_text[times.isna()].iloc[0][:40]}' is not a time. Write it as {_FORMAT_HINT}."
        )
    return times, zone_rows


def _split_zones(text: pd.Series) -> tuple[pd.Series, _ZoneRows]:
    """Remove the zones from dates: pandas reads GMT+02:00 with the POSIX sign, and rejects CEST and mixed offsets."""
    codes, suffixes = text.str.replace(_THROUGH_TIME_OF_DAY, "", regex=True).factorize()
    has_zone, zone_rows = np.zeros(len(text), bool), []
    for code, match in enumerate(map(_ZONE_SUFFIX.fullmatch, suffixes)):
        if match:
            is_selected = codes == code
            text = text.mask(is_selected, text.str[: -len(match[0])] + match["year"])
            zone_rows.append((match["zone"], is_selected))
            has_zone |= is_selected
    return text, zone_rows if has_zone.all() else [*zone_rows, ("", ~has_zone)]


def _order_day_and_month(text: pd.Series, origin: str) -> pd.Series:
    """Rewrite dates such as 21/06/2018 with the year first, in one order for all rows. pandas decides row by row."""
    dates = text[text.str.match(f".*?{_DAY_AND_MONTH}")]
    if dates.empty:
        return text
    date_fields = dates.str.replace(r"\d+:[\d:.]+", "", regex=True).drop_duplicates().str.extract(_DAY_AND_MONTH)
    first_field, second_field = date_fields[1].astype(int), date_fields[3].astype(int)
    is_day_first = (first_field > 12).any() or (date_fields[2] == ".").all() or (first_field == second_field).all()
    if not is_day_first and not (second_field > 12).any():
        raise InputError(
            f"{origin}: in '{dates.iloc[0]}' the day could come first or second. Write dates as 2018-06-11."
        )
    return text.str.replace(_DAY_AND_MONTH, r"\1\5-\4-\2" if is_day_first else r"\1\5-\2-\4", regex=True)


def _localize_times(times: pd.DatetimeIndex, zone: tzinfo, origin: str) -> np.ndarray:
    """Convert local times. The row order resolves the repeated hour at the end of daylight saving time."""
    if len(times) and times[0] - times[-1] > timedelta(hours=1):  # newest row first
        return _localize_times(times[::-1], zone, origin)[::-1]
    is_summer = np.ones(len(times), bool)
    is_ambiguous = times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").isna()
    for day in times[is_ambiguous].normalize().unique():
        rows = np.flatnonzero(is_ambiguous & (times.normalize() == day))
        backward_steps = np.flatnonzero(np.diff(times[rows].asi8) < 0)
        if (
            len(backward_steps) != 1
            or times[rows].tz_localize(zone, ambiguous=is_summer[rows], nonexistent="NaT").hasnans
        ):
            raise InputError(
                f"{origin}: {times[rows[0]]} falls in the hour when clocks change in {zone}. Export it in UTC."
            )
        is_summer[rows[backward_steps[0] + 1 :]] = False
    return times.tz_localize(zone, ambiguous=is_summer).as_unit("ns").asi8
