"""Settings of the kernel test and of its simulator."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Apply, Fit, Input, InputOrCount, OneOrMore, Positive
from lhcml_dist.studies.settings import DeviceSettings, Seeded

MAX_CENTRE_COUNT = 50_000
MAX_TOY_COUNT = 2_000_000
MIN_REFERENCE_SIZE = 30

CentreCount = Annotated[int, Field(ge=1, le=MAX_CENTRE_COUNT)]


class NplmSettings(DeviceSettings):
    reference: Fit[Input]
    """Good events, one in each row: a table file, or a directory, glob or list of tables, which are concatenated."""
    data: Input = None
    """Batches to test, one in each file: a file, directory, glob or list."""
    columns: Fit[OneOrMore[str] | None] = Field(None, min_length=1)
    """Columns to test. Default: all except the weights and identifiers, such as run and event numbers."""
    exclude: Fit[OneOrMore[str]] = []  # noqa: RUF012
    """Columns to exclude from the test."""
    weights: Fit[str | None] = None
    """Column of non-negative event weights, in the reference and in each batch that has it."""
    expected: Fit[Positive | None] = Field(None, le=1e8)
    """Poisson mean of the number of events in a good batch (N0), to test the count too. Default: shapes only."""
    method: Fit[Literal["combined", "paper"]] = "combined"
    """combined uses five kernel widths in one test. paper uses one width, the 90th percentile of pair distances,
    with 1000 centres and a penalty of 1e-6."""
    toys: Apply[int] = Field(1000, ge=1, le=MAX_TOY_COUNT)
    """Number of null toys (pseudo-experiments) for each batch size."""
    max_toys: Apply[int | None] = Field(None, ge=1, le=MAX_TOY_COUNT)
    """Number of toys for a batch whose t exceeds all of the first toys. Default: ten times toys, or more if a
    decision at alpha requires it."""
    alpha: Apply[float] = Field(0.01, gt=0, lt=1)
    """Family-wise error rate: the maximum probability that any good batch of a run is flagged."""
    sigma: Fit[OneOrMore[Annotated[float, Field(ge=1e-30, le=1e30)]] | None] = Field(None, min_length=1, max_length=32)
    """One kernel width or a list, in units of the scaled columns. Default: from the reference's pair distances."""
    centres: Fit[InputOrCount] = None
    """Number of Nystrom centres (M), or a table of them. Default: up to 400, selected from 2000 events."""
    penalty: Fit[Positive | None] = Field(None, ge=1e-16, le=1e6)
    """Regularisation strength (lambda), as Falkon defines it. Default: 0.05 divided by the events in a fit."""
    reference_size: Fit[Annotated[int, Field(ge=MIN_REFERENCE_SIZE)] | Literal["all"] | None] = None
    """Reference events in each fit, or all. Default: 32 to 64 times the batch size and at least 8192, if available."""
    scale: Fit[Literal["standard", "none"]] = "standard"
    """standard divides each column by its standard deviation in the reference. With the default widths, it uses
    the interdecile range if that is smaller, so that outliers cannot hide a change. none does not scale."""
    fit: Fit[Literal["one-step", "converged"]] = "one-step"
    """one-step computes t after one Newton step, as published. converged iterates Newton's method to convergence."""
    solver: Fit[Literal["native", "falkon"]] = "native"
    """native uses the built-in solver. falkon uses the Falkon library, which must be installed."""
    invalid: Fit[Literal["refuse", "drop"]] = "refuse"
    """For rows with NaN or infinity: refuse is an error; drop removes them and counts them in the summary."""
    size_step: Apply[float] = Field(0, ge=0, le=1)
    """Drop up to this fraction of each batch's rows at random, so that batches of similar size share their toys."""
    detail: Apply[int] = Field(5, ge=0, le=100)
    """Number of batches, in order of significance, that get histograms."""
    batch_size: Apply[int | None] = Field(None, ge=1, le=10**8)
    """Events in a batch, for a scan or a calibration without data. Default: expected, or the median batch size."""
    scan: Apply[bool] = False
    """Also scan the hyperparameters centres and penalty on null toys, as the papers do, and suggest values."""
    scan_centres: Apply[OneOrMore[CentreCount]] = Field([50, 100, 200, 500, 1000, 2000], min_length=1, max_length=30)
    """Numbers of centres to scan."""
    scan_penalties: Apply[OneOrMore[Positive]] = Field([1e-5, 1e-6, 1e-7, 1e-8], min_length=1, max_length=30)
    """Penalties to scan."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.data is None and not (self.batch_size or self.expected):
            raise ValueError("data is missing. Give the batches to test, or batch_size to calibrate or scan alone.")
        if isinstance(self.centres, int | float) and not (
            self.centres % 1 == 0 and 1 <= self.centres <= MAX_CENTRE_COUNT
        ):
            raise ValueError(f"centres={self.centres}: give an integer from 1 to {MAX_CENTRE_COUNT}, or a table.")
        if self.max_toys is not None and self.max_toys < self.toys:
            raise ValueError(f"max_toys={self.max_toys} is below toys={self.toys}. Raise it, or omit it.")
        if self.size_step and self.expected:
            raise ValueError("size_step would change the counts that expected tests. Omit it: toys are shared.")
        if self.solver == "falkon" and self.weights:
            raise ValueError("Falkon has no event weights. Use solver=native, or omit weights.")
        return self

    def get_fit_rows(self, reference_rows: int) -> int | None:
        """Return `reference_size` as a number, or None for the default."""
        return reference_rows if self.reference_size == "all" else self.reference_size


class NplmSimulation(Seeded):
    kind: Literal["drift_tubes", "benchmark"] = "drift_tubes"
    """Muons in a drift-tube chamber, or the papers' one-dimensional exponential."""
    reference_size: int = Field(200_000, ge=MIN_REFERENCE_SIZE, le=10**8)
    """Number of events in the reference."""
    batch_size: int | None = Field(None, ge=1, le=10**7)
    """Events in a batch. Default: 500 for drift tubes, and a mean of 2000 for the benchmark."""
    good: int = Field(4, ge=0, le=10_000)
    """Number of good batches."""
    faulty: int = Field(1, ge=0, le=1000)
    """Number of batches with each kind of fault or signal."""
    format: Literal["csv", "parquet"] = "csv"
    """File format of the reference and the batches."""
