"""Assigns a table's columns to roles (time, counters and cluster variables) and to channels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table, find_column, normalize_name
from lhcml_dist.formats.times import convert_to_nanoseconds, join_date_and_time

PARTITIONS = ("EMBA", "EMBC", "EMECA", "EMECC")
CLUSTER_CHANNELS = tuple(
    f"{partition}_{variable}_{statistic}"
    for partition in PARTITIONS
    for variable in ("q", "timing")
    for statistic in ("mean", "std")
)

_ROLE_PATTERNS = {
    "time": r"(event)?(date)?time(stamp)?(ns|us|ms|s|utc|\(.*\))?|date",
    "nanoseconds": r"(timestamp|time)?(ns|nanosecond)s?offset|nanoseconds",
    "event": r"(event|evt)(number|id|no|nr)?",
    "run": r"run(number|id|no|nr)?",
    "lumi_block": r"(lumi|lumi(nosity)?(block|section)|lb|lbn)(number|id|no|nr)?",
    "partition": r"(cluster|cl|lar)?partition",
    "q": r"(cluster|cl)?(avg)?(lar)?(q|quality)(factor)?",
    "timing": r"(cluster|cl)?timing(ns)?|(cluster|cl)time(ns)?|t",
}
_CLUSTER_ROLES = ("partition", "q", "timing")
_NON_CHANNEL_PATTERN = re.compile(r"labels?|(is)?anomal(y|ous)|changepoint|index(level0)?|unnamed:\d+|date")


@dataclass(frozen=True)
class Layout:
    """How to read events from a table."""

    names: Mapping[str, str]
    """Column name for each role that the user assigned."""
    columns: Sequence[str] | None
    """The channels, or None to detect them."""
    exclude: Sequence[str]
    timezone: str
    """Time zone of timestamps that do not state one."""
    offsets: Sequence[float] = ()
    """Offset subtracted from each channel, so that a small signal on a large baseline survives in float32."""
    column_count: int = 0
    """Column count of the training table if it had no header, otherwise 0."""

    def resolve_roles(self, column_names: Sequence[str], source: object) -> dict[str, str]:
        """Map each role that the table has to its column. The cluster roles are either all present or all absent."""
        roles = {role: find_column(name, column_names, source) for role, name in self.names.items()}
        explicit_channels = set(map(normalize_name, self.columns or ()))
        for role, pattern in _ROLE_PATTERNS.items():
            matches = [
                name
                for name in column_names
                if name not in roles.values()
                and (role in _CLUSTER_ROLES or normalize_name(name) not in explicit_channels)
                and re.fullmatch(pattern, normalize_name(name).replace("-", ""))
            ]
            if role not in roles and matches:
                roles[role] = next((name for name in matches if normalize_name(name) != "date"), matches[0])
        if "partition" not in roles or not {"q", "timing"} & set(roles):
            return {role: name for role, name in roles.items() if role not in _CLUSTER_ROLES}
        for role in ("q", "timing", "time"):
            if role not in roles:
                remedy = "time=COLUMN" if role == "time" else f"names='{{{role}: COLUMN}}'"
                raise InputError(
                    f"{source} holds clusters, but no column for {role} among {format_list(column_names, 12)}. "
                    f"Give {remedy}."
                )
        return roles

    def select_channels(self, column_names: Sequence[str], roles: Mapping[str, str], source: object) -> list[str]:
        """Select channels from `column_names` or, for a cluster table, from `CLUSTER_CHANNELS`."""
        candidates = CLUSTER_CHANNELS if "partition" in roles else column_names
        if self.columns:
            channels = [find_column(name, candidates, source) for name in self.columns]
        else:
            for name in self.exclude:
                find_column(name, candidates, source)  # raises for an unknown name
            channels = [
                name
                for name in candidates
                if name not in roles.values() and not _NON_CHANNEL_PATTERN.fullmatch(normalize_name(name))
            ]
        excluded = set(map(normalize_name, self.exclude))
        return [name for name in dict.fromkeys(channels) if normalize_name(name) not in excluded]

    def read_times(self, table: Table, roles: Mapping[str, str], notes: list[str]) -> np.ndarray:
        """Return Unix times in nanoseconds, including a separate date column and a nanosecond offset if present."""
        column = table.get_column_with_unit(roles["time"])
        date_columns = [name for name in table.names if normalize_name(name) == "date" and name != roles["time"]]
        if date_columns:
            column = join_date_and_time(table.frame[date_columns[0]], column)
        times = convert_to_nanoseconds(column, str(table.source), self.timezone, notes)
        return times + read_integers(table, roles["nanoseconds"]) if "nanoseconds" in roles else times


def read_integers(table: Table, column_name: str) -> np.ndarray:
    """Return a column as int64. Raises InputError for a fractional or missing value."""
    column = table.frame[column_name]
    if column.dtype.kind not in "iu":
        invalid_values = column[table.numbers([column_name])[:, 0] % 1 != 0]
        if len(invalid_values):
            raise InputError(
                f"{table.source}: '{column_name}' holds {invalid_values.iloc[0]}, where a whole number is needed."
            )
    return column.to_numpy().astype(np.int64)
