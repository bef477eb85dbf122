"""Metadata from file paths: the seed, the study or case, and the angle."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.sixdesk import parse_dares_name
from lhcml_dist.formats.sources import Source

_SEED_PATTERN = re.compile(r"(?i)seed[\W_]?(\d+)|(?<![^/])(\d+)(?=/[\d._]+/[^/]+$)|(?<![^/])(\d+)(?=/[^/]+$)")
"""Group 1 is a number after "seed". Groups 2 and 3 are numeric directory names."""
_MAX_COARSE_ANGLE_COUNT = 6
"""A finer scan is expected to have round steps, in multiples of 0.05 degrees."""


def parse_seed(source: Source) -> float:
    """Return the last number after "seed" in the path, or else a numeric directory name, or else 1."""
    matches = list(_SEED_PATTERN.finditer(str(source.path or "")))
    matches = [match for match in matches if match[1]] or matches
    return float(matches[-1][matches[-1].lastindex or 0]) if matches else 1.0


def get_study_names(rows: pd.DataFrame, sources: Sequence[Source]) -> pd.Categorical:
    """Return each row's study or case. Single-seed files whose names differ only in the seed share one."""
    keys, seeds = rows[["input", "study_suffix"]], rows["seed"].to_numpy()
    starts = np.flatnonzero((keys != keys.shift()).any(axis=1))
    inputs, suffixes = keys["input"].to_numpy()[starts], keys["study_suffix"].iloc[starts]
    min_seeds = pd.Series(np.minimum.reduceat(seeds, starts)).groupby(inputs).transform("min")
    max_seeds = pd.Series(np.maximum.reduceat(seeds, starts)).groupby(inputs).transform("max")
    names = [
        _get_study_name(sources[index], min_seed if min_seed == max_seed else None) + suffix
        for index, suffix, min_seed, max_seed in zip(inputs, suffixes, min_seeds, max_seeds, strict=True)
    ]
    codes, categories = pd.Index(names).factorize()
    return pd.Categorical.from_codes(np.repeat(codes, np.diff(starts, append=len(rows))), categories)


def _get_study_name(source: Source, seed: float | None) -> str:
    """Return the source's name, with * in place of the number that equals `seed`."""
    name = source.name
    if dares_name := parse_dares_name(source.path):
        return str(PurePosixPath(name).with_name(f"{dares_name.study}.{dares_name.conditions}"))
    number_spans = [match.span() for match in re.finditer(r"\d+", name)]
    labelled_spans = [match.span(1) for match in _SEED_PATTERN.finditer(name) if match[1]]
    for start, end in reversed(number_spans + labelled_spans):
        if int(name[start:end]) == seed:
            return f"{name[:start]}*{name[end:]}"
    return name


class _Scan(NamedTuple):
    """The DAres files in one directory whose names differ only in the angle index."""

    directory: Path
    study: str
    conditions: str

    @property
    def summary_path(self) -> Path:
        return self.directory / f"DAres.{self.study}.{self.conditions}.plot"


def _group_by_scan(paths: Iterable[Path | None]) -> dict[_Scan, dict[int, int]]:
    """For each scan, map the indices of its files in `paths` to their angle indices."""
    scans: dict[_Scan, dict[int, int]] = {}
    for index, path in enumerate(paths):
        if path and (name := parse_dares_name(path)):
            scans.setdefault(_Scan(path.parent, name.study, name.conditions), {})[index] = name.angle
    return scans


def find_scan_files(sources: Sequence[Source]) -> list[Source]:
    """List the local files that determine the angle count of each scan in `sources`: its DAres files and summary."""
    scans = _group_by_scan(source.path for source in sources)
    paths = sorted(path for directory in {scan.directory for scan in scans} for path in directory.glob("DAres.*"))
    scan_paths = [paths[index] for scan, indices in _group_by_scan(paths).items() if scan in scans for index in indices]
    scan_paths += [scan.summary_path for scan in scans if scan.summary_path.is_file()]
    return [Source(path.name, path) for path in scan_paths]


def compute_angle_steps(
    sources: Sequence[Source], input_sources: Sequence[Source], angle_count: int | None, notes: list[str]
) -> np.ndarray:
    """Return the factor that converts each source's angles to degrees. A DAres file has only the angle's index.

    `input_sources` must include `sources` and the result of `find_scan_files`. No other file is read.
    """
    complete_scans = _group_by_scan(source.path for source in input_sources)
    local_paths = {source.path for source in input_sources if not source.remote_fingerprint}
    steps = np.ones(len(sources))
    for scan, angle_indices in _group_by_scan(source.path for source in sources).items():
        max_index, has_summary = max(complete_scans[scan].values()), scan.summary_path in local_paths
        steps[list(angle_indices)] = 90 / (_count_angles(scan, has_summary, max_index, angle_count, notes) + 1)
    return steps


def _count_angles(scan: _Scan, has_summary: bool, max_index: int, angle_count: int | None, notes: list[str]) -> int:
    """Return `angle_count` if set, or else the row count of the scan's .plot summary, or else `max_index`."""
    if angle_count is None and has_summary:
        angle_count = max(max_index, len(scan.summary_path.read_bytes().strip().splitlines()))
    if angle_count is None:
        is_plausible = max_index <= _MAX_COARSE_ANGLE_COUNT or 1800 % (max_index + 1) == 0
        notes.append(f"DAres files are taken to have {max_index} angles; if the last are missing, set angles")
    else:
        is_plausible = max_index <= angle_count
    if not is_plausible:
        raise InputError(
            f"angles: the DAres files of {scan.study} go up to angle {max_index}, which would make steps of "
            f"{90 / (max_index + 1):.3f} degrees. Are the last ones missing? Set angles to the number scanned."
        )
    return angle_count or max_index
