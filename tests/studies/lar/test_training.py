from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.formats.good_runs import format_good_runs_xml
from tests.support.lar import generate_events, run_lar


def test_training_resumes_from_checkpoints_and_is_independent_of_data(rng):
    settings = {"train": generate_events(rng, 2000), "patience": 9}
    run_lar(**settings, data=generate_events(rng, 100), epochs=2)
    resumed = run_lar(**settings, epochs=4)
    fresh = run_lar("fresh", **settings, epochs=4, data=generate_events(rng, 100) * [1, 9, 9, 9])
    assert resumed.summary["units"]["reused"] == 3
    pd.testing.assert_frame_equal(resumed.tables["epochs"], fresh.tables["epochs"])
    assert resumed.summary["threshold"] == fresh.summary["threshold"]
    assert fresh.tables["epochs"]["held_out"].iloc[-1] < 0.8


def test_method_invalidates_only_the_calibration_and_learning_rate_every_epoch(rng):
    settings = {"train": generate_events(rng, 300), "epochs": 2}
    run_lar(**settings)
    assert run_lar(**settings, method="paper").summary["units"]["computed"] == 1
    assert run_lar(**settings, learning_rate=0.02).summary["units"]["computed"] == 3


def test_training_excludes_unlisted_blocks_and_known_bursts(rng):
    train = generate_events(rng, 1200).assign(run=7, lumi_block=np.arange(1200) // 200 + 1)
    train.loc[train["lumi_block"] == 3, "a"] += 50
    for row, amplitude in ((100, 40), (900, 400)):
        train.loc[row : row + 3, "b"] += amplitude
    Path("grl.xml").write_text(format_good_runs_xml({7: frozenset({1, 2, 4, 5, 6})}, "test"))
    times = train["time"].to_numpy()
    bursts = pd.DataFrame({"Start": times[[100, 900]], "End": times[[103, 903]]})
    settings = {"train": train, "grl": "grl.xml", "bursts": bursts}
    assert run_lar(**settings).summary["good_events"] == 1200 - 200 - 8
    assert lhcml_dist.load_monitor("out").model.centre[0] == pytest.approx(0, abs=0.1)
    low_threshold, high_threshold = (run_lar(**settings, burst_recall=rate).summary["threshold"] for rate in (1, 0.01))
    assert 15 < low_threshold < high_threshold
