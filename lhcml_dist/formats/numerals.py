"""Parse numbers with either decimal mark, thousands separators and missing-value markers."""

import re
from collections.abc import Iterable

import pandas as pd

MISSING_MARKERS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>", "-", "--", "?")
"""Markers of a missing value in a numeric column, case-insensitive."""
TEXT_MISSING_MARKERS = ("NaN", "nan", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "--", "?")
"""Markers of a missing value in a text column, where `none` and `Na` are categories."""
BOOLEANS = ("true", "false")

_GROUPING_CHARACTERS = " '\u00a0\u2009\u202f\u2019"
_MINUS = "\u2212"
_OTHER_MARK = {".": ",", ",": "."}


def _build_number_pattern(decimal: str) -> str:
    marks = _GROUPING_CHARACTERS + _OTHER_MARK[decimal]
    integer_pattern = f"(?:[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+|[0-9]+)"
    mantissa_pattern = f"(?:{integer_pattern}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"(?i:[-+{_MINUS}]?(?:{mantissa_pattern}(?:[ed][-+{_MINUS}]?[0-9]+)?|inf|infinity))"


_NUMBER_PATTERNS = {decimal: re.compile(_build_number_pattern(decimal)) for decimal in ".,"}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values())


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of most unambiguous cells, or None if all are ambiguous, as 1,234 is."""
    counts = dict.fromkeys(".,", 0)
    for cell in cells:
        matching_marks = [decimal for decimal, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell)]
        if len(matching_marks) == 1:
            counts[matching_marks[0]] += 1
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def has_thousands_separator(cell: str, decimal: str) -> bool:
    """Whether `cell` is a number only if the other of the two marks separates thousands, as in 1.234,5."""
    other_mark = _OTHER_MARK[decimal]
    return (
        other_mark in cell
        and bool(_NUMBER_PATTERNS[decimal].fullmatch(cell))
        and not _NUMBER_PATTERNS[other_mark].fullmatch(cell)
    )


def parse_column(column: pd.Series, decimal: str | None, *, has_grouping: bool = False) -> pd.Series:
    """Convert a column to numbers or booleans if all its cells are such or missing; otherwise trim its text.

    `decimal` is the decimal mark of the file, and `has_grouping` whether the file is known to use thousands separators.
    """
    text = column.astype("string[pyarrow]").str.strip()
    if text.str.startswith('"').any():  # CSV parsers keep the quotes after `, `
        text = text.str.replace('^"([^"]*)"$', r"\1", regex=True)
    if any(
        not is_number(cell) and cell.lower() not in (*MISSING_MARKERS, *BOOLEANS) for cell in text.head(10).dropna()
    ):
        return _mask_missing_text(text)
    lowercase = text.str.lower()
    is_missing = lowercase.isin(MISSING_MARKERS) | text.isna()
    cells = text[~is_missing]
    if cells.empty and lowercase.eq("none").any() and not text.eq("None").any():  # one class, not Python's None
        return _mask_missing_text(text)
    if len(cells) and lowercase[~is_missing].isin(BOOLEANS).all():
        return (lowercase == "true").astype("boolean").mask(is_missing).astype("boolean" if is_missing.any() else bool)
    marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if cells.str.fullmatch(pattern.pattern).all()]
    if not marks:
        return _mask_missing_text(text)
    mark = decimal if decimal in marks else marks[0]
    return _parse_numbers(text, is_missing, mark, is_grouping_confirmed=has_grouping and mark == decimal)


def _parse_numbers(text: pd.Series, is_missing: pd.Series, mark: str, *, is_grouping_confirmed: bool) -> pd.Series:
    """Convert valid numerals with the decimal mark `mark`. Raise ValueError if a thousands separator is ambiguous."""
    cells = text[~is_missing]
    grouped_cells = cells[cells.str.contains(_OTHER_MARK[mark], regex=False)]
    if (
        len(grouped_cells)
        and not is_grouping_confirmed
        and not any(has_thousands_separator(cell, mark) for cell in grouped_cells)
    ):
        other_name = "comma" if mark == "." else "point"
        raise ValueError(
            f"in column '{text.name}', '{grouped_cells.iloc[0]}' may have a decimal {other_name} "
            "or a thousands separator. Save the file without thousands separators and with one decimal mark"
        )
    text = text.mask(is_missing).str.replace(f"[{_GROUPING_CHARACTERS}{_OTHER_MARK[mark]}]", "", regex=True)
    text = text.str.replace(_MINUS, "-").str.replace(",", ".").str.replace("[dD]", "e", regex=True)
    if not is_missing.any() and text.str.fullmatch("-?[0-8]?[0-9]{1,18}").all():
        return text.astype("int64")
    return text.astype("Float64").astype("float64")


def _mask_missing_text(text: pd.Series) -> pd.Series:
    """Mask the missing-value markers. A dash is one unless the column also contains a plus sign."""
    markers = ["", *TEXT_MISSING_MARKERS]
    if not text.eq("+").any():
        markers.append("-")
    return text.mask(text.isin(markers))
