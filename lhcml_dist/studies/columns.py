"""Select the feature columns of a table."""

import re
from collections.abc import Sequence

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table, normalize_name

# Columns that identify an event, or say when and under which configuration it was recorded. They differ between any two
# runs by construction. Names are normalized, and may follow a container's name, as in EventInfoAuxDyn.runNumber.
_IDENTIFIER = re.compile(
    r"""(.*\.|eventinfo|eventaux|odin)?(
        (run|event|evt|lumi|(lumi|luminosity)(block|blk|section|sec)|bcid|bunchcrossing)(number|num|id|no|nr|nb|n)?
        | (fill|orbit|bunch|bx|lb|ls)(number|num|id|no|nr) | (event|evt)?timestamp(nsoffset)? | unixtime
        | storenumber                                                                             # CMS
        | lbn | dsid | (mc)?channelnumber | (mc|random)(run|event|lumiblock)number                # ATLAS
        | (extended)?(l1|lvl1|level1)id
        | (bc|bunchcrossing|bx)type | gpstime | (odin|l0du|hlt[12]?)?tck | eventinsequence | ncandidate  # LHCb
    ) | index | rdfentry | unnamed:\d+""",
    re.VERBOSE,
)
# These names are also those of measured quantities, such as the field Bx. They count if their values are integers.
_INTEGER_IDENTIFIERS = frozenset(["bx", "lb", "ls", "entry", "subentry", "fill", "orbit", "irun", "ievent", "ilumi"])


def _is_identifier(table: Table, name: str) -> bool:
    if normalize_name(name) in _INTEGER_IDENTIFIERS:
        return table.is_numeric(name) and not (table.numbers([name]) % 1 > 0).any()
    return bool(_IDENTIFIER.fullmatch(normalize_name(name)))


def select_feature_columns(
    table: Table,
    requested_columns: Sequence[str] | None,
    excluded_columns: Sequence[str | None],
    max_column_count: int,
    notes: list[str],
) -> list[str]:
    """Return `requested_columns` as the table spells them, or by default all but identifiers and nested columns.

    `excluded_columns`, such as the label, are always omitted. Columns omitted by default are listed in `notes`.
    """
    excluded_names = {table.find_column(name) for name in excluded_columns if name is not None}
    columns = [
        name
        for name in dict.fromkeys(map(table.find_column, requested_columns or table.names))
        if name not in excluded_names
    ]
    if requested_columns is None and (identifiers := [name for name in columns if _is_identifier(table, name)]):
        columns = [name for name in columns if name not in identifiers]
        notes.append(f"left out {', '.join(identifiers)}, which identify the events; name them in columns to use them")
    if nested_columns := [name for name in columns if table.is_nested(name)]:
        if requested_columns is not None:
            raise InputError(
                f"{table.source}: {table.describe_first_text(nested_columns[0])}, "
                "and a feature needs one value. Omit it."
            )
        columns = [name for name in columns if name not in nested_columns]
        notes.append(f"left out {format_list(nested_columns)}, which hold a list or an object in each row")
    if not columns:
        raise InputError(f"{table.source}: no column is left to use. Choose columns from {format_list(table.names)}.")
    if len(columns) > max_column_count:
        raise InputError(
            f"{table.source} has {len(columns)} columns, and {max_column_count} is the limit. Set columns."
        )
    return columns
