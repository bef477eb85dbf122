"""Settings of the bpm study and of its simulator."""

from typing import Literal

from pydantic import Field

from lhcml_dist.keys import Apply, Input, Positive
from lhcml_dist.studies.settings import Seeded, Settings


class BpmSettings(Settings):
    files: Input
    """Turn-by-turn SDDS files (LHC, SPS, PSB or ASCII), DOROS HDF5 files, or harmonic analyses (.linx and .liny)."""
    model: Input = None
    """Twiss table that gives each monitor's position s. Monitors that it lacks are listed in the notes."""
    method: Apply[Literal["residual", "paper", "dbscan", "lof"]] = "residual"
    """residual tests each monitor's residual from a low-rank model of the beam's motion. paper applies omc3's cuts and
    Isolation Forest. dbscan and lof replace the forest with DBSCAN or the local outlier factor."""
    unit: Apply[Literal["auto", "m", "mm", "um"]] = "auto"
    """Unit of turn-by-turn positions. auto selects the one in which the rms motion is 10 um to 10 mm, or ADC counts."""
    max_peak: Apply[Positive] = 20
    """Largest valid absolute position, in mm."""
    turns: Apply[tuple[int, int] | None] = None
    """Range of turns to use, as [start, stop]: zero-based, with stop excluded. Default: all."""
    persistent: Apply[float] = Field(0.5, gt=0, le=1)
    """Minimum fraction of its kicks in which a monitor must fail to be listed in bad_bpms.txt. With several kicks, it
    must also fail at least twice."""
    denoise: Apply[bool] = False
    """Write a denoised copy of each turn-by-turn file to the directory denoised."""


class BpmSimulation(Seeded):
    kicks: int = Field(4, ge=1, le=10_000)
    """Number of kicks. Each is one file."""
    monitors: int = Field(536, ge=16, le=544)
    """Number of monitors."""
    turns: int = Field(1000, ge=64, le=100_000)
    """Number of turns per kick."""
    faulty: float = Field(0.03, ge=0, le=0.2)
    """Probability that a monitor fails in a plane. Half of the faults recur in every kick."""
