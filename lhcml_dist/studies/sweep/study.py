from lhcml_dist.model_selection.settings import TableSimulation
from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.sweep.settings import SweepSettings


class Sweep(Packaged):
    """Search the hyperparameters of a model, your own function or a job."""

    settings = SweepSettings
    simulation = TableSimulation
    libraries = ("sklearn", "optuna")
