"""The p-value is uniform for good batches, and small for injected and real differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lhcml_dist
from lhcml_dist.engines.worker import Worker
from lhcml_dist.studies.nplm.batch import Batch
from lhcml_dist.studies.nplm.design import ModelConfig
from lhcml_dist.studies.nplm.evaluator import BatchEvaluator
from lhcml_dist.studies.nplm.reference import Reference
from tests.support.nplm import (
    SMALL_MODEL,
    TABLES_ONLY,
    assert_uniform,
    draw_weighted_events,
)


def draw_irregular_events(rng, size):
    """Draw columns with heavy tails, a count, mostly zeros, and a constant."""
    return np.column_stack(
        [
            rng.lognormal(size=size),
            rng.poisson(2, size),
            rng.exponential(size=size) * (rng.random(size) < 0.2),
            [7] * size,
        ]
    )


def compute_without_cache(stage, units):
    """Replace `Work.compute`, since a run directory for each of many small references costs more than the fits."""
    worker = Worker()
    return {unit.key: worker.run(unit) for unit in units}


@pytest.mark.parametrize(
    ("reference_size", "size", "null"),
    [(30, 90, "permutation"), (120, 40, "permutation"), (5000, 60, "removed"), (14000, 60, "spare")],
)
def test_good_batches_have_uniform_p_values(rng, reference_size, size, null):
    verdicts = []
    # Batches that share a small reference are not independent, so each gets a separate one.
    reference_count, batch_count, toy_count = (80, 1, 99) if null == "permutation" else (4, 50, 400)
    for seed in range(reference_count):
        batches = [Batch(draw_irregular_events(rng, size)) for _ in range(batch_count)]
        reference = Reference.from_unshuffled(draw_irregular_events(rng, reference_size), None, None, seed)
        config = ModelConfig(sigmas=(1.0, 4.0), centre_count=40, seed=seed)
        evaluator = BatchEvaluator(reference, list("abcd"), config, None, toy_count, toy_count, 400, "cpu", 10**8)
        verdicts += [result.verdict for result in evaluator.evaluate_batches(batches, compute_without_cache)]
    assert {verdict.null for verdict in verdicts} == {null}
    assert_uniform(np.array([verdict.p_value for verdict in verdicts]))


@pytest.mark.parametrize("row_count", [60000, 1500])
def test_a_weighted_reference_represents_its_weighted_distribution(rng, row_count):
    x = rng.normal(0, 1.5, row_count)
    reference = pd.DataFrame({"x": x, "w": stats.norm.pdf(x, 0.5) / stats.norm.pdf(x, 0, 1.5)})
    data = {f"good{index}": pd.DataFrame({"x": rng.normal(0.5, 1, 60)}) for index in range(60)}
    data["unweighted"] = pd.DataFrame({"x": rng.normal(0, 1.5, 60)})
    result = lhcml_dist.run(
        "nplm", reference=reference, data=data, weights="W", sigma=1, toys=200, max_toys=200, **TABLES_ONLY
    )
    p = result.tables["tests"]["p_value"]
    assert_uniform(p[:-1])
    assert p.iloc[-1] < 0.01
    assert any("in proportion to their weights" in note for note in result.summary["notes"]) == (row_count == 1500)


@pytest.mark.parametrize("proposal", [{}, {"proposal_mean": -1, "proposal_std": 2.5}])
def test_weighted_batches_have_a_valid_null_for_any_weights(rng, proposal):
    batches = {f"good{index}": draw_weighted_events(rng, 300, **proposal) for index in range(80)}
    batches["reweighted"] = draw_weighted_events(rng, 300, mean=0.7, **proposal)
    settings = SMALL_MODEL | {"weights": "W", "toys": 200, "max_toys": 200, "size_step": 0.2}
    summary, tables = lhcml_dist.run("nplm", reference=draw_weighted_events(rng, 60_000), data=batches, **settings)
    p = tables["tests"]["p_value"]
    assert_uniform(p[:-1])
    assert p.iloc[-1] < 0.005
    assert any("proportional to 'W'" in note for note in summary["notes"])
    for batch in (batches["reweighted"], batches["reweighted"].to_numpy()):
        assert lhcml_dist.load_calibration("lhcml-results/nplm").judge(batch).t == pytest.approx(
            tables["tests"]["t"].iloc[-1]
        )


def test_the_count_is_tested_only_with_expected(rng):
    reference = rng.exponential(size=40000)
    data = [rng.exponential(size=count) for count in [*rng.poisson(200, 80), 290]]
    with_count = lhcml_dist.run(
        "nplm", reference=reference, data=data, expected=200, max_toys=1000, **SMALL_MODEL
    ).tables
    assert_uniform(with_count["tests"]["p_value"][:-1])
    assert with_count["tests"]["p_value"].iloc[-1] < 0.002
    assert with_count["null"]["size"].nunique() == 1
    shape_only = lhcml_dist.run("nplm", reference=reference, data=data[-1], toys=200, **SMALL_MODEL)
    assert shape_only.tables["tests"]["p_value"].item() > 0.01


@pytest.mark.parametrize("fault", ["constant moves", "far away", "sentinels"])
def test_values_outside_the_reference_are_detected(rng, fault):
    batch = draw_irregular_events(rng, 200)
    column = 3 if fault == "constant moves" else 0
    row_count, value = {"constant moves": (20, 7.001), "far away": (200, 1e200), "sentinels": (12, -999)}[fault]
    batch[:row_count, column] = value
    settings = {"reference_size": 2000, "toys": 200, "max_toys": 200, "workers": 0, "report": fault != "sentinels"}
    result = lhcml_dist.run("nplm", reference=draw_irregular_events(rng, 6000), data=batch, **settings)
    test = result.tables["tests"].iloc[0]
    assert test["p_value"] < 0.005
    assert test["top_feature"] == f"x{column}"


def test_identical_constant_samples_agree():
    result = lhcml_dist.run("nplm", reference=np.ones((200, 2)), data=np.ones((20, 2)), toys=50, workers=0)
    assert result.tables["tests"]["p_value"].item() == 1


def test_the_reweighted_reference_fits_a_strong_fault(rng):
    reference, batch = rng.normal(size=60000), rng.normal(1.5, 0.7, 1500)
    table = lhcml_dist.run("nplm", reference=reference, data=batch, sigma=1, toys=20, report=False, workers=0).tables[
        "histograms"
    ]
    assert table["data"].sum() == 1500
    assert table["reference"].sum() == pytest.approx(1500)
    populated_bins = table[table["data"] > 10]
    assert ((populated_bins["data"] - populated_bins["reweighted"]) ** 2 / populated_bins["data"]).mean() < 3
    assert ((populated_bins["data"] - populated_bins["reference"]) ** 2 / populated_bins["data"]).mean() > 30


def test_the_real_zee_drift_is_detected_and_attributed(public_data):
    events = pd.read_csv(public_data / "data_quality/cms/Zee_Run2011A.csv")
    is_early = events["Run"] < 170000
    settings = {"exclude": "type1,type2", "toys": 100, "max_toys": 100}
    result = lhcml_dist.run("nplm", reference=events[~is_early], data=events[is_early][::4], **settings, **TABLES_ONLY)
    assert result.tables["tests"]["p_value"].item() < 0.01
    assert result.tables["tests"]["top_feature"].item().startswith("isoTrack")


def test_real_drift_tube_runs_are_flagged_as_labelled(public_data, rng):
    bins = pd.read_csv(public_data / "data_quality/drift_tubes/timebox_histograms.csv")

    def draw_run(run, size):
        sampled_bins = bins[bins["run"] == run].sample(size, replace=True, weights="count", random_state=rng)
        return pd.DataFrame({"time": rng.uniform(sampled_bins["t_lo_ns"], sampled_bins["t_hi_ns"])})

    data = {run: draw_run(run, 3000) for run in (1253, 1265, 1242)}
    result = lhcml_dist.run(
        "nplm",
        reference=draw_run(1252, 100_000),
        reference_size=30_000,
        data=data,
        toys=400,
        max_toys=400,
        **TABLES_ONLY,
    )
    assert result.summary["flagged"] == ["1265", "1242"]


def test_reference_sentinels_hide_no_shift_and_float32_causes_no_flag(rng):
    reference, good = (np.column_stack([rng.normal(size=size), np.full(size, 0.1)]) for size in (20000, 300))
    reference[:20, 0] = -99999
    data = [good.astype(np.float32), (good + np.array([0.5, 0])).astype(np.float32)]
    tests = lhcml_dist.run("nplm", reference=reference, data=data, toys=300, max_toys=300, **TABLES_ONLY).tables[
        "tests"
    ]
    assert tests["flagged"].tolist() == [False, True]
    assert tests["top_feature"].tolist() == ["x0", "x0"]
