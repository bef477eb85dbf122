"""Settings of the optics study and of its simulator."""

from typing import Literal

from pydantic import Field

from lhcml_dist.keys import Apply, Fit, Input, OneOrMore, Positive
from lhcml_dist.model_selection.settings import FoldCount
from lhcml_dist.studies.settings import DeviceSettings, Seeded


class OpticsSettings(DeviceSettings):
    model: Fit[Input]
    """Twiss table of the design optics, with quadrupoles and monitors, such as omc3's twiss_elements.dat."""
    measurement: Input
    """Directory of omc3 or GetLLM results, a list of those files, or a twiss table."""
    method: Fit[Literal["bayes", "paper"]] = "bayes"
    """bayes fits the exact optics under a prior. paper trains regressors on generated samples."""
    observables: Fit[OneOrMore[Literal["phase", "beta", "dispersion"]]] = Field(
        ["phase", "beta", "dispersion"], min_length=1
    )
    """Kinds of reading to use, if the measurement has them. Phase advances are always used."""
    spread: Fit[dict[str, Positive]] = Field(default_factory=dict)
    """Prior rms error, in units of 1e-4 of a magnet's strength, by glob of magnet names: {'MQX*': 10}. It overrides
    the defaults for LHC magnets, and the default of 20 for others."""
    phase_noise: Fit[Positive] = 1e-3
    """Rms phase noise of a monitor at beta = 171 m, in units of 2 pi, if the measurement has no uncertainties.
    For method=bayes it is only the initial value."""
    regressors: Fit[OneOrMore[Literal["ridge", "forest", "network"]]] = Field(
        ["ridge", "forest", "network"], min_length=1
    )
    """Regressors that method=paper compares."""
    samples: Fit[int] = Field(10_000, ge=100, le=1_000_000)
    """Number of rings with random errors to generate, for method=paper or save_samples."""
    folds: Fit[FoldCount] = 5
    """Number of cross-validation folds for method=paper."""
    save_samples: Apply[bool] = False
    """Write the generated rings to samples.zarr, with either method."""

    @property
    def generated_count(self) -> int:
        """Number of rings that this job generates, which is 0 if it has no use for them."""
        return self.samples if self.method == "paper" or self.save_samples else 0


class OpticsSimulation(Seeded):
    cells: int = Field(12, ge=3, le=200)
    """Number of FODO cells in each of the ring's eight arcs."""
    large: int = Field(2, ge=0, le=8)
    """Number of magnets whose error is 15 to 30 times the rms error."""
    phase_noise: float = Field(3e-4, ge=0, le=0.02)
    """Rms phase noise of each monitor, in units of 2 pi."""
    missing: float = Field(0.1, ge=0, le=0.8)
    """Fraction of the monitors that are missing in each plane."""
