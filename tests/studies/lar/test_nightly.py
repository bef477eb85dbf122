from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from tests.support.campaigns import write_campaign
from tests.support.lar import generate_events, run_lar

SETTINGS = {"train": "good.csv", "data": "run_*.csv", "epochs": 1}


def write_run(rng, number):
    data = generate_events(rng, 300, start_seconds=1000 * number)
    data.loc[150:153, "b"] += 40
    data.to_csv(f"run_{number}.csv", index=False)


def test_campaign_trains_once(rng):
    generate_events(rng, 600).to_csv("good.csv", index=False)
    campaign_file = write_campaign(stages={"lar": {"study": "lar", **SETTINGS}})
    for number in (1, 2):
        write_run(rng, number)
        findings = lhcml_dist.run_campaign(campaign_file)["findings"]
        assert [finding["input"] for finding in findings] == [f"run_{number}.csv"]
    assert len(list(Path("results/frozen").rglob("*.npz"))) == 1
    assert len(lhcml_dist.open_campaign(campaign_file).table("lar", "events")) == 600


def test_campaign_applies_each_kind_of_threshold(rng):
    train = generate_events(rng, 600)
    train.loc[200:203, "b"] += 20
    train.to_csv("good.csv", index=False)
    write_run(rng, 1)
    pd.DataFrame({"start": [train["time"][200]], "end": [train["time"][203]]}).to_csv("bursts.csv", index=False)
    settings = SETTINGS | {"bursts": "bursts.csv"}

    def run_campaign(**threshold_settings):
        campaign_file = write_campaign(stages={"lar": {"study": "lar", **settings, **threshold_settings}})
        assert lhcml_dist.run_campaign(campaign_file)["status"] == 0
        (result_name,) = lhcml_dist.open_campaign("results").inputs("lar")["result"]
        return lhcml_dist.load(f"results/results/lar/{result_name}").summary

    summary = run_campaign(burst_recall=1)
    assert (summary["windows"], summary["threshold"]) == (1, run_lar(**settings, burst_recall=1).summary["threshold"])
    assert run_campaign(threshold=1000)["threshold"] == 1000
    assert run_campaign()["threshold"] == pytest.approx(run_lar(**settings).summary["threshold"])
