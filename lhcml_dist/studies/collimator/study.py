from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.collimator.settings import CollimatorSettings, CollimatorSimulation


class Collimator(Packaged):
    """Classify loss spikes at collimator jaw stops, and align simulated collimators with the classifier."""

    settings = CollimatorSettings
    simulation = CollimatorSimulation
