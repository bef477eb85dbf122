"""A sweep over a vacuum job holds out the labels of whole fills."""

from lhcml_dist.model_selection.holdout import split_labels
from lhcml_dist.studies.base import InputSplit
from lhcml_dist.studies.vacuum.settings import VacuumSettings


def split_inputs(settings: VacuumSettings, metric: str, fraction: float, seed: int) -> InputSplit:
    return split_labels(settings.data, settings.labels, fraction, seed, "fill")
