"""Settings of the collimator study and of its simulation."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Apply, Fit, Input, Positive, TimeZone
from lhcml_dist.model_selection.settings import FoldCount
from lhcml_dist.studies.settings import Seeded, Settings


class CollimatorSettings(Settings):
    data: Input = None
    """Logs of losses and jaw positions: Timber exports, or tables with the columns time, loss, left and right."""
    labels: Fit[Input] = None
    """Training labels: a table with the columns collimator, time and label (1 for an alignment spike)."""
    model: Fit[Input] = None
    """The directory of an earlier run, whose saved ensemble classifies the stops. Excludes labels."""
    beam: Fit[Input] = None
    """A table with the columns collimator, centre and sigma: the expected beam centre and size, in the unit of the
    jaw positions. It is required for the feature position_sigma."""
    method: Fit[Literal["selected", "paper"]] = "selected"
    """selected runs forward selection on 14 features and sets the decision threshold for recall. paper uses the five
    published features, untransformed, and a majority vote."""
    recall: Fit[float] = Field(0.95, gt=0, lt=1)
    """Target recall: the fraction of alignment spikes that the decision threshold should accept."""
    trials: Fit[int] = Field(12, ge=0, le=10_000)
    """Number of hyperparameter search trials for each model. 0 keeps the default hyperparameters."""
    repeats: Fit[int] = Field(30, ge=1, le=10_000)
    """Number of cross-validation repeats in the model comparison."""
    folds: Fit[FoldCount] = 10
    """Number of cross-validation folds in each repeat."""
    holdout: Fit[float] = Field(0.25, ge=0.01, le=0.5)
    """Fraction of the labelled stops that is held out as the test set for the final precision and recall."""
    tolerance: Fit[Positive] = 0.004
    """Maximum change of position between readings for a jaw at rest, in the unit of the jaw positions (mm)."""
    timezone: Fit[TimeZone] = "UTC"
    """Time zone of timestamps that do not state one, such as Europe/Zurich."""
    align: Apply[int] = Field(0, ge=0, le=100)
    """Number of simulated collimators per beam to align with the ensemble, in sequence and in parallel."""

    @model_validator(mode="after")
    def _check_required_inputs(self) -> Self:
        if (self.labels is None) == (self.model is None):
            raise ValueError("give either labels, to train on, or the model of an earlier run.")
        if self.data is None and not (self.align and self.model):
            raise ValueError("data is missing. Give the logs of losses and jaw positions.")
        return self


class CollimatorSimulation(Seeded):
    stops: int = Field(1500, ge=10, le=100_000)
    """Number of jaw stops. On average 68% are alignment spikes, as in the paper."""
