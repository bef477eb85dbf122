from lhcml_dist.model_selection.settings import TableSimulation
from lhcml_dist.studies.base import Packaged
from lhcml_dist.studies.cv.settings import CvSettings


class Cv(Packaged):
    """Compare models on a table by repeated cross-validation."""

    settings = CvSettings
    simulation = TableSimulation
    libraries = ("sklearn",)
