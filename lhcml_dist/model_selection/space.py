"""Hyperparameter search spaces."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lhcml_dist.errors import InputError
from lhcml_dist.keys import SettingsModel, validate_settings

_CHOICE_TYPES = (list, tuple, range, np.ndarray)


class _RangeSettings(SettingsModel):
    low: int | float
    """The lower bound, inclusive."""
    high: int | float
    """The upper bound, inclusive."""
    log: bool = False
    """Search on a logarithmic scale."""
    type: Literal["int", "float"] | None = None
    """Default: int if both bounds are integers and the model's default for the parameter is not a float."""
    steps: int = Field(5, ge=2, le=10**6)
    """Number of grid points."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log.")
        if self.type == "int" and math.ceil(self.low) > self.high:
            raise ValueError("there is no whole number between low and high.")
        return self


@dataclass(frozen=True)
class Dimension:
    """A list of `choices`, or else a range. Samplers draw coordinates: a choice's index, or a value in the range."""

    choices: list[Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False
    is_integer: bool = False
    steps: int = 0

    def make_distribution(self) -> Any:
        """Return the Optuna distribution of the coordinate."""
        from optuna import distributions

        if self.choices is not None:
            return distributions.CategoricalDistribution(list(range(len(self.choices))))
        if self.is_integer:
            return distributions.IntDistribution(int(self.low), int(self.high), log=self.log)
        return distributions.FloatDistribution(self.low, self.high, log=self.log)

    def list_grid_coordinates(self) -> list[Any]:
        if self.choices is not None:
            return list(range(len(self.choices)))
        points = (np.geomspace if self.log else np.linspace)(self.low, self.high, self.steps)
        return (np.unique(points.round().astype(int)) if self.is_integer else points).tolist()

    def list_grid_values(self) -> list[Any]:
        return list(map(self.get_value, self.list_grid_coordinates()))

    def get_value(self, coordinate: Any) -> Any:
        return coordinate if self.choices is None else self.choices[coordinate]


type Space = dict[str, Dimension]


def parse_space(entries: Mapping[str, Any], defaults: Mapping[str, Any]) -> Space:
    """Parse the `space` setting.

    Parameters
    ----------
    entries
        For each parameter: a list of choices, a mapping that describes a range, or a fixed value.
    defaults
        The model's default parameters. A range with integer bounds is continuous if the default is a float.

    Returns
    -------
    dict of Dimension

    Raises
    ------
    InputError
        For an invalid range or an empty list.
    """
    return {name: _parse_dimension(name, entry, defaults.get(name)) for name, entry in entries.items()}


def select_fixed_params(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of the `space` setting that are neither choices nor a range."""
    return {name: entry for name, entry in entries.items() if not isinstance(entry, (Mapping, *_CHOICE_TYPES))}


def _parse_dimension(name: str, entry: Any, default: Any) -> Dimension:
    if not isinstance(entry, Mapping):
        choices = list(entry) if isinstance(entry, _CHOICE_TYPES) else [entry]
        if not choices:
            raise InputError(f"space, {name}: the list of choices is empty.")
        return Dimension(choices)
    bounds = validate_settings(_RangeSettings, entry, f"space, {name}")
    if bounds.type:
        is_integer = bounds.type == "int"
    else:
        is_integer = isinstance(bounds.low, int) and isinstance(bounds.high, int) and not isinstance(default, float)
    low, high = (math.ceil(bounds.low), math.floor(bounds.high)) if is_integer else (bounds.low, bounds.high)
    return Dimension(None, low, high, bounds.log, is_integer, bounds.steps)


def _make_log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def get_default_space(model: str, class_count: int) -> dict[str, Any]:
    """Return a built-in model's default `space` setting, or an empty one for any other model."""
    spaces: dict[str, dict[str, Any]] = {
        "lr": {"C" if class_count else "alpha": _make_log_range(1e-3, 1e3)},
        "nn": {
            "hidden": _make_log_range(16, 256),
            "layers": [1, 2],
            "learning_rate": _make_log_range(1e-3, 5e-2),
            "alpha": _make_log_range(1e-5, 1.0),
        },
        "svm": {"C": _make_log_range(0.1, 300.0), "gamma": _make_log_range(3e-3, 3.0)},
        "dt": {"max_depth": _make_log_range(2, 24), "min_samples_leaf": _make_log_range(1, 50)},
        "rf": {"min_samples_leaf": _make_log_range(1, 30), "max_features": {"low": 0.1, "high": 1.0}},
        "gb": {
            "n_estimators": _make_log_range(50, 400),
            "learning_rate": _make_log_range(0.01, 0.3),
            "num_leaves": _make_log_range(4, 96),
            "min_child_samples": _make_log_range(2, 80),
            "colsample_bytree": {"low": 0.4, "high": 1.0},
        },
        "knn": {"n_neighbors": _make_log_range(1, 40), "weights": ["uniform", "distance"]},
    }
    return spaces.get(model, {})
