from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.nplm.settings import NplmSettings, NplmSimulation


class Nplm(Packaged):
    """Test batches of events against a reference sample, with a kernel likelihood ratio."""

    settings = NplmSettings
    simulation = NplmSimulation
