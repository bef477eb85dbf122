"""TFS, the table format of MAD-X and omc3."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.formats.numerals import MISSING_MARKERS, is_number, parse_column
from lhcml_dist.store.files import write_atomically

_COLUMN_LINES = re.compile(r"(?m)^[ \t]*\*[ \t]+(\S.*)\n(?:[ \t]*(?:#.*)?\n)*[ \t]*\$[ \t]+(%.*)$")
_HEADER_LINE = re.compile(r"(?m)^[ \t]*@[ \t]+(\S+)[ \t]+%(\S+)[ \t]+(.*)$")
_CELL = re.compile(r'"[^"]*"|\S+')
_LINE_END = re.compile("\r\n?")


def is_tfs(head: str) -> bool:
    return "%" in head and bool(_COLUMN_LINES.search(_LINE_END.sub("\n", head)))


def parse_tfs(text: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the table and the comments that look like rows. `attrs` has the header, with its names in upper case."""
    text = _LINE_END.sub("\n", text)
    if (match := _COLUMN_LINES.search(text)) is None:
        raise ValueError("it lacks the * and $ lines that name and type the columns of a TFS file")
    names, types = match[1].split(), match[2].split()
    if len(names) != len(types):
        raise ValueError(f"its * line has {len(names)} names but its $ line has {len(types)} types")
    frame = _parse_rows(text[match.end() :], names, [type_code.endswith("s") for type_code in types])
    for name, type_code, value in _HEADER_LINE.findall(text[: match.start()]):
        value = value.strip().strip('"')
        is_numeric = not type_code.endswith("s") and is_number(value)
        frame.attrs[name.upper()] = (
            float(parse_column(pd.Series([value], name=name), ".").iloc[0]) if is_numeric else value
        )
    comments = re.findall(r"(?m)^[ \t]*(#.*)", text[match.end() :]) if "#" in text else []
    return frame, [line for line in comments if _count_cells(line.replace("#", "", 1)) == len(names)]


def _count_cells(line: str) -> int:
    return len(_CELL.findall(line))


def _parse_rows(text: str, names: list[str], text_flags: list[bool]) -> pd.DataFrame:
    if not re.search(r"(?m)^[ \t]*[^\s#\x1a]", text):
        columns = {index: pd.Series(dtype="str" if is_text else float) for index, is_text in enumerate(text_flags)}
        return pd.DataFrame(columns).set_axis(names, axis=1)
    text = re.sub(r"(?m)^[ \t]*[#\x1a].*$", "", text)
    frame = pd.read_csv(
        io.StringIO(text),
        sep=r"\s+",
        header=None,
        dtype={index: "str" for index, is_text in enumerate(text_flags) if is_text},
        keep_default_na=False,
        na_values={
            index: ["nil", "NaN", *MISSING_MARKERS[1:]] for index, is_text in enumerate(text_flags) if not is_text
        },
    )
    if frame.shape[1] != len(names):
        raise ValueError(f"it names {len(names)} columns but its first row has {frame.shape[1]} values")
    if frame.dtypes.iloc[-1].kind == "O" and frame.iloc[:, -1].eq("").any():  # pandas pads a short row with ""
        for row_number, line in enumerate(filter(str.strip, text.split("\n")), 1):
            if _count_cells(line) < len(names):
                raise ValueError(f"row {row_number} has too few values, as if the file were cut short")
    frame.columns = pd.Index(names)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O" and not text_flags[index]:
            frame.isetitem(index, parse_column(frame.iloc[:, index], None))
    return frame


def write_tfs(path: Path, frame: pd.DataFrame, header: Mapping[str, Any]) -> None:
    """Write `frame` atomically, with column names in upper case."""
    import tfs

    with (
        write_atomically(path) as temporary_path,
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
    ):
        tfs.write(temporary_path, frame.rename(columns=str.upper), dict(header))
