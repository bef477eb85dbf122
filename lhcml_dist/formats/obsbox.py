"""ObsBox trigger files: the metadata in their names, and their position buffers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from lhcml_dist.formats.hdf5 import open_hdf5
from lhcml_dist.formats.suffixes import BINARY_FORMATS

if TYPE_CHECKING:
    import h5py

REVOLUTIONS_PER_SECOND = 11245.5
MAX_SLOT_COUNT, MAX_TURN_COUNT = 8192, 1 << 24
PLANES = {"H": "horizontal", "V": "vertical"}

_TIME = re.compile(r"(20\d\d)(\d\d)(\d\d)_(\d\d)h?(\d\d)m?(\d\d)s?(?:_?(\d{1,6})(?:us)?)?(?!\d)")
_FILL = re.compile(r"(\d{4,5})_\D")
_PICKUP = re.compile(r"(?<![A-Z])Q\d{1,2}(?!\d)", re.IGNORECASE)
_BUFFER = re.compile(r"(?:.*/)?B([12])/(H|V)(?:orizontal|ertical)", re.IGNORECASE)


@dataclass(frozen=True)
class TriggerMetadata:
    fill: int | None
    pickup: str | None
    time: datetime | None
    """UTC."""


def is_trigger_file(path: Path) -> bool:
    return BINARY_FORMATS.get(path.suffix.lower()) == "hdf5"


def parse_trigger_name(name: str, modified_ns: int) -> TriggerMetadata:
    """Parse the fill, pickup and time in a file name. `modified_ns` is the file's modification time."""
    fill, pickup = _FILL.match(name), _PICKUP.search(name)
    return TriggerMetadata(
        int(fill[1]) if fill else None, pickup[0].upper() if pickup else None, _parse_time(name, modified_ns)
    )


def _parse_time(name: str, modified_ns: int) -> datetime | None:
    """Convert from Geneva time. In the repeated hour at the end of daylight saving time, `modified_ns` decides."""
    from lhcml_dist.formats.times import GENEVA_TIME_ZONE

    if not (match := _TIME.search(name)):
        return None
    year, month, day, hour, minute, second, microsecond = (int(group or 0) for group in match.groups())
    try:
        local_time = datetime(year, month, day, hour, minute, second, microsecond, ZoneInfo(GENEVA_TIME_ZONE))
    except ValueError:
        return None
    earlier_time, later_time = (local_time.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return later_time if abs(later_time.timestamp() - modified_ns / 1e9) < 1800 else earlier_time


def iterate_buffers(path: Path) -> Iterator[tuple[int, str, h5py.Dataset]]:
    """Yield the beam, plane and (turn, slot) dataset of each buffer. The file stays open during iteration."""
    import h5py

    with open_hdf5(path, rdcc_nbytes=0) as file:
        names: list[str] = []
        file.visit(names.append)
        matches = [(match, file[name]) for name in names if (match := _BUFFER.fullmatch(name))]
        if not matches:
            raise ValueError("it has no dataset such as B1/horizontal or B2/vertical")
        for match, dataset in matches:
            if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 2 or dataset.dtype.kind not in "iuf":
                raise ValueError(f"{match[0]} is not a table of numbers by turn and slot")
            if not 0 < dataset.shape[1] <= MAX_SLOT_COUNT or len(dataset) > MAX_TURN_COUNT:
                raise ValueError(
                    f"{match[0]} has shape {dataset.shape}; it should have up to {MAX_TURN_COUNT} turns by "
                    f"up to {MAX_SLOT_COUNT} slots"
                )
            yield int(match[1]), match[2].upper(), dataset
