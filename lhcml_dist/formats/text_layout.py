"""Detect the layout of a text table: its delimiter, header, column types and title lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise

from lhcml_dist.errors import EmptyFileError
from lhcml_dist.formats.numerals import (
    BOOLEANS,
    MISSING_MARKERS,
    detect_decimal_mark,
    has_thousands_separator,
    is_number,
)

DELIMITERS = (",", ";", "\t", "|", " ")
"""A space means any run of spaces and tabs."""

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 16
_COMMENT = re.compile(r'[ \t"]*#(?!N/A|[A-Z/0]+[!?])')  # but not a spreadsheet's #DIV/0!
_TRAILING_COMMENT = re.compile(r' #( [^"]*)?$')
_CONTAINS_NUMBER = re.compile(r"(?<!\S)[-+<>~]?\d+([.,]\d+|(?!\S))|^#[A-Z/0]+[!?]")
_UNIT = re.compile(
    r"|[-1%]|[(\[].*[)\]]|[pnu\u00b5\u03bcmckMGT]?(s|m|eV(/c\S*)?|V|A|T|Hz|rad|bar|K)|deg|counts?|a\.u\."
)
_DATE = r"\d{1,4}([-/.]\d\d?[-/.]|[-/. ][A-Z][A-Za-z]{2,8}[-/. ])\d{1,4}"
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[A-Z]{1,4})?( ?[-+]\d\d:?\d\d)?"
_TIME = re.compile(f"{_DATE}([ T]{_TIME_OF_DAY})?|{_TIME_OF_DAY}")
_VALUE_TYPES = ("number", "time", "boolean")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int
    names: list[str] | None
    first_line: int
    """Lines to skip before the first row."""
    skipped: list[str] = field(default_factory=list)
    """Lines above the first row that are neither blank, comments nor the header."""
    decimal: str | None = None
    has_grouping: bool = False
    """Whether the file is known to use thousands separators."""
    column_types: dict[int, str] = field(default_factory=dict)
    """By index, for the columns that hold numbers, times or booleans."""
    value_fraction: float = 0.0
    """The fraction of cells that are numbers, times or booleans."""
    has_matching_header: bool = False
    """Whether the header and the line below it both have `width` cells."""
    units: dict[str, str] = field(default_factory=dict)
    """By column name, from a row of units below the header."""
    time_of_day_indices: tuple[int, ...] = ()
    """Columns that hold the time of day of the date to their left. Each pair has one name in the header."""

    def is_row_like(self, comment: str) -> bool:
        """Whether a comment line would be a row without its #."""
        cells = split_cells(comment.replace("#", "", 1), self.delimiter)
        if len(cells) != self.width or cells == self.names:
            return False
        if not self.column_types:
            return self.width > 1 and self.delimiter != " " and all(cells)
        return any(_classify_cell(cells[index]) == expected for index, expected in self.column_types.items())

    def is_footer(self, line: str) -> bool:
        """Whether a line of the wrong width is prose, as opposed to a truncated row."""
        if is_blank(line) or "\n" in line or re.match(r'[\s"]*[-+.]*\d', line):
            return False
        if "\0" in line or len(line) > csv.field_size_limit():  # `split_cells` would raise csv.Error for the latter
            return False
        cells = split_cells(line, self.delimiter)
        if self.delimiter != " ":
            return len(cells) == 1
        return self.column_types.get(0) is not None and _classify_cell(cells[0]) == "text"


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_blank(line: str) -> bool:
    return not line.strip("".join(DELIMITERS) + '"\r\n\x1a')


def find_layout(lines: list[str]) -> Layout:
    """Parse the first lines with each delimiter, and select the result with a header and the most typed values."""
    lines = _sample_lines(lines)
    if all(is_blank(line) or is_comment(line) for line in lines):
        if not (comments := [line.lstrip("# \t") for line in lines if not is_blank(line.replace("#", ""))]):
            raise EmptyFileError("it is empty")
        header = next((line for line in reversed(comments) if not _CONTAINS_NUMBER.search(line)), comments[0])
        return replace(find_layout([header.lstrip('"# \t')]), first_line=len(lines))
    layout = max(_list_candidate_layouts(lines), key=_score_layout)
    if layout.names is None and layout.skipped:
        if layout.delimiter == " ":
            return _name_split_timestamps(layout, lines[layout.first_line])
        cells = split_cells(layout.skipped[-1], layout.delimiter)
        if len(cells) > 1 and all(cells):
            raise ValueError(f"its header has {len(cells)} names but its rows have {layout.width} values")
    return layout


def _list_candidate_layouts(lines: list[str]) -> list[Layout]:
    """Infer a layout for the comma, and for each other delimiter that the last lines contain."""
    tail = "".join([line for line in lines if not is_comment(line)][-20:]).replace("\t", "\t ")
    layouts = [_infer_layout(delimiter, lines) for delimiter in DELIMITERS if delimiter == "," or delimiter in tail]
    if len(layouts) > 1 and layouts[0].width == 1:  # one column, whose name may contain any delimiter
        layouts = [layout for layout in layouts if layout.width > 1 or layout.delimiter == ","]
    has_spaces_in_cells = layouts[0].column_types == {0: "time"} or any(
        layout.has_matching_header and layout.width > 1 and layout.delimiter != " " for layout in layouts
    )
    if has_spaces_in_cells:
        layouts = [layout for layout in layouts if layout.delimiter != " "]
    if "," in tail and ";" not in tail:
        layouts.append(_infer_layout(";", lines))  # one column with decimal commas
    return layouts


def _score_layout(layout: Layout) -> tuple[bool, float, bool, int]:
    is_named_table = bool(layout.names and layout.width > 1 and layout.value_fraction)
    return is_named_table, layout.value_fraction, bool(layout.names), layout.width


def _name_split_timestamps(layout: Layout, first_row: str) -> Layout:
    """Take the last skipped line as the header, if it fits once a date and its time of day count as one column."""
    names, cells = split_cells(layout.skipped[-1], " "), split_cells(first_row, " ")
    time_of_day_indices = tuple(
        index
        for index, (left, right) in enumerate(pairwise(cells), 1)
        if re.fullmatch(_DATE, left) and re.fullmatch(_TIME_OF_DAY, right)
    )
    if not time_of_day_indices or len(names) + len(time_of_day_indices) != layout.width:
        return layout
    for index in time_of_day_indices:
        names.insert(index, "")
    return replace(layout, names=names, skipped=layout.skipped[:-1], time_of_day_indices=time_of_day_indices)


def split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = _TRAILING_COMMENT.sub("", line.replace("\t", " ")).strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _sample_lines(lines: list[str]) -> list[str]:
    """Return the leading comments and up to `_SAMPLE_LINES` further lines."""
    if lines[0].lower().lstrip('"').startswith("sep="):  # Excel's hint
        lines = ["", *lines[1:]]
    start = next((index for index, line in enumerate(lines) if not (is_blank(line) or is_comment(line))), len(lines))
    max_length = max(map(len, lines[start : start + _SAMPLE_LINES]), default=0)
    return lines[: start + min(_SAMPLE_LINES, max(20, _SAMPLE_CHARACTERS // (1 + max_length)))]


@lru_cache(1 << 12)
def _classify_cell(cell: str) -> str:
    if is_number(cell):
        return "number"
    if cell.lower() in MISSING_MARKERS:
        return "missing"
    return "boolean" if cell.lower() in BOOLEANS else "time" if _TIME.fullmatch(cell) else "text"


def _count_mismatches(cells: list[str], column_types: dict[int, str]) -> int:
    return sum(_classify_cell(cells[index]) not in (expected, "missing") for index, expected in column_types.items())


def _matches_types(cells: list[str], column_types: dict[int, str]) -> bool:
    has_value = any(_classify_cell(cells[index]) != "missing" for index in column_types)
    return has_value and not _count_mismatches(cells, column_types)


def _infer_layout(delimiter: str, lines: list[str]) -> Layout:
    rows = {
        index: split_cells(line, delimiter)
        for index, line in enumerate(lines)
        if not (is_blank(line) or is_comment(line))
    }
    cell_types = {index: list(map(_classify_cell, row)) for index, row in rows.items()}
    value_counts = {index: sum(map(types.count, _VALUE_TYPES)) for index, types in cell_types.items()}
    # Rows with more values have more weight, so that a long preamble does not outweigh a short table.
    width_weights: Counter[int] = Counter()
    for index in reversed(rows):
        width_weights[len(rows[index])] += 1 + 4 * value_counts[index]
    width = width_weights.most_common(1)[0][0]
    full_indices = [index for index in rows if len(rows[index]) == width]
    column_types = _infer_column_types([cell_types[index] for index in full_indices[len(full_indices) // 2 :]])

    header_index, first_line = _find_header(rows, full_indices, column_types)
    if header_index is None:
        names = _find_commented_header(lines[:first_line], delimiter, width, column_types)
    else:
        names = [*rows[header_index], *[""] * width][:width]
    has_unit_row = header_index is not None and header_index < first_line - 1
    unit_cells = rows.get(first_line - 1, []) if has_unit_row else []

    body_indices = [index for index in rows if index >= first_line]
    data_indices = [index for index in full_indices if index >= first_line]
    numeric_columns = [column for column, column_type in column_types.items() if column_type == "number"]
    numeric_cells = [rows[index][column] for index in data_indices for column in numeric_columns]
    decimal = detect_decimal_mark(numeric_cells)
    # With comma delimiters and decimal points, a quoted "1,234" is how spreadsheets write thousands.
    has_grouping = (delimiter, decimal) == (",", ".") or bool(
        decimal and any(has_thousands_separator(cell, decimal) for cell in numeric_cells)
    )
    return Layout(
        delimiter=delimiter,
        width=width,
        names=names,
        first_line=first_line,
        skipped=[lines[index].strip() for index in rows if index < first_line and index != header_index],
        decimal=decimal,
        has_grouping=has_grouping,
        column_types=column_types,
        value_fraction=sum(value_counts[index] for index in data_indices) / max(1, width * len(body_indices)),
        has_matching_header=header_index in full_indices
        and body_indices[:1] == data_indices[:1]
        and (bool(column_types) or header_index == min(rows)),
        units={name: unit.strip("()[]") for name, unit in zip(names or (), unit_cells, strict=False)},
    )


def _infer_column_types(cell_types: list[list[str]]) -> dict[int, str]:
    """Return the type of each column in which one value type has a majority of the non-missing cells."""
    column_types = {}
    for column, types in enumerate(zip(*cell_types, strict=True)):
        counts = Counter(types)
        modal_type = max(_VALUE_TYPES, key=counts.__getitem__)
        if 2 * counts[modal_type] > counts.total() - counts["missing"]:
            column_types[column] = modal_type
    return column_types


def _find_commented_header(
    preamble: list[str], delimiter: str, width: int, column_types: dict[int, str]
) -> list[str] | None:
    """Return the cells of the last comment that is not a commented-out row, if they can be column names."""
    comments = [split_cells(line.lstrip("# \t"), delimiter) for line in preamble if is_comment(line)]
    comments = [cells for cells in comments if len(cells) != width or not _matches_types(cells, column_types)]
    if comments and len(comments[-1]) == width and not any(map(is_number, comments[-1])):
        return comments[-1]
    return None


def _find_header(
    rows: dict[int, list[str]], full_indices: list[int], column_types: dict[int, str]
) -> tuple[int | None, int]:
    """Return the line indices of the header, or None, and of the first data row.

    `rows` has the cells by line index, and `full_indices` the lines that have the table's width.
    """
    width = len(rows[full_indices[0]])
    if not column_types:
        text_header_index = next((index for index in full_indices if all(rows[index][1:])), full_indices[0])
        return text_header_index, text_header_index + 1
    typed_index = next((index for index in full_indices if _matches_types(rows[index], column_types)), max(rows) + 1)
    late_rows = [rows[index] for index in full_indices[len(full_indices) // 2 :]]
    last_filled_column = max(column for row in late_rows for column, cell in enumerate(row) if cell)
    header_index, first_line = None, typed_index
    for index, row in rows.items():
        if index >= typed_index:
            break
        if len(row) <= last_filled_column or any(row[width:]):
            continue
        has_values = any(_CONTAINS_NUMBER.search(row[column]) or _TIME.match(row[column]) for column in column_types)
        is_mostly_text = 2 * _count_mismatches(row, column_types) >= len(column_types)
        if header_index is not None and all(map(_UNIT.fullmatch, row)):
            first_line = index + 1
        elif is_mostly_text and (header_index is None or not has_values):
            header_index, first_line = index, index + 1
    if header_index is not None:
        return header_index, first_line
    has_fractions = any("." in cell for index in full_indices for cell in rows[index])
    if _is_numbered_header(rows.get(typed_index, [""]), has_fractions):
        return typed_index, typed_index + 1
    value_indices = (
        index for index in full_indices if any(_classify_cell(cell) in _VALUE_TYPES for cell in rows[index])
    )
    return None, next(value_indices, typed_index)


def _is_numbered_header(cells: list[str], has_fractions: bool) -> bool:
    """Whether `cells` is the header 0,1,2... that pandas writes for a table without names, rather than data."""
    labels = cells if cells[0] else cells[1:]  # the index column has an empty label
    is_sequence = bool(labels) and labels == [str(index) for index in range(len(labels))]
    return is_sequence and (has_fractions or len(labels) > 3)
