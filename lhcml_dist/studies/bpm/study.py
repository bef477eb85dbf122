from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.bpm.settings import BpmSettings, BpmSimulation


class Bpm(Packaged):
    """Find faulty beam position monitors in turn-by-turn data or its harmonic analysis."""

    settings = BpmSettings
    simulation = BpmSimulation
