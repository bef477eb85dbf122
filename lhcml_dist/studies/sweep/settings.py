"""Settings of the sweep."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Execution, Fit, Input, Positive
from lhcml_dist.model_selection.settings import CodeReference, FoldCount, TableSettings

MAX_TRIAL_COUNT = 1_000_000


class SweepSettings(TableSettings):
    data: Fit[Input] = None
    """For a model: a table with a row for each sample, or several, which are concatenated."""
    label: Fit[str | None] = None
    """For a model: the column to predict."""
    model: Fit[CodeReference] = None
    """One of lr, nn, svm, dt, rf, gb and knn, or a scikit-learn estimator as package.module.Name or file.py:name."""
    objective: Fit[CodeReference] = None
    """Instead of a model: your own function, as file.py:name. It takes the parameters by name or as one dict, and
    returns a score, or yields one after each step so that it can be pruned."""
    job: Fit[Input] = None
    """Instead of a model: a job file of any study. space then has that job's keys, and metric names a number in its
    summary."""
    inputs: Fit[Input] = None
    """Files, directories or globs that your code reads. A change to one invalidates the cached trials, and they are
    sent with a batch job. Files opened from Python are tracked anyway; those opened by compiled code are not."""
    direction: Fit[Literal["auto", "minimize", "maximize"]] = "auto"
    """For an objective or a job. auto maximises a job's f1, recall, precision or accuracy, follows a cv job's metric
    for its best_score, and minimises anything else. A model's direction follows from metric."""
    space: Fit[dict[str, Any] | None] = None
    """The search space. For each parameter: a fixed value, a list of choices, or a range such as {low: 0.01, high:
    10.0, log: true}. A range may also have type (int or float) and, for a grid, steps. Built-in models have a
    default space."""
    trials: Fit[int | None] = Field(None, ge=1, le=MAX_TRIAL_COUNT)
    """Number of trials; raise it to extend a sweep. Default: 100, or the whole grid."""
    sampler: Fit[Literal["tpe", "random", "grid"]] = "tpe"
    """The search algorithm. tpe is the Tree-structured Parzen Estimator."""
    wave: Fit[int] = Field(4, ge=1, le=10_000)
    """Number of trials that are proposed together, and hence the maximum parallelism of tpe."""
    prune_after: Fit[int] = Field(1, ge=0)
    """Number of folds or steps after which a trial that is worse than the three best is pruned; 0 disables pruning."""
    folds: Fit[FoldCount] = 5
    """For a model: the number of cross-validation folds in a trial."""
    holdout: Fit[float] = Field(0.2, ge=0, le=0.5)
    """Fraction of a model's rows, or of a job's input, that is held out from the search to score the best trial. With a
    job, 0 searches on all input and gives no best_score."""
    timeout: Fit[Positive | None] = None
    """Seconds after which a trial is killed and recorded with the state timeout."""
    cpus_per_worker: Execution[int] = Field(1, ge=1)
    """Cores for each trial."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if sum(target is not None for target in (self.model, self.objective, self.job)) != 1:
            raise ValueError("give either model, with data and label, or objective, or job.")
        if self.job is not None and (self.metric is None or self.data is not None):
            raise ValueError("with job, give metric, a number in its summary such as held_out_loss, and no data.")
        if self.model is not None and self.data is None:
            raise ValueError("data is missing. Give the table that the model is fitted to.")
        if self.model is not None and self.holdout < 0.01:
            raise ValueError(f"holdout={self.holdout:g} is too small to score a model's winner. Give at least 0.01.")
        if self.objective is not None and self.data is not None:
            raise ValueError("an objective reads its own data. Leave data out, or sweep a model.")
        return self
