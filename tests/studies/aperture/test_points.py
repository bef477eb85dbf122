import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from tests.support.beam_studies import make_aperture_table, run_aperture


def test_invalid_values_missing_rows_and_clusters_are_not_outliers(rng):
    table = make_aperture_table(rng)
    table.loc[table["angle"].eq(30) & table["seed"].gt(54), "amplitude"] += 4
    table.loc[[0, 3, 6, 11], "amplitude"] = 0, -1, 7, np.nan
    summary, tables = run_aperture(table.drop(index=[14, 17]))
    assert tables["outliers"][["seed", "angle", "da"]].to_numpy().tolist() == [[3, 15, 7]]
    assert (summary["minimum"], summary["points"]) == (7, 175)
    assert summary["minimum_regular"] > 11
    table.loc[9, "amplitude"] = 999
    assert run_aperture(table).tables["outliers"]["da"].tolist() == [7, 999]
    assert "too few seeds" in run_aperture(table[:18]).summary["verdict"]
    with pytest.raises(InputError, match="twice"):
        run_aperture(pd.concat([table, table]))
