"""Selection of variables by name: the beam's, the knobs, the tunes and the second objective."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from lhcml_dist.errors import InputError, format_list, suggest_choice
from lhcml_dist.formats.tables import find_column, normalize_name
from lhcml_dist.formats.timber import classify_variable, is_time_column

_TUNE_PATTERNS = [
    rf"tune({plane})$|(?<![a-z])q({plane})(b[12])?$|bbq({plane})$|({plane})tune$"
    for plane in ("h|x|1|horizontal", "v|y|2|vertical")
]
_KNOB_PATTERN = "|".join([*_TUNE_PATTERNS, r"chrom|qprime|(?<![a-z])(qp|dq)[hvxy12]?(b[12])?$|oct|ro[fd]\.|coupling"])
_STABLE_FLAG_PATTERN = "^(is|beam)?stab(le|ility)$"
_FLAG_PATTERN = f"instab|unstable|{_STABLE_FLAG_PATTERN}"
_NON_KNOB_PATTERN = (
    rf"emit|{_FLAG_PATTERN}|^unnamed:|loss|lumi|lifetime"
    r"|^(beam|start|end|second|predicted|(run|row|scan|point)?(id|no|nr|number)?)$"
)


class Selection(NamedTuple):
    """The settings of the same names, which select variables and rows."""

    beam: int | None
    mode: Sequence[str] | None
    knobs: Sequence[str] | None
    second: str | None


def match_globs(key: str, globs: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the `names` that match any of `globs`. Raise InputError for the setting `key` if one matches nothing."""
    matches = []
    for glob in globs:
        pattern = normalize_name(glob)
        glob_matches = [
            name for name in names if normalize_name(name) == pattern or fnmatchcase(normalize_name(name), pattern)
        ]
        if not glob_matches:
            raise InputError(f"{key}: there is no '{glob}' in the data. {suggest_choice(glob, names)}")
        matches += glob_matches
    return list(dict.fromkeys(matches))


def _matches_pattern(pattern: str, name: str) -> bool:
    """Search the normalised name, without any unit in brackets."""
    return bool(re.search(pattern, re.sub(r"[(\[].*", "", normalize_name(name))))


def _filter_names(pattern: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if _matches_pattern(pattern, name)]


def parse_beam(name: str) -> int | None:
    match = re.search(r"(?i)(?<![a-z])b(?:eam)?[ _]?([12])(?!\d)", name)
    return int(match[1]) if match else None


def filter_by_beam(names: Sequence[str], beam: int | None) -> list[str]:
    """Drop the other beam's names. `beam` defaults to the lowest that occurs."""
    beam = beam or min(filter(None, map(parse_beam, names)), default=1)
    return [name for name in names if parse_beam(name) in (beam, None)]


def find_intensity(glob: str | None, beam: int | None, names: Sequence[str]) -> str:
    if glob:
        matches = match_globs("intensity", [glob], names)
    else:
        matches = [name for name in filter_by_beam(names, beam) if classify_variable(name) == "intensity"]
    if len(matches) != 1:
        raise InputError(
            f"intensity: {'more than one' if matches else 'no'} variable is the beam's intensity, among "
            f"{format_list(matches or names, 8)}. Name it, or give a table with a column called lifetime."
        )
    return matches[0]


def find_knobs(
    globs: Sequence[str] | None, names: Sequence[str], fallback_names: Sequence[str], notes: list[str]
) -> list[str]:
    """Return the matches of `globs`, or else of `_KNOB_PATTERN`, or else `fallback_names` less counters and outputs."""
    if globs:
        return match_globs("knobs", globs, names)
    candidates = [
        name
        for name in names
        if not (classify_variable(name) or is_time_column(name) or _matches_pattern(_NON_KNOB_PATTERN, name))
    ]
    knobs = _filter_names(_KNOB_PATTERN, candidates) or [name for name in candidates if name in fallback_names]
    if unused := [name for name in candidates if name not in knobs]:
        notes.append(f"not used: {format_list(unused, 6)}; name them in knobs to use them")
    return knobs


def find_tunes(requested_names: Sequence[str] | None, knobs: Sequence[str]) -> list[str]:
    """Return the two tunes among `knobs`, or an empty list."""
    if requested_names:
        return [find_column(name, knobs, "tunes: the list of knobs") for name in requested_names]
    matches_by_plane = [_filter_names(pattern, knobs) for pattern in _TUNE_PATTERNS]
    for matches in matches_by_plane:
        if len(matches) > 1:
            raise InputError(f"tunes: {' or '.join(matches)} could each be a tune. Set tunes, or knobs.")
    return [matches[0] for matches in matches_by_plane] if all(matches_by_plane) else []


def find_second_objectives(glob: str | None, names: Sequence[str]) -> list[str]:
    """Return the variables, such as the emittances of both planes, whose maximum is the second objective."""
    if glob is None:
        return _filter_names(_FLAG_PATTERN, names) or _filter_names("emit", names)
    return [] if glob.lower() in ("none", "false") else match_globs("second", [glob], names)


def is_stable_flag(name: str) -> bool:
    """Whether the variable is 1 for a stable beam, and must therefore be inverted."""
    return _matches_pattern(_STABLE_FLAG_PATTERN, name)


def format_objective_label(name: str) -> str:
    return f"not {name}" if is_stable_flag(name) else name


def is_emittance(name: str) -> bool:
    return "emit" in normalize_name(name) and not re.search("growth|rate|blow", normalize_name(name))
