"""Settings of the lifetime study and of its simulator."""

from typing import Literal

from pydantic import Field

from lhcml_dist.keys import Apply, Fit, Input, OneOrMore, Positive, TimeZone
from lhcml_dist.model_selection.settings import FoldCount
from lhcml_dist.studies.settings import Seeded, Settings


class LifetimeSettings(Settings):
    data: Fit[Input]
    """Timber exports or TFS files with the intensity, the machine settings and the fill number; or a table with a row
    for each measurement and a column called lifetime, in hours."""
    knobs: Fit[OneOrMore[str] | None] = None
    """Machine settings to model, as names or globs. Default: variables named like tunes, chromaticities, octupoles and
    coupling; in a table without such names, all numeric columns except counters."""
    intensity: Fit[str | None] = None
    """Variable from which lifetimes are computed. Default: the beam's only variable with intensity in its name."""
    beam: Fit[int | None] = Field(None, ge=1, le=2)
    """Beam to analyse. Variables of the other beam are ignored. Default: 1, unless the data have only beam 2."""
    mode: Fit[OneOrMore[str] | None] = None
    """Beam modes to select, as names or globs, such as PRERAMP. Default: all modes with beam."""
    window: Fit[Positive] = 60
    """Duration in seconds of the window for each lifetime. Readings further apart give one lifetime for each pair."""
    method: Fit[Literal["process", "paper"]] = "process"
    """Surrogate and optimiser. process searches a Gaussian process where it is trusted and safe. paper runs
    Nelder-Mead on LightGBM."""
    second: Fit[str | None] = None
    """Second objective: a variable to keep low, or none. For a logged emittance, its growth rate per hour is used.
    Default: variables named like a stability flag, or else like an emittance."""
    limit: Fit[float | None] = None
    """Upper limit of the second objective. Default: 0.5 for a flag; otherwise just above the lower cluster of its
    values, if they form two."""
    tunes: Fit[OneOrMore[str] | None] = Field(None, min_length=2, max_length=2)
    """Names of the two knobs that are the tunes. Default: recognised by name."""
    separation: Apply[float] = Field(0.01, ge=0, lt=0.5)
    """Minimum distance between the fractional tunes of a proposal."""
    bounds: Apply[dict[str, float | tuple[float, float]]] = Field(default_factory=dict)
    """Search range or fixed value, by knob: {chromaticity: [5, 15]}. Default: the range of the data."""
    trust: Apply[float] = Field(0.5, gt=0, le=1)
    """Maximum standard deviation of a trusted prediction, as a fraction of the prior's, which holds far from any
    data."""
    suggestions: Apply[int] = Field(10, ge=0, le=200)
    """Number of points to suggest for the next scan."""
    folds: Apply[FoldCount] = 5
    """Number of cross-validation folds that score the model. No fill is split between folds."""
    timezone: Fit[TimeZone] = "UTC"
    """Time zone of timestamps whose file declares none, such as Europe/Zurich."""


class LifetimeSimulation(Seeded):
    fills: int = Field(100, ge=0, le=10_000)
    """Number of operational fills, all close to the nominal settings."""
    scans: int = Field(20, ge=0, le=1000)
    """Number of fills that scan the tunes, each at a random chromaticity and octupole current."""
    points: int = Field(30, ge=1, le=200)
    """Number of working points in a scan. Each is held for one minute."""
