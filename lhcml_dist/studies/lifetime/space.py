"""The search space: the machine settings that may be proposed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import find_column
from lhcml_dist.studies.lifetime.variables import find_tunes

type Bounds = Mapping[str, float | tuple[float, float]]

_MAX_KNOB_COUNT = 30


class Tune(NamedTuple):
    knob_index: int | None
    """None if the tune is constant."""
    first_value: float


@dataclass(frozen=True)
class SearchSpace:
    """Points are scaled so that each knob's measurements range from 0 to 1."""

    names: list[str]
    origin: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    nominal: np.ndarray
    """The median of the measurements."""
    tunes: list[Tune]
    """Two, or none."""
    min_separation: float

    @property
    def tune_indices(self) -> list[int]:
        """The indices of the tunes that vary."""
        return [tune.knob_index for tune in self.tunes if tune.knob_index is not None]

    def to_physical_units(self, x: np.ndarray) -> np.ndarray:
        return self.origin + x * self.scale

    def is_allowed(self, x: np.ndarray) -> np.ndarray:
        return self._compute_separation(x) >= self.min_separation if self.tunes else np.ones(len(x), bool)

    def append_separation(self, x: np.ndarray) -> np.ndarray:
        """Add the tune separation as a feature, since stability depends on it through coupling."""
        if not self.tune_indices:
            return x
        return np.column_stack([x, self._compute_separation(x) / self.scale[self.tune_indices].max()])

    def _compute_separation(self, x: np.ndarray) -> np.ndarray:
        """Return the distance between the fractional tunes."""
        values = self.to_physical_units(x)
        qx, qy = (np.full(len(x), constant) if index is None else values[:, index] for index, constant in self.tunes)
        return np.abs((qx - qy + 0.5) % 1 - 0.5)


def build_space(
    knobs: pd.DataFrame,
    requested_tunes: Sequence[str] | None,
    separation: float,
    is_separation_explicit: bool,
    bounds: Bounds,
    notes: list[str],
) -> SearchSpace | None:
    """Return the space of the knobs that vary, or None if none does. Raise InputError if it has no allowed point."""
    varying = knobs.loc[:, knobs.max() - knobs.min() > 1e-9 * knobs.abs().max()]
    names, tune_names = list(varying.columns), find_tunes(requested_tunes, list(knobs.columns))
    if constant_names := [name for name in knobs if name not in names]:
        notes.append(f"{format_list(constant_names, 6)} never changed, so their effect cannot be estimated")
    if not names:
        return None
    if len(names) > _MAX_KNOB_COUNT:
        raise InputError(f"knobs: there are {len(names)}, and {_MAX_KNOB_COUNT} is the limit. Name those that matter.")
    if separation and not tune_names:
        if is_separation_explicit:
            raise InputError(f"separation: it is not clear which of {format_list(names, 8)} are the tunes. Set tunes.")
        notes.append("no two knobs are named like tunes, so separation is not applied; set tunes if there are any")
    origin, scale = varying.min().to_numpy(), (varying.max() - varying.min()).to_numpy()
    low, high = _scale_bounds(bounds, names, origin, scale)
    tunes = [Tune(names.index(name) if name in names else None, float(knobs[name].iloc[0])) for name in tune_names]
    nominal = (varying.median().to_numpy() - origin) / scale
    space = SearchSpace(names, origin, scale, low, high, nominal, tunes, separation)
    if not space.is_allowed(np.random.default_rng(0).uniform(low, high, (5000, len(low)))).any():
        raise InputError(f"separation: within the data and bounds, the tunes are never {separation:g} apart. Lower it.")
    return space


def _scale_bounds(
    bounds: Bounds, names: list[str], origin: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled lower and upper bound of each knob, clipped to the range of the measurements."""
    low, high = np.zeros(len(names)), np.ones(len(names))
    for name, interval in bounds.items():
        index = names.index(find_column(name, names, "bounds: the list of knobs that vary"))
        scaled = (np.sort(np.broadcast_to(interval, 2)) - origin[index]) / scale[index]
        if scaled[0] > 1 or scaled[1] < 0:
            raise InputError(
                f"bounds: {name} was only measured from {origin[index]:g} to {origin[index] + scale[index]:g}, "
                f"not at {interval}."
            )
        low[index], high[index] = scaled.clip(0, 1)
    return low, high
