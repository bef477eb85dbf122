from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.vacuum.settings import VacuumSettings, VacuumSimulation


class Vacuum(Packaged):
    """Rank vacuum gauges by signs of beam-induced heating."""

    settings = VacuumSettings
    simulation = VacuumSimulation
