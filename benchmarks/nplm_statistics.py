"""The kernel test's power and validity."""

import numpy as np
import pandas as pd
from scipy import stats

import lhcml_dist
from benchmarks.tools import find_public_data, report_measurement
from lhcml_dist.studies.nplm import events
from tests.support.nplm import TABLES_ONLY

SIGNALS = [(7, 4, 0.01), (18, 4, 0.16), (13, 4, 0.64), (90, 1.6, 0.16), (10, 6.4, 0.16)]
TWO_SIGMA_P_VALUE = stats.norm.sf(2)


def bench_paper_table():
    """The 1D table of arXiv:2204.02317, simulated: 5 references, each with 2000 toys and 100 batches a signal."""
    settings = {"expected": 2000, "reference_size": 200_000, "centres": 3000, "sigma": 0.3, "penalty": 1e-10}
    null, z = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        data = [
            events.draw_benchmark_batch(rng, 2000, signal) for signal in events.BENCHMARK_SIGNALS for _ in range(100)
        ]
        reference = events.draw_benchmark_background(rng, 400_000)
        tables = lhcml_dist.run(
            "nplm", reference=reference, data=data, scale="none", toys=2000, max_toys=2000, **settings, **TABLES_ONLY
        ).tables
        null.append(tables["null"]["t"].mean())
        median = np.median(tables["tests"]["t"].to_numpy().reshape(3, -1), axis=1)
        z.append(stats.norm.isf(stats.chi2.sf(median, null[-1])))
    # The paper has one reference, 300 toys and 100 batches: its error is at least the spread of these five.
    error = np.hypot(np.std(null, ddof=1), np.sqrt(2 * 9.58 / 300))
    report_measurement("degrees of freedom", np.mean(null), 9.58 - 2 * error, 9.58 + 2 * error, "(paper: 9.58)")
    for signal, actual, paper in zip(events.BENCHMARK_SIGNALS, np.transpose(z), (2.43, 2.82, 3.04), strict=True):
        error = np.hypot(1.25 * 1.1 / np.sqrt(100) * np.sqrt(1.2), 0.06)  # a median of 100, and the paper's null
        report_measurement(
            f"median Z, {signal}", actual.mean(), paper - 2 * error, paper + 2 * error, f"(paper: {paper})"
        )


def compute_classifier_p_value(reference, batch, rng):
    """Train boosted trees on half of each sample; a rank test compares their scores on the other half."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    x = np.vstack([reference[rng.choice(len(reference), 5 * len(batch), replace=False)], batch])
    y, is_train = np.arange(len(x)) >= 5 * len(batch), rng.random(len(x)) < 0.5
    score = HistGradientBoostingClassifier(max_iter=30, max_depth=4).fit(x[is_train], y[is_train]).decision_function(x)
    return stats.mannwhitneyu(score[y & ~is_train], score[~y & ~is_train], alternative="greater").pvalue


def compute_ks_p_value(reference, batch):
    return reference.shape[1] * stats.ks_2samp(reference[:40_000], batch, method="asymp").pvalue.min()


def detect_with_nplm(reference, data, **settings):
    tests = lhcml_dist.run("nplm", reference=reference, data=data, max_toys=1000, **settings, **TABLES_ONLY).tables[
        "tests"
    ]
    return tests["p_value"].to_numpy() < TWO_SIGMA_P_VALUE


def detect_with_peers(reference, data, rng):
    return (
        np.array(
            [
                (compute_ks_p_value(reference, batch), compute_classifier_p_value(reference, batch, rng))
                for batch in data
            ]
        )
        < TWO_SIGMA_P_VALUE
    )


def bench_power():
    """P(Z>2) with default settings, on simulation: 10 references, each with 80 batches a signal (15 for the peers)."""
    rate_power, shape_power, peer_powers = [], [], []
    for seed in range(10):
        rng = np.random.default_rng([11, seed])
        reference = rng.exponential(size=(200_000, 1))
        data = [
            np.append(rng.exponential(size=rng.poisson(2000)), rng.normal(centre, width, rng.poisson(count)))[:, None]
            for count, centre, width in SIGNALS
            for _ in range(80)
        ]
        rate_power.append(detect_with_nplm(reference, data, expected=2000).reshape(5, -1).mean(1))
        shape_power.append(
            detect_with_nplm(reference, [rng.permutation(batch)[:1850] for batch in data if len(batch) >= 1850]).mean()
        )
        peer_batches = [batch for index, batch in enumerate(data) if index % 80 < 15]
        peer_powers.append(detect_with_peers(reference, peer_batches, rng).reshape(5, -1, 2).mean(1))
    format_peers = "(KS {:.2f}, classifier {:.2f})".format
    for signal, power, peer_power in zip(SIGNALS, np.mean(rate_power, 0), np.mean(peer_powers, 0), strict=True):
        report_measurement("1D, {} events at {}, width {}".format(*signal), power, note=format_peers(*peer_power))
    note = f"+- {stats.sem(np.mean(rate_power, 1)):.3f} {format_peers(*np.mean(peer_powers, (0, 1)))}"
    report_measurement("mean, with expected=2000 as published", np.mean(rate_power), minimum=0.38, note=note)
    report_measurement("mean, shapes only, on 1850 events of each batch", np.mean(shape_power))
    reference = events.draw_drift_tubes(rng, 200_000)
    for fault in ({"cathode": 0.9}, {"threshold": 0.75}):
        data = [events.draw_drift_tubes(rng, 500, **fault) for _ in range(300)]
        note = format_peers(*detect_with_peers(reference, data[:150], rng).mean(0))
        report_measurement(f"drift tubes, {fault}", detect_with_nplm(reference, data).mean(), note=note)


def bench_uniformity():
    """Default p-values on 150 random splits each, with a constant and a discrete column added."""
    samples = {
        "Zmumu (real)": pd.read_csv(find_public_data("data_quality/cms/Zmumu_Run2011A.csv")).drop(
            columns=["Run", "Event"]
        ),
        "MAGIC (simulated)": pd.read_csv(find_public_data("data_quality/magic/magic04.csv")).drop(columns="class"),
    }
    for name, table in samples.items():
        table = table.assign(constant=1, discrete=(table.iloc[:, 0] // table.iloc[:, 0].std()))
        for ratio, size in ((3, 100), (10, 100), (100, 50)):
            p = []
            for seed in range(150):
                rows = table.sample((ratio + 1) * size, random_state=seed + 1000 * ratio)
                settings = {"reference": rows[size:], "data": rows[:size], "toys": 99, "max_toys": 99, "seed": seed}
                p.append(lhcml_dist.run("nplm", **settings, **TABLES_ONLY).tables["tests"]["p_value"].item())
            note = f"(share at or below 0.05: {np.mean(np.array(p) <= 0.05):.3f})"
            report_measurement(
                f"{name}, reference {ratio} x batch: KS p", stats.kstest(p, "uniform").pvalue, minimum=0.01, note=note
            )
