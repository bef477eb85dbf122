"""Parsers of LHC element names. In other machines' names, only the element type is recognised."""

import re

_LOCATION_PATTERN = re.compile(r"(?i)[^.]+\.[A-Z]?(\d+)([LR])([1-8])\b")
_MID_ARC_CELL = 34


def parse_element_type(name: str) -> str:
    """Return BPMSW for BPMSW.1L1.B1, and MQC for MQC1LE."""
    return re.split(r"[\d.:-]", name.upper(), maxsplit=1)[0]


def parse_beam(name: str) -> int:
    """Return 1 for BPM.12R1.B1 or LHC.BPM.1L1.B1_DOROS, and 0 if the name has no beam."""
    match = re.search(r"(?i)\.B([12])(?![A-Z\d])(?!.*\.)", name)
    return int(match[1]) if match else 0


def parse_location(name: str) -> tuple[int, int] | None:
    """Return the interaction point and the cell number, which is negative to its left. None if not an LHC name."""
    match = _LOCATION_PATTERN.match(name)
    if match is None:
        return None
    cell, side, interaction_point = match.groups()
    return int(interaction_point), -int(cell) if side.upper() == "L" else int(cell)


def estimate_ring_position(name: str) -> float:
    """Return the approximate position on a scale with interaction point n at n. NaN if not an LHC name."""
    location = parse_location(name)
    return location[0] + location[1] / (2 * _MID_ARC_CELL + 1) if location else float("nan")


def is_in_straight_section(name: str) -> bool:
    """True up to cell 7. Those monitors have long cables and more noise."""
    location = parse_location(name)
    return location is not None and abs(location[1]) <= 7


def is_in_arc(name: str) -> bool:
    """True from cell 15 on, and for every monitor of another machine, as in omc3."""
    location = parse_location(name)
    return location is None or abs(location[1]) >= 15
