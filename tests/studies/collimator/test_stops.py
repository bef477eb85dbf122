import numpy as np

from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.timber import Series
from lhcml_dist.studies.collimator.stops import group_signals


def test_complete_files_without_a_collimator_name_are_separate_collimators():
    variables = dict.fromkeys(["loss", "left", "right"], Series(np.arange(3), np.ones(3)))
    files = [(Source(name), variables) for name in ("first.parquet", "second.parquet")]
    assert list(group_signals(files, [])) == ["first", "second"]
