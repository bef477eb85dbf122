"""Settings of the vacuum study and of its simulation."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Fit, Input, OneOrMore, TimeZone
from lhcml_dist.model_selection.settings import FoldCount
from lhcml_dist.studies.settings import Seeded, Settings


class VacuumSettings(Settings):
    data: Input
    """Timber or NXCALS exports of the gauges, optionally with the beam intensity, the beam energy and the fill
    number. Without a fill number, each file is one fill."""
    labels: Fit[Input] = None
    """Training labels: a table with the columns fill, gauge and label (1 for heating). Without labels or a model,
    gauges are ranked by an anomaly score."""
    model: Fit[Input] = None
    """The directory of an earlier run, whose saved model scores the gauges. Excludes labels."""
    gauges: Fit[OneOrMore[str] | None] = None
    """Gauge names or glob patterns. Default: variables that end in .PR, or else all but the beam variables."""
    method: Fit[Literal["ensemble", "paper"]] = "ensemble"
    """ensemble classifies the residual of a fit of the pressure to the beam intensity and energy. paper uses 12
    principal components of the pressure, and tunes KNN and a neural network for recall."""
    recall: Fit[float] = Field(0.95, gt=0, lt=1)
    """Target recall: the fraction of heated gauges that the decision threshold should flag."""
    folds: Fit[FoldCount] = 4
    """Number of cross-validation folds. method=ensemble groups by fill, and uses fewer if fewer fills have a class."""
    trials: Fit[int] = Field(20, ge=1, le=10_000)
    """Number of random search trials for the neural network. Only method=paper uses it."""
    timezone: Fit[TimeZone] = "UTC"
    """Time zone of timestamps that do not state one, such as Europe/Zurich."""

    @model_validator(mode="after")
    def _check_exclusive_inputs(self) -> Self:
        if self.labels is not None and self.model is not None:
            raise ValueError("give labels, to train on, or the model of an earlier run, but not both.")
        return self


class VacuumSimulation(Seeded):
    fills: int = Field(8, ge=1, le=1000)
    """Number of fills. Each is written to one file."""
    gauges: int = Field(90, ge=1, le=2000)
    """Number of gauges."""
    heated: float = Field(0.15, ge=0, le=1)
    """Probability of heating for each gauge in each fill."""
