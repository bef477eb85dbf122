"""Splits the input of a lar job, so that a sweep can score its best trial on held-out files."""

from lhcml_dist.errors import InputError
from lhcml_dist.studies.base import InputSplit
from lhcml_dist.studies.lar.plan import find_inputs
from lhcml_dist.studies.lar.settings import LarSettings

_TRAINING_METRICS = ("held_out_loss", "good_events", "threshold")


def split_inputs(settings: LarSettings, metric: str, share: float, seed: int) -> InputSplit:
    """Hold out the last files of the input that `metric` is measured on."""
    key = "train" if metric in _TRAINING_METRICS else "data"
    sources = find_inputs(settings).get(key, [])
    if len(sources) < 2:
        raise InputError(f"{key} needs two or more files, so that one can be held out")
    held_out_count = max(1, round(share * len(sources)))
    description = f"{held_out_count:,} of the {len(sources):,} files of {key}"
    return InputSplit({key: sources[:-held_out_count]}, {key: sources[-held_out_count:]}, description)
