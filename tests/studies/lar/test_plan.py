from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources
from lhcml_dist.formats.good_runs import format_good_runs_xml
from lhcml_dist.studies.lar.plan import plan
from lhcml_dist.studies.lar.settings import LarSettings
from tests.support.lar import generate_events, run_lar


def plan_job(**settings):
    return plan(LarSettings(**settings), Resources(cpus=1, memory=8 * 10**9, gpus=0))


def test_plan_does_not_parse_values():
    Path("train.csv").write_text("time,run,lumi_block,a\nnever,0.5,1,2\n")
    Path("bursts.csv").write_text("start,end\n9,1\n")
    Path("grl.xml").write_text("<unclosed")
    assert set(plan_job(train="train.csv", bursts="bursts.csv", grl="grl.xml").inputs) == {"train", "bursts", "grl"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": "z"}, "no column 'z'"),
        ({"time": "clock"}, "no column 'clock'"),
        ({"grl": "grl.xml"}, "no columns run and lumi_block"),
        ({"bursts": "bursts.csv"}, "has no times"),
        ({"bursts": "starts.csv"}, "no column 'end'"),
    ],
)
def test_plan_rejects_missing_columns(settings, message):
    Path("train.csv").write_text("a,b\n1,2\n")
    Path("bursts.csv").write_text("start,end\n1,9\n")
    Path("starts.csv").write_text("start,length\n1,9\n")
    Path("grl.xml").touch()
    with pytest.raises(InputError, match=message):
        plan_job(train="train.csv", **settings)


@pytest.mark.parametrize(
    ("settings", "message"), [({"window": 8}, "trained with 16"), ({"exclude": "a"}, "trained on a, b")]
)
def test_plan_rejects_settings_that_contradict_the_model(model_directory, settings, message):
    with pytest.raises(InputError, match=message):
        plan_job(model=model_directory, data=np.zeros((9, 3)), **settings)


@pytest.mark.parametrize("index_columns", [[], ["run", "lumi_block"]])
def test_plan_accepts_columns_in_a_stored_index(rng, index_columns):
    train = generate_events(rng, 300).drop(columns="time").assign(run=7, lumi_block=1)
    times = pd.date_range("2024-01-01", periods=len(train), freq="s")
    (train.assign(time=times).set_index(index_columns) if index_columns else train.set_axis(times)).to_parquet("a.pq")
    Path("grl.xml").write_text(format_good_runs_xml({7: frozenset({1})}, "test"))
    bursts = pd.DataFrame({"start": times[[100]], "end": times[[109]]})
    assert run_lar(train="a.pq", grl="grl.xml", bursts=bursts).summary["good_events"] == 290
