"""Settings of the aperture study and of its simulator."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Apply, Fit, Input
from lhcml_dist.studies.settings import Seeded, Settings


class ApertureSettings(Settings):
    files: Input
    """SixDesk's DAres files, da.tfs, DA.out, DAsurv.out or databases; or tables of seed, angle and amplitude."""
    fit_turns: Fit[float | None] = Field(None, ge=100, le=1e12)
    """Maximum number of turns to fit. Later points of a curve are held out. Default: all are fitted."""
    predict_turns: Apply[float | None] = Field(None, ge=100, le=1e15)
    """Number of turns at which to predict the aperture. Default: ten times the number fitted."""
    column: Fit[Literal["dassimp", "dastrap", "dawsimp", "dawtrap"]] = "dassimp"
    """Column of DA.out: the simple (das) or weighted (daw) average over angles, by Simpson's or the trapezoid rule."""
    amplitude: Fit[Literal["alost1", "alost2"]] = "alost1"
    """Column of DAres files, da.tfs and databases: the last stable amplitude, averaged over phase space (alost1) or
    initial (alost2)."""
    method: Fit[Literal["pooled", "paper"]] = "pooled"
    """Extrapolation method. pooled uses all seeds of a case together; paper fits scaling law 2 to each seed."""
    detector: Fit[Literal["checked", "dbscan", "lof", "either", "svm"]] = "checked"
    """Outlier detector. checked is DBSCAN followed by the paper's three criteria; either is the union of dbscan and
    lof; svm needs truth."""
    truth: Fit[Input] = None
    """Table of known outliers, with the columns seed, angle and, if there are several studies, study. It trains the
    SVM and scores all detectors."""
    angles: Fit[int | None] = Field(None, ge=1, le=10_000)
    """Number of angles in a scan of DAres files. Default: the highest index among the study's files, or the row count
    of its .plot summary."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.fit_turns and self.predict_turns and self.predict_turns <= self.fit_turns:
            raise ValueError("predict_turns must be more than fit_turns.")
        if self.detector == "svm" and self.truth is None:
            raise ValueError("detector=svm learns from known outliers. Give them as truth.")
        return self


class ApertureSimulation(Seeded):
    studies: int = Field(20, ge=1, le=100_000)
    """Number of studies of 60 seeds and 11 angles, each in one da.tfs."""
    outliers: float = Field(0.005, ge=0, le=0.03)
    """Probability that a point is moved 5 to 9 standard deviations from the mean."""
    curves: int = Field(20, ge=0, le=1000)
    """Number of seeds in one further study, each with a DA.out of up to 1e6 turns."""
