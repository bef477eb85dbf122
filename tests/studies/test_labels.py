"""Binary labels."""

import numpy as np
import pytest

from lhcml_dist.studies.labels import read_binary_labels
from tests.support.table_files import read_content


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("spike none spike", [1, 0, 1]), ("yes None no", [1, np.nan, 0]), ("True None False", [1, np.nan, 0])],
)
def test_none_among_labels(labels, expected):
    table = read_content("x,label\n" + "".join(f"1,{label}\n" for label in labels.split()))
    np.testing.assert_array_equal(read_binary_labels(table, ("spike",), ("other",)), expected)
