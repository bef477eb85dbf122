from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.lifetime.settings import LifetimeSettings, LifetimeSimulation


class Lifetime(Packaged):
    """Model the beam lifetime from the settings of the machine, and propose better ones."""

    settings = LifetimeSettings
    simulation = LifetimeSimulation
