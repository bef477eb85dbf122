import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.formats.good_runs import format_good_runs_xml
from tests.support.lar import generate_events, run_lar


def test_constant_missing_infinite_and_unsorted_values(rng):
    train, data = generate_events(rng, 3000).assign(constant=4.0), generate_events(rng, 600).assign(constant=4.0)
    train.loc[::50, "a"] = np.nan
    data.loc[[50, 51], "constant"] = 5
    data.loc[[100, 101], "a"] = np.inf
    data.loc[150, "b"] = np.nan
    data.loc[300:400, "c"] = np.nan
    data.loc[500:510, "time"] = data["time"][500]
    summary, tables = run_lar(train=train, data=data)
    assert "constant never changed" in " ".join(summary["notes"])
    assert tables["windows"]["channels"].str.partition(",")[0].tolist() == ["constant", "a", "c"]
    assert np.isfinite(tables["events"]["loss"]).all()
    order = np.r_[rng.permutation(500), 500:600]
    shuffled = run_lar("shuffled", model="out", data=data.iloc[order].reset_index(drop=True)).tables["events"]
    np.testing.assert_allclose(shuffled["loss"], tables["events"]["loss"][order])
    assert run_lar("short", model="out", data=data[49:52]).tables["events"]["flagged"].tolist() == [False, True, True]


def test_invalid_input_is_rejected(model_directory, rng):
    table = generate_events(rng, 300)
    Path("grl.xml").write_text(format_good_runs_xml({7: frozenset({1})}, "test"))
    for settings, message in [
        ({"train": table[:20]}, "window=16 needs 96"),
        ({"train": table.assign(a=np.nan)}, "a has no value"),
        ({"model": model_directory, "data": table.drop(columns="b")}, "no column 'b'"),
        ({"train": table, "grl": "grl.xml"}, "run and lumi_block"),
        ({"train": table.assign(a=["1.5"] * 299 + ["x"])}, "holds 'x'"),
        ({"train": rng.normal(size=(400, 2)), "data": rng.normal(size=(40, 3))}, "3 columns without names"),
    ]:
        with pytest.raises(InputError, match=message):
            run_lar(**settings)


def test_model_in_the_run_directory_survives_a_rejected_run(model_directory, rng):
    shutil.copytree(model_directory, "out")
    data, threshold = generate_events(rng, 50), lhcml_dist.load_monitor("out").threshold
    with pytest.raises(InputError, match="no column 'b'"):
        run_lar(model="out", data=data.drop(columns="b"))
    assert lhcml_dist.load("out").summary["good_events"] == 7000
    assert run_lar(model="out", data=data).summary["threshold"] == threshold


def test_time_units_large_baselines_list_columns_and_blocks_that_span_files(rng):
    def generate_table(row_count, spacing_ms=100):
        columns = {
            "time_ms": np.arange(row_count) * spacing_ms,
            "luminosity": rng.integers(95, 105, row_count),
            "rf": 4e8 + rng.normal(0, 5, row_count),
            "jets": [[1.0] * (row % 3) for row in range(row_count)],
        }
        return pd.DataFrame(columns)

    data = generate_table(300).assign(run=1, lumi_block=1)
    data.loc[100:103, "rf"] += 2000
    data[:110].to_parquet("first.parquet")
    data[110:].to_parquet("second.parquet")
    summary, tables = run_lar(train=generate_table(1000), data=["first.parquet", "second.parquet"], block_share=0.02)
    assert summary["channels"] == ["luminosity", "rf"]
    assert (summary["events"], summary["blocks"], summary["bad_blocks"]) == (300, 1, 0)
    assert tables["windows"][["start_ns", "channels"]].to_numpy().tolist() == [[10**10 - 10**6, "rf"]]
    isolated_events = generate_table(40, spacing_ms=10**6).assign(luminosity=0)
    assert run_lar("sparse", model="out", data=isolated_events).summary["windows"] == 40
