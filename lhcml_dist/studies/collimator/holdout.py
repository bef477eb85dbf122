"""A sweep over a collimator job holds out labelled stops."""

from lhcml_dist.model_selection.holdout import split_labels
from lhcml_dist.studies.base import InputSplit
from lhcml_dist.studies.collimator.settings import CollimatorSettings


def split_inputs(settings: CollimatorSettings, metric: str, fraction: float, seed: int) -> InputSplit:
    return split_labels(settings.data, settings.labels, fraction, seed)
