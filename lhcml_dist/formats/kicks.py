"""Turn-by-turn positions in SDDS and DOROS HDF5 files, and the harmonic analyses derived from them."""

import re
import shutil
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.hdf5 import open_hdf5
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.suffixes import COMPRESSION_SUFFIX_PATTERN
from lhcml_dist.formats.tables import Table, normalize_name, read_table
from lhcml_dist.formats.text_files import decode_text, open_decompressed
from lhcml_dist.store.files import write_atomically
from lhcml_dist.store.remote import open_local_copy

PLANES = "xy"
MAX_FILE_BYTES = 8 * 10**9
_HARMONIC_FILE_NAME = re.compile(rf"(?i).*([._]lin[xy]|\.tfs|\.csv|\.parquet)({COMPRESSION_SUFFIX_PATTERN})?")
_KICK_FILE_NAME = re.compile(rf"(?i).*([._]lin[xy]|\.sdds)({COMPRESSION_SUFFIX_PATTERN})?")
_VERTICAL_NAME = re.compile(r"(?i)(?<![a-z])([yv]|ver|vertical)$")
_HDF5_SUFFIXES = (".h5", ".hdf5")
_SDDS_DATATYPES = {b"MonNames": "sps", b"acqStamp": "lhc", b"acqStampMilli": "psb"}
"""turn_by_turn's datatype, by a name that the header defines. The first match counts."""


class Turns(NamedTuple):
    """One plane of one bunch."""

    plane: str
    bunch: int
    names: np.ndarray
    positions: np.ndarray
    """Shape (monitor, turn)."""


def is_kick_file(path: Path) -> bool:
    if path.suffix.lower() in _HDF5_SUFFIXES:
        with suppress(OSError):
            return _detect_doros_datatype(path) is not None
        return "doros" in path.name.lower()  # remote or damaged, so only the name is known
    return bool(_KICK_FILE_NAME.fullmatch(path.name)) and not path.is_dir()


def is_harmonic_analysis(source: Source) -> bool:
    if source.path is None:
        return any(normalize_name(name) in ("tunex", "tuney") for name in getattr(source.value, "columns", ()))
    return bool(_HARMONIC_FILE_NAME.fullmatch(source.path.name))


def read_harmonics(source: Source) -> tuple[str, pd.DataFrame, Table]:
    """Return the plane, the monitors and the raw table.

    The monitors have the columns name, s, tune, amplitude, phase, noise and swing, with NaN for an absent column.
    """
    table = read_table(source, keep_index=True)
    plane = next((plane for plane in PLANES if table.has_columns(f"tune{plane}", f"amp{plane}")), None)
    if plane is None:
        raise InputError(f"{source} is not a harmonic analysis: it has neither TUNEX and AMPX, nor TUNEY and AMPY.")
    if table.frame.empty:
        raise InputError(f"{source} has a header but no monitors. Analyse that kick again, or leave the file out.")
    columns = {"s": "s", "tune": f"tune{plane}", "amplitude": f"amp{plane}", "phase": f"mu{plane}"}
    columns |= {"noise": "noise", "swing": "pk2pk"}
    values = {
        quantity: table.numbers([name])[:, 0] if table.has_columns(name) else np.nan
        for quantity, name in columns.items()
    }
    return (
        plane,
        pd.DataFrame({"name": _validate_monitor_names(table.frame[table.find_column("name")], source), **values}),
        table,
    )


def read_turns(source: Source) -> list[Turns]:
    """Read turn-by-turn positions for each plane and bunch.

    An array or DataFrame is one plane: y if its source name ends in the word y, v, ver or vertical, and otherwise x.
    """
    if source.path is None:
        frame = pd.DataFrame(source.value)
        if frame.index.dtype.kind == "i" and frame.columns.dtype.kind == "O":  # one column per monitor
            frame = frame.T
        frames = [("y" if _VERTICAL_NAME.search(source.name) else "x", 0, frame)]
    else:
        acquisition = _read_acquisition(source)
        bunches = zip(acquisition.bunch_ids, acquisition.matrices, strict=True)
        frames = [(plane, int(bunch), matrices[plane.upper()]) for bunch, matrices in bunches for plane in PLANES]
    planes = []
    for plane, bunch, frame in frames:
        if not len(frame):
            continue
        try:
            positions = frame.to_numpy(np.float32, copy=True)
        except ValueError as error:
            raise InputError(f"{source} should hold a row of numbers for each monitor: {error}.") from None
        planes.append(Turns(plane, bunch, _validate_monitor_names(frame.index, source), positions))
    if not planes:
        raise InputError(f"{source} holds no monitors.")
    return planes


def _validate_monitor_names(names: pd.Series | pd.Index, source: Source) -> np.ndarray:
    names = pd.Index(names).astype("str").str.strip()
    if names.has_duplicates:
        raise InputError(f"{source} lists {format_list(names[names.duplicated()].unique(), 3)} twice in one plane.")
    return names.to_numpy(str)


def _read_acquisition(source: Source) -> Any:
    """Return the file as turn_by_turn's TbtData."""
    import turn_by_turn

    if source.fingerprint["size"] > MAX_FILE_BYTES:
        raise InputError(f"{source} is larger than {MAX_FILE_BYTES // 10**9} GB. Split it by bunch.")
    try:
        with open_local_copy(source.location) as original_path, tempfile.TemporaryDirectory() as directory:
            path, temporary_path = original_path, Path(directory, original_path.stem)
            if re.fullmatch(COMPRESSION_SUFFIX_PATTERN, path.suffix.lower()):  # turn_by_turn takes a path, not a stream
                with open_decompressed(path, source.member) as stream, temporary_path.open("wb") as output:
                    shutil.copyfileobj(stream, output)
                path = temporary_path
            with path.open("rb") as file:
                if (signature := file.read(4)) == b"SDDS":
                    return turn_by_turn.read(path, _detect_sdds_datatype(source, file))
            if signature == b"\x89HDF":
                if (datatype := _detect_doros_datatype(path)) is None:
                    raise InputError(f"{source} is HDF5, but no group has DOROS's horOscillationData or horPositions.")
                return turn_by_turn.read(path, datatype)
            if not signature:
                raise InputError(f"{source} is empty.")
            with open_decompressed(path) as stream:
                text = decode_text(stream.read())[0]
            temporary_path.write_text(text, errors="replace")  # turn_by_turn reads text in the locale's encoding
            return turn_by_turn.read(temporary_path, "ascii")
    except InputError:
        raise
    except Exception as error:  # a damaged file can cause any exception type in turn_by_turn
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200].rstrip(".")
        reason = "its rows differ in length" if "inhomogeneous" in reason else reason
        raise InputError(f"Cannot read {source} as turn-by-turn data: {reason}. Is it cut short?") from error


def _detect_sdds_datatype(source: Source, file: BinaryIO) -> str:
    header_lines = takewhile(lambda line: not line.startswith(b"&data"), file)
    defined_names = re.findall(rb'name\s*=\s*"?(\w+)', b"".join(header_lines))
    for name, datatype in _SDDS_DATATYPES.items():
        if name in defined_names:
            return datatype
    raise InputError(
        f"{source} is SDDS, but not turn-by-turn data of the LHC, SPS or PSB: its header defines none of "
        f"{format_list(map(bytes.decode, _SDDS_DATATYPES))}."
    )


def _detect_doros_datatype(path: Path) -> str | None:
    """Prefer the oscillation channel. A channel that was not acquired holds one placeholder value."""
    import h5py

    with open_hdf5(path) as file:
        groups = [member for member in file.values() if isinstance(member, h5py.Group)]
        for dataset, datatype in (("horOscillationData", "doros_oscillations"), ("horPositions", "doros_positions")):
            if any(dataset in group and group[dataset].size > 1 for group in groups):
                return datatype
    return None


def write_turns(path: Path, planes: list[Turns]) -> None:
    """Write binary SDDS in the LHC's layout, in which a plane that is absent is all zeros.

    That layout has one list of monitors, so a bunch whose planes list different monitors is written as ASCII SDDS.
    """
    import turn_by_turn

    if len(planes) == 2 and planes[0].bunch == planes[1].bunch and set(planes[0].names) != set(planes[1].names):
        _write_ascii(path, planes)
        return
    names = pd.unique(np.concatenate([plane_data.names for plane_data in planes]))
    bunches = list(dict.fromkeys(plane_data.bunch for plane_data in planes))
    turn_count = planes[0].positions.shape[1]
    frames = {
        (plane_data.bunch, plane_data.plane): pd.DataFrame(plane_data.positions, plane_data.names)
        for plane_data in planes
    }
    matrices = [
        turn_by_turn.TransverseData(
            *(
                frames.get((bunch, plane), pd.DataFrame()).reindex(names, columns=range(turn_count), fill_value=0.0)
                for plane in PLANES
            )
        )
        for bunch in bunches
    ]
    with write_atomically(path) as temporary_path:
        turn_by_turn.lhc.write_tbt(temporary_path, turn_by_turn.TbtData(matrices, nturns=turn_count, bunch_ids=bunches))


def _write_ascii(path: Path, planes: list[Turns]) -> None:
    """Write ASCII SDDS in full single precision. turn_by_turn's writer rounds to six decimals, or micrometres."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.write("#SDDSASCIIFORMAT v1\n")
        for turns in planes:
            for index, (name, row) in enumerate(zip(turns.names, turns.positions, strict=True)):
                file.write(f"{PLANES.index(turns.plane)} {'_'.join(name.split())} {index} ")
                np.savetxt(file, row[None], "%.9g")
