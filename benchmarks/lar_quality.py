"""Detection quality of the calorimeter monitor with default settings, on simulation and on public time series."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score

import lhcml_dist
from benchmarks.tools import find_public_data, report_measurement
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.lar.intervals import measure_overlap

SKAB_TRAINING_ROWS = 400


def _compute_f1_and_false_alarm_rate(truth, flagged):
    return 2 * (truth & flagged).sum() / (truth.sum() + flagged.sum()), flagged[~truth].mean()


def _compute_pca_errors(train, test):
    """Return the mean squared reconstruction errors of both, for a PCA of the standardised training data."""
    scale = np.where(train.std(0) > 0, train.std(0), 1)
    pca = PCA(0.9).fit(train / scale)
    return [
        np.square(values - pca.inverse_transform(pca.transform(values))).mean(1)
        for values in (train / scale, test / scale)
    ]


def bench_simulation():
    """Twelve runs with 40 bursts each. Each slow fault occurs once with protons and once with ions."""
    job_file = write_simulation("lar", Path("sim"), {"runs": 12, "bursts": 40, "seed": 2024})
    truth = pd.read_csv("sim/truth.csv")
    faults, is_burst = truth[["start_ns", "end_ns"]].to_numpy() + np.array([0, 1]), truth["kind"] == "noise burst"
    for method, min_recall, max_percent_vetoed in (("scales", 0.99, 0.1), ("paper", None, None)):
        summary, tables = lhcml_dist.run(job_file, method=method, report=False)
        vetoes = tables["windows"][["start_ns", "end_ns"]].to_numpy(np.int64)
        coverage = pd.Series(measure_overlap(faults, vetoes) / np.diff(faults)[:, 0])
        report_measurement(
            f"{method}: recall of {is_burst.sum()} bursts", (coverage[is_burst] > 0).mean(), minimum=min_recall
        )
        report_measurement(
            f"{method}: % of good time vetoed", 100 * summary["good_time_vetoed"], maximum=max_percent_vetoed
        )
        for kind, fractions in coverage[~is_burst].groupby(truth["kind"]):
            report_measurement(
                f"{method}: {kind}, minimum fraction vetoed", fractions.min(), note=f"maximum {fractions.max():.2f}"
            )


def bench_skab():
    """Trains on each file's first 400 rows and pools the rest. Scores are pointwise, without point adjustment."""
    truths, flags = [], []
    for path in sorted(find_public_data("data_quality/skab").glob("[ov]*/*.csv")):
        table = pd.read_csv(path, sep=";")
        train, test = table[:SKAB_TRAINING_ROWS], table[SKAB_TRAINING_ROWS:]
        flags.append(lhcml_dist.run("lar", train=train, data=test, report=False).tables["events"]["flagged"].to_numpy())
        truths.append(test["anomaly"].to_numpy() > 0)
    f1, false_alarm_rate = _compute_f1_and_false_alarm_rate(np.concatenate(truths), np.concatenate(flags))
    report_measurement(f"F1 on {len(flags)} files", f1, minimum=0.8)
    report_measurement("% false alarms", 100 * false_alarm_rate, maximum=13)


def bench_servers():
    """SMD and ASD, against a PCA that keeps 90% of the variance, with its maximum training error as threshold."""
    for dataset in ("smd", "asd"):
        rows = []
        for path in sorted(find_public_data(f"data_quality/{dataset}").glob("*.npz")):
            arrays = np.load(path)
            events = lhcml_dist.run("lar", train=arrays["train"], data=arrays["test"], report=False).tables["events"]
            truth = arrays["test_label"].ravel() > 0
            train_errors, test_errors = _compute_pca_errors(arrays["train"], arrays["test"])
            for method, losses, flagged in (
                ("lar", events["loss"], events["flagged"].to_numpy()),
                ("PCA", test_errors, test_errors > train_errors.max()),
            ):
                precision = average_precision_score(truth, losses)
                rows.append((method, precision, *_compute_f1_and_false_alarm_rate(truth, flagged)))
        for method, precision, f1, false_alarm_rate in pd.DataFrame(rows).groupby(0).mean().itertuples():
            note = f"F1 {f1:.2f} at {false_alarm_rate:.1%} false alarms"
            report_measurement(f"{dataset}, {method}: mean average precision", precision, note=note)
