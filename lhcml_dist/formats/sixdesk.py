"""Read SixDesk and SixDeskDB output, and equivalent plain tables, as named columns."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.delimited import COMMENTED_ROWS, describe_lines, read_text
from lhcml_dist.formats.numerals import is_number
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.suffixes import COMPRESSION_SUFFIX_PATTERN, is_table
from lhcml_dist.formats.tables import is_text, normalize_name, read_table
from lhcml_dist.store.remote import open_local_copy

type Columns = dict[str, np.ndarray]
AVERAGES = ("dawtrap", "dastrap", "dawsimp", "dassimp")
_COLUMNS_BY_WIDTH = {
    17: dict(enumerate(["seed", "tunex", "tuney", "turnmax", *AVERAGES])) | {15: "nturn"},
    7: {0: "dawtrap", 1: "dastrap", 5: "nturn"},
}
_EARLY_LAYOUT = {0: "seed", 1: "tunex", 2: "tuney", 5: "dawsimp", 6: "dassimp", 14: "nturn"}
"""Columns of an older 17-column DA.out. Its other two averages lack the end weights of the trapezoid rule."""
_SYNONYMS = {
    "sturn": "nturn",
    "survived": "nturn",
    "turns": "nturn",
    "turnsl": "turnmax",
    "sigma": "amplitude",
    "aperture": "da",
}
_COLUMN_NAMES = {
    "seed",
    "angle",
    "tunex",
    "tuney",
    "turnmax",
    "nturn",
    "alost1",
    "alost2",
    "amplitude",
    "da",
    *AVERAGES,
}
_DARES_FILE_NAME = re.compile(rf"(?i)DAres\.(.+)\.(\d+\.\d+_\d+\.\d+\.\d+)\.(\d+)(?:{COMPRESSION_SUFFIX_PATTERN})?")
_OUT_FILE_NAME = re.compile(rf"(?i)(DA.*|.*seed.*)\.out({COMPRESSION_SUFFIX_PATTERN})?")
_SUMMARY_FILE_NAME = re.compile(
    rf"(?i)(DAres\..*\.(plot|summ)|.*_per_(angle|seed)\.tfs)({COMPRESSION_SUFFIX_PATTERN})?"
)
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_PLAIN_TFS = re.compile(r"(?:[@#].*\n)*\*(.*)\n\$(?: +%(?:d|le|f))+ *\n")


class DaresName(NamedTuple):
    study: str
    conditions: str
    """The tunes, and the exponent of the turns."""
    angle: int


def is_aperture_file(path: Path) -> bool:
    has_sixdesk_name = _DARES_FILE_NAME.fullmatch(path.name) or _OUT_FILE_NAME.fullmatch(path.name)
    return bool(
        has_sixdesk_name or path.suffix.lower() in _DATABASE_SUFFIXES or is_table(path)
    ) and not is_summary_file(path)


def is_summary_file(path: Path) -> bool:
    return bool(_SUMMARY_FILE_NAME.fullmatch(path.name))


def parse_dares_name(path: Path | None) -> DaresName | None:
    match = _DARES_FILE_NAME.fullmatch(path.name) if path else None
    return DaresName(match[1], match[2], int(match[3])) if match else None


def read_columns(source: Source, notes: list[str]) -> list[Columns]:
    """Return the columns of each table: up to two for a database, else one. A DAres angle is its index."""
    if source.path and source.path.suffix.lower() in _DATABASE_SUFFIXES:
        return _read_database(source)
    if dares_name := parse_dares_name(source.path):
        return [_read_dares(source, dares_name, notes)]
    if source.path and is_text(source.path) and (columns := _read_plain_file(source)):
        return [columns]
    table = read_table(source)
    notes += table.notes
    if not table.has_names:
        return [_name_columns_by_width(table.numbers(table.names).T, source)]
    names = {table.names[index]: name for index, name in _recognize_columns(table.names).items()}
    is_in_radians = [name == "angle" and "rad" in normalize_name(heading) for heading, name in names.items()]
    values = table.numbers(list(names)) * np.where(is_in_radians, np.degrees(1), 1)
    columns = dict(zip(names.values(), values.T, strict=True))
    for label in filter(table.has_columns, ("case", "study")):
        columns["study"] = table.frame[table.find_column(label)].astype("str").fillna("").to_numpy(str)
    return [columns]


def _recognize_columns(header: list[str]) -> dict[int, str]:
    """Map column indices to standard names. The standard name takes precedence, then the first synonym."""
    names = [re.sub(r"[(\[].*|(deg|rad)$", "", normalize_name(name)) for name in header]
    indices = {name: index for index, name in enumerate(names) if name in _COLUMN_NAMES}
    for synonym, name in _SYNONYMS.items():
        if synonym in names:
            indices.setdefault(name, names.index(synonym))
    return {index: name for name, index in indices.items()}


def _name_columns_by_width(values: np.ndarray, source: Source) -> Columns:
    """Name headerless columns by their count. If the last of three holds integers, it is a turn count."""
    if len(values) == 3:
        is_survival_scan = (values[2] % 1 == 0).all() and values[2].max(initial=0) >= 100
        return dict(
            zip(["angle", "amplitude", "nturn"] if is_survival_scan else ["seed", "angle", "da"], values, strict=True)
        )
    if len(values) == 17 and (values[3] % 1 > 0).any():  # no turn_max, but a last column mtime
        return {name: values[index] for index, name in _EARLY_LAYOUT.items()}
    if len(values) not in _COLUMNS_BY_WIDTH:
        raise InputError(f"{source} has {len(values)} columns without names. DA.out has 17 or 7, and DAsurv.out has 3.")
    return {name: values[index] for index, name in _COLUMNS_BY_WIDTH[len(values)].items()}


def _read_plain_file(source: Source) -> Columns | None:
    """Fast path for unedited ASCII output, ten times as fast as `read_table`. Return None for any other file."""
    with suppress(ValueError, OSError), open_local_copy(source.location) as path:
        text = path.read_bytes().decode("ascii")
        tfs_header = _PLAIN_TFS.match(text)
        body = text[tfs_header.end() :] if tfs_header else text
        if re.match(r" *[-\d]", body) and body.endswith("\n") and "#" not in body:
            values = np.loadtxt(body.split("\n"), ndmin=2).T
            if not tfs_header:
                return _name_columns_by_width(values, source)
            if len(values) == len(tfs_header[1].split()) and "RAD" not in tfs_header[1].upper():
                return {name: values[index] for index, name in _recognize_columns(tfs_header[1].split()).items()}
    return None


def _read_dares(source: Source, dares_name: DaresName, notes: list[str]) -> Columns:
    lines = [line.strip() for line in read_text(source).splitlines() if line.strip(" \t\x1a")]
    rows = [line.split() for line in lines if line[0] != "#"]
    comments = [line for line in lines if line[0] == "#" and sum(map(is_number, line.split())) >= 6]
    notes += [f"{source.name}: {note}" for note in describe_lines(COMMENTED_ROWS, comments)]
    try:
        values = np.array([row[1:] for row in rows], float).reshape(len(rows), 6)
    except ValueError:
        raise InputError(f"{source} should have a label and six numbers on each line, as SixDesk writes it.") from None
    seed_matches = [re.match(rf"{re.escape(dares_name.study)}%?(\d+)[%s]", row[0]) for row in rows]
    seeds = [int(match[1]) for match in seed_matches if match]
    if len(seeds) < len(rows):
        notes.append(f"{dares_name.study}: the labels do not show the seeds, so they are numbered by row")
        seeds = list(range(1, len(rows) + 1))
    return {
        "seed": np.array(seeds, float),
        "angle": np.full(len(rows), float(dares_name.angle)),
        "alost1": values[:, 2],
        "alost2": values[:, 3],
    }


def _read_database(source: Source) -> list[Columns]:
    try:
        with (
            open_local_copy(source.location) as path,
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection,
        ):
            table_names = [
                name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            frames = [
                pd.read_sql(f"SELECT * FROM {name}", connection)
                for name in ("da_post", "da_vst")
                if name in table_names
            ]
        tables = [
            {
                name: frame.iloc[:, index].to_numpy(float)
                for index, name in _recognize_columns(list(frame.columns)).items()
            }
            for frame in frames
            if len(frame)
        ]
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error}.") from error
    except (sqlite3.Error, pd.errors.DatabaseError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {source} as a database of SixDeskDB: {error}.") from None
    if not tables:
        table_list = format_list(table_names, 6) or "no tables"
        raise InputError(f"{source} has no rows in da_post or da_vst, among {table_list}. Run sixdb da.")
    return tables
