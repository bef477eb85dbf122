from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.lar.settings import LarSettings, LarSimulation


class Lar(Packaged):
    """Find noise bursts and slow faults in calorimeter time series, with an LSTM autoencoder trained on good data."""

    settings = LarSettings
    simulation = LarSimulation
