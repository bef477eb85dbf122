import pandas as pd
import pytest

import lhcml_dist
from tests.support.nplm import (
    SMALL_MODEL,
)


@pytest.fixture
def job_with_one_bad_batch(rng):
    batches = {f"run{index}": rng.normal(3 * (index == 17), 1, (50, 1)) for index in range(40)}
    return SMALL_MODEL | {"reference": rng.normal(size=(12_000, 1)), "data": batches, "toys": 50}


def test_a_batch_beyond_all_toys_gets_enough_to_be_flagged(job_with_one_bad_batch):
    summary, tables = lhcml_dist.run("nplm", **job_with_one_bad_batch)
    tests = tables["tests"].set_index("batch")
    assert (summary["flagged"], summary["undecided"]) == (["run17"], [])
    assert tests.loc["run17", "toys"] == 4000
    assert "Worst: run17" in summary["verdict"]
    assert tests["toys"].median() == 50


def test_a_cap_on_toys_gives_an_undecided_verdict(job_with_one_bad_batch):
    summary, _ = lhcml_dist.run("nplm", **job_with_one_bad_batch, max_toys=99)
    assert summary["flagged"] == []
    assert "run17" in summary["undecided"]
    assert summary["verdict"].startswith("Undecided, and beyond all 99 toys: run17")


@pytest.mark.parametrize("weight", [0.1, 4.0, 1000.0])
def test_expected_is_compared_with_the_sum_of_the_weights(rng, weight):
    expected = 400 * max(1, weight / 4)

    def draw_batch(total_weight):
        return pd.DataFrame({"x": rng.normal(size=round(total_weight / weight)), "w": weight})

    reference = pd.DataFrame({"x": rng.normal(size=30_000), "w": 1.0})
    settings = SMALL_MODEL | {"weights": "w", "expected": expected, "toys": 300, "report": weight == 4, "detail": 2}
    batches = [draw_batch(expected), draw_batch(2 * expected)]
    tests = lhcml_dist.run("nplm", reference=reference, data=batches, **settings).tables["tests"]
    assert tests["flagged"].tolist() == [False, True]
    assert tests["top_feature"].iloc[1] == "rate"
