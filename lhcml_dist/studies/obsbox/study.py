from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.obsbox.settings import ObsboxSettings, ObsboxSimulation


class Obsbox(Packaged):
    """Extract features from ObsBox triggers, find the unstable bunches, and cluster them."""

    settings = ObsboxSettings
    simulation = ObsboxSimulation
