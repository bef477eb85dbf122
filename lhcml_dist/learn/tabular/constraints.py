"""Valid ranges of hyperparameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.base import BaseEstimator


@dataclass(frozen=True)
class Constraint:
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            f"{self.description} or {other.description}", lambda value: self.accepts(value) or other.accepts(value)
        )


NONE = Constraint("None", lambda value: value is None)
INTEGER = Constraint("an integer", lambda value: isinstance(value, Integral))
COUNT = Constraint("an integer >= 1", lambda value: isinstance(value, Integral) and int(value) >= 1)
COUNT_LIST = Constraint(
    "a list of integers >= 1", lambda value: isinstance(value, list | tuple) and all(map(COUNT.accepts, value))
)
AT_LEAST_TWO = Constraint("an integer >= 2", lambda value: isinstance(value, Integral) and int(value) >= 2)
POSITIVE = Constraint("a finite number > 0", lambda value: isinstance(value, Real) and 0 < float(value) < math.inf)
NON_NEGATIVE = Constraint(
    "a finite number >= 0", lambda value: isinstance(value, Real) and 0 <= float(value) < math.inf
)
FRACTION = Constraint("a number in (0, 1]", lambda value: isinstance(value, Real) and 0 < float(value) <= 1)
INFINITY = Constraint("infinity", lambda value: isinstance(value, Real) and value == math.inf)


def check_constraints(constraints: Mapping[str, Constraint], parameters: Mapping[str, Any]) -> None:
    """Raise ValueError for the first of `parameters` that violates its constraint."""
    for name, value in parameters.items():
        if name in constraints and not constraints[name].accepts(value):
            raise ValueError(f"The '{name}' parameter must be {constraints[name].description}. Got {value!r} instead.")


class ConstrainedEstimator(BaseEstimator):
    constraints: ClassVar[Mapping[str, Constraint]]

    def check_parameters(self) -> None:
        check_constraints(self.constraints, self.get_params())
