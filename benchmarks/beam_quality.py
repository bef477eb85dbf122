"""The collimator and vacuum studies on their simulators, trained on one seed and tested on another."""

from pathlib import Path

import pandas as pd

import lhcml_dist
from benchmarks.tools import report_measurement
from lhcml_dist.model_selection.binary import summarize_predictions
from lhcml_dist.runtime.simulation import write_simulation


def report_precision(method, truth, scores, flagged, min_precision):
    metrics = summarize_predictions(truth, flagged, scores, 0.95)
    note = f"(at its fitted threshold: precision {metrics['precision']:.3f}, recall {metrics['recall']:.3f})"
    precision = metrics["precision_at_target_recall"]
    report_measurement(f"{method}: precision at recall 0.95", precision, min_precision, note=note)


def bench_collimator():
    """6446 stops to train on and 3000 to test; then 8 collimators in each beam."""
    job_file = write_simulation("collimator", Path("train"), {"stops": 6446, "seed": 801})
    test_directory = write_simulation("collimator", Path("test"), {"stops": 3000, "seed": 802}).parent
    truth = pd.read_csv(test_directory / "truth.csv").sort_values(["collimator", "time"])["label"].to_numpy()
    test_settings = {"data": test_directory / "logs", "beam": test_directory / "beam.csv", "align": 8, "seed": 803}
    for method, min_precision in (("selected", 0.99), ("paper", None)):
        lhcml_dist.run(job_file, method, method=method, repeats=1, align=0, report=False)
        tables = lhcml_dist.run("collimator", f"{method} test", model=method, report=False, **test_settings).tables
        report_precision(method, truth, tables["spikes"]["score"], tables["spikes"]["spike"], min_precision)
        print(tables["campaigns"].round(3).to_string(index=False))


def bench_vacuum():
    """720 traces to train on and 1800 to test."""
    job_file = write_simulation("vacuum", Path("train"), {"seed": 811})
    test_directory = write_simulation("vacuum", Path("test"), {"fills": 20, "seed": 812}).parent
    truth = pd.read_csv(test_directory / "truth.csv", dtype={"fill": str})
    for method, min_precision in (("ensemble", 0.8), ("paper", None), ("no labels", None)):
        model = None if method == "no labels" else method
        if model:
            lhcml_dist.run(job_file, model, method=method, report=False)
        result = lhcml_dist.run("vacuum", f"{method} test", data=test_directory / "fills", model=model, report=False)
        gauges = result.tables["gauges"].merge(truth)
        flagged = gauges.get("flagged", gauges["rank"] <= 15)
        report_precision(method, gauges["label"], gauges["score"], flagged, min_precision)
