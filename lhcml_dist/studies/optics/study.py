from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.optics.settings import OpticsSettings, OpticsSimulation


class Optics(Packaged):
    """Estimate the error of each quadrupole from measured optics, and its correction."""

    settings = OpticsSettings
    simulation = OpticsSimulation
