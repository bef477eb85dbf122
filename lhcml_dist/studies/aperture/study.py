from lhcml_dist.studies.aperture.settings import ApertureSettings, ApertureSimulation
from lhcml_dist.studies.base import Packaged


class Aperture(Packaged):
    """Find outliers in dynamic aperture studies, and extrapolate the aperture to more turns."""

    settings = ApertureSettings
    simulation = ApertureSimulation
    libraries = ("sklearn",)
