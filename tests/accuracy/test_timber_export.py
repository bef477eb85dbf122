"""A public Timber export, against pandas."""

import numpy as np
import pandas as pd

from lhcml_dist.formats.timber import read_variables
from tests.support.table_files import find_source


def test_public_export_matches_pandas(public_data):
    path = public_data / "accelerator/timber/vacuum/background_vacuum.csv"
    variables, expected = read_variables(find_source(path), "UTC", []), pd.read_csv(path, index_col=0)
    assert list(variables) == list(expected)
    for name, series in variables.items():
        np.testing.assert_array_equal(series.time, expected[name].dropna().index * 1000)
        np.testing.assert_allclose(series.value, expected[name].dropna(), rtol=1e-14)
