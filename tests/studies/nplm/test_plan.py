import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources, count_local_gpus
from lhcml_dist.studies.nplm import inputs
from lhcml_dist.studies.nplm.plan import plan
from lhcml_dist.studies.nplm.settings import NplmSettings
from tests.support.nplm import (
    SMALL_MODEL,
)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"toy": 5}, "Did you mean 'toys'?"),
        ({"toys": 0}, "toys=0"),
        ({"sigma": [1, -2]}, "sigma=[1, -2]"),
        ({"penalty": float("nan")}, "penalty=nan"),
        ({"centres": 2.5}, "centres=2.5"),
        ({"scale": "log"}, "'standard' or 'none'"),
        ({"data": None}, "data is missing"),
        ({"reference": None}, "reference is missing"),
        ({"data": "nowhere/*.csv"}, "does not exist"),
        ({"data": "reference.csv"}, "the reference itself"),
        ({"columns": ["a", "bb"]}, "Did you mean 'b'?"),
        ({"weights": "b"}, "negative weights"),
        ({"reference_size": 10**6}, "has only 12000 events"),
        ({"expected": 10**5}, "at least twice the size of a toy"),
        ({"centres": 12000, "cluster": "tiny.yaml"}, "GB of memory"),
        ({"workers": 5000}, "GB of memory with 5000 workers"),
        ({"cluster": "locl"}, "Did you mean 'local'?"),
        ({"reference": "small.csv"}, "small.csv: a reference of 10 events is too small"),
        ({"data": "events.pkl"}, "never opened"),
        pytest.param(
            {"device": "cuda"}, "no GPU", marks=pytest.mark.skipif(count_local_gpus() > 0, reason="has a GPU")
        ),
        pytest.param(
            {"solver": "falkon"},
            "pip install git+https://github.com/FalkonML/falkon",
            marks=pytest.mark.skipif(bool(importlib.util.find_spec("falkon")), reason="Falkon is installed"),
        ),
    ],
)
def test_invalid_settings_are_refused_with_the_cause(capture_error, settings, cause):
    Path("tiny.yaml").write_text("memory_gb: 2")
    Path("small.csv").write_text("a,b\n" + "1,2\n" * 10)
    Path("events.pkl").write_bytes(b"\x80\x04N.")
    assert cause in capture_error(**settings)


def test_a_foreign_report_is_not_overwritten(small_job):
    Path("report.html").write_text("foreign")
    with pytest.raises(InputError, match="would overwrite"):
        lhcml_dist.run("nplm", ".", **small_job)
    assert Path("report.html").read_text() == "foreign"


def create_plan(job, memory=10**10):
    return plan(NplmSettings(**job), Resources(2, memory, 0))


def test_planning_parses_only_headers(small_job, monkeypatch):
    monkeypatch.setattr(inputs, "read_table", None)
    for path in ("reference.csv", "runs/good.csv"):
        Path(path).write_text(Path("reference.csv").read_text() + "1,2,truncated")
    assert len(create_plan(small_job).inputs["data"]) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "other.csv"}, "other.csv has no column 'b'"),
        ({"reference": ["reference.csv", "other.csv"]}, "other.csv has no column 'b'"),
        ({"columns": "c"}, "no column 'c'"),
        ({"exclude": "c"}, "no column 'c'"),
        ({"weights": "c"}, "no column 'c'"),
        ({"reference": np.ones((29, 2))}, "29 events is too small"),
        ({"reference": np.ones((100, 2)), "reference_size": 101}, "has only 100 events"),
        ({"reference": np.ones((100, 2)), "expected": 51}, "at least twice the size of a toy"),
        ({"reference": np.ones((100, 2)), "data": None, "batch_size": 20}, "too few to make toys of 20"),
        ({"centres": np.ones((50_001, 2))}, "more than the limit of 50000"),
        ({"data": np.broadcast_to(1.0, (10**7, 2))}, "GB of memory"),
    ],
)
def test_planning_refuses_what_the_headers_show(small_job, settings, cause):
    Path("other.csv").write_text("a,c\n1,2\n")
    with pytest.raises(InputError, match=cause):
        create_plan(small_job | settings)


def test_planning_accepts_missing_columns_that_are_not_tested(small_job, rng):
    batch = pd.DataFrame(rng.normal(size=(50, 2)), columns=["A", "B"])
    batch.assign(event=1, fill=2, w=1.0, note="text").to_csv("wide.csv", index=False)
    batch.assign(hits=[[1, 2]] * 50).to_parquet("nested.parquet")
    Path("runs/empty.csv").write_text("other\n")
    create_plan(small_job | {"reference": "wide.csv", "weights": "w", "exclude": "note"})
    create_plan(small_job | {"reference": "nested.parquet"})


def test_the_memory_of_weighted_batches_is_checked_after_resampling(rng):
    def draw_batch(weights):
        return pd.DataFrame({"x": rng.normal(size=len(weights)), "w": weights})

    Path("tiny.yaml").write_text("memory_gb: 1.2")
    job = SMALL_MODEL | {"reference": draw_batch(np.ones(5000)), "weights": "w", "toys": 9, "cluster": "tiny.yaml"}
    result = lhcml_dist.run("nplm", **job, data=draw_batch(np.arange(10**6) < 50))
    assert result.tables["tests"]["size"].item() == 50
    with pytest.raises(InputError, match="batches of up to 1000000 events"):
        lhcml_dist.run("nplm", **job, data=draw_batch(np.ones(10**6)))
