"""Parse binary labels."""

import numpy as np

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import Table, normalize_name

_POSITIVE_LABELS, _NEGATIVE_LABELS = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")


def read_binary_labels(
    table: Table, positive_labels: tuple[str, ...], negative_labels: tuple[str, ...], name: str = "label"
) -> np.ndarray:
    """Convert a column to 1, 0, or NaN where it is empty. The given labels extend 1/0, true/false, yes/no and y/n."""
    column = table.frame[table.find_column(name)]
    labels = column.astype("str").map(lambda label: normalize_name(label).replace("-", ""), na_action="ignore")
    label_values = dict.fromkeys([*_POSITIVE_LABELS, *positive_labels], 1.0)
    label_values |= dict.fromkeys([*_NEGATIVE_LABELS, *negative_labels], 0.0)
    flags = labels.map(label_values).astype(float)
    # `none` is the negative class if the column has no other, as in spike/none. In yes/no/None it is a missing label.
    is_none = labels == "none"
    if not (flags == 0).any():
        flags[is_none] = 0.0
    if (is_invalid := flags.isna() & column.notna() & ~is_none).any():
        choices = format_list(["1", "0", "yes", "no", positive_labels[0], negative_labels[0]])
        label, row_number = column[is_invalid].iloc[0], is_invalid.argmax() + 1
        raise InputError(f"{table.source}: the {name} '{label}' in row {row_number} is none of {choices}.")
    return flags.to_numpy()
