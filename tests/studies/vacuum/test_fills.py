from pathlib import Path

import numpy as np
import pandas as pd

from lhcml_dist.formats.tables import find_tables
from lhcml_dist.formats.timber import read_variables
from lhcml_dist.studies.vacuum.fills import build_fills


def load_fills(paths):
    return build_fills([(source, read_variables(source, "UTC", [])) for source in find_tables("data", paths)], None, [])


def test_an_export_is_split_by_the_fill_number(fill_paths):
    pd.concat(map(pd.read_csv, fill_paths)).to_csv("export.csv", index=False)
    fills = load_fills("export.csv")
    assert [fill.name for fill in fills] == ["6700", "6701"]
    np.testing.assert_array_equal(fills[1].log_pressures, load_fills(fill_paths)[1].log_pressures)


def test_beam_variables_may_be_in_a_separate_file(fill_paths):
    export = pd.concat(pd.read_csv(path, index_col=0) for path in fill_paths)
    export.filter(like=".PR").to_csv("gauges.csv")
    export.filter(like=":").to_csv("beam.csv")
    actual, expected = load_fills(["gauges.csv", "beam.csv"]), load_fills(fill_paths)
    np.testing.assert_array_equal([fill.intensity for fill in actual], [fill.intensity for fill in expected])


def test_beam_variables_of_another_fill_are_ignored(fill_paths):
    first_fill, second_fill = (pd.read_csv(path, index_col=0) for path in fill_paths)
    first_fill.filter(like=":").to_csv("beam.csv")
    second_fill.filter(like=".PR").to_csv("fill_6701.csv")
    (fill,) = load_fills(["fill_6701.csv", "beam.csv"])
    assert (fill.name, fill.intensity) == ("6701", None)


def test_timestamps_with_a_utc_offset_are_assigned_to_the_correct_fill():
    rows = "".join(f"2018-06-20 12:{index}0:00 GMT+02:00,{index + 1}e-9\n" for index in range(6))
    Path("gauge.csv").write_text(f"time,VG.1.PR\n{rows}")
    Path("fills.csv").write_text("time,HX:FILLN\n2018-06-20 09:00:00,6800\n2018-06-20 13:00:00,6801\n")
    assert [fill.name for fill in load_fills(["gauge.csv", "fills.csv"])] == ["6800"]
