"""Settings that every study shares."""

from typing import Literal

from pydantic import Field

from lhcml_dist.keys import Execution, Fit, Presentation, SettingsModel


class Seeded(SettingsModel):
    """Base of a simulator's settings."""

    seed: Fit[int] = Field(0, ge=0)
    """Seed of every random draw."""


class Settings(Seeded):
    """Base of a study's settings. Each field is a key of the job file, and its docstring is the help text."""

    report: Presentation[bool] = True
    """Write report.html. `lhcml report DIR` can write it later."""


class DeviceSettings(Settings):
    """Base of the settings of a study that can use a GPU."""

    device: Execution[Literal["auto", "cpu", "cuda"]] = "auto"
    """Where the numerics run. auto uses a GPU if there is one; cuda fails if there is none."""
    gpus_per_worker: Execution[float] = Field(1, ge=0.01, le=1)
    """Fraction of a GPU for each worker."""

    @property
    def requested_gpus(self) -> float:
        """GPUs for each worker, in studies where auto means the CPU."""
        return self.gpus_per_worker if self.device == "cuda" else 0
