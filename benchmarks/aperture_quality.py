"""Accuracy and speed of the aperture and lifetime studies against their targets."""

from pathlib import Path

import numpy as np
import pandas as pd
import tfs
from sklearn.cluster import DBSCAN

import lhcml_dist
from benchmarks.tools import find_public_data, measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.learn.aperture import outliers
from lhcml_dist.learn.aperture.extrapolation import estimate_trend, extrapolate_trend, fit_prior, truncate_curve
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.aperture.simulate import inject_outliers
from lhcml_dist.studies.lifetime.simulate import KNOB_NAMES, SimulatedMachine

BACKTEST_CUTOFFS = (3e4, 5e4, 1e5, 2e5)
RUN_OPTIONS = {"report": False, "workers": 0}


def bench_extrapolation():
    """The LHC's tracked curves, from 1e5 to 1e6 turns, each case with a prior fitted to the other seven."""
    files = find_public_data("accelerator/da/lhc_da_vs_turns")
    seconds, (summary, tables) = time_call(lhcml_dist.run, "aperture", files=files, fit_turns=1e5, predict_turns=1e6)
    cases = [
        [(curve["turns"].to_numpy(), curve["da"].to_numpy()) for _, curve in case.groupby("seed")]
        for _, case in tables["curves"].groupby("case")
    ]
    print(f"  {fit_prior(cases, BACKTEST_CUTOFFS)}")
    priors = [fit_prior(cases[:index] + cases[index + 1 :], BACKTEST_CUTOFFS) for index in range(len(cases))]
    for pool_size, max_error_ratio, coverage_bounds in ((60, 0.6, (0.8, 0.95)), (1, None, ())):
        ratios = [backtest_case(case, prior, pool_size) for case, prior in zip(cases, priors, strict=True)]
        median, low, high = np.swapaxes(ratios, 0, 1)
        error, is_covered = np.median(np.abs(median - 1)), (low <= 1) & (high >= 1)
        error_ratio, case_coverage = error / summary["model2_error"], is_covered.mean(1).round(2)
        report_measurement(
            f"{pool_size} seeds: error over law 2's", error_ratio, maximum=max_error_ratio, note=f"{error:.2%}"
        )
        report_measurement(
            f"{pool_size} seeds: coverage", is_covered.mean(), *coverage_bounds, note=f"by case {case_coverage}"
        )
    report_measurement(
        "median error of law 2, %", 100 * summary["model2_error"], note=f"law 4: {summary['model4_error']:.2%}"
    )
    report_measurement("seconds for 480 curves, with the report", seconds)


def backtest_case(case, prior, pool_size):
    """Return each seed's prediction and interval over its tracked aperture, pooling `pool_size` seeds at a time."""
    curves = [truncate_curve(curve, 1e5) for curve in case]
    trends = [estimate_trend(curves[start : start + pool_size]) for start in range(0, len(curves), pool_size)]
    predictions = np.hstack([extrapolate_trend(trend, np.array([1e6]), prior)[..., 0] for trend in trends])
    return predictions / [da[-1] for _, da in case]


def run_dbscan_loop(tables):
    """The baseline: scikit-learn's DBSCAN on each angle, without the paper's three criteria."""
    flags = []
    for table in tables:
        for _, column in table.groupby("ANGLE")["ALOST1"]:
            values = np.sort(column.to_numpy())
            z_scores = (values - values.mean()) / values.std()
            flags.append(DBSCAN(eps=1, min_samples=3).fit_predict(z_scores[:, None]) < 0)
    return np.concatenate(flags)


def run_vectorized_dbscan(da, groups):
    order = np.lexsort((da, groups))
    return outliers.detect_by_dbscan(outliers.standardize_groups(da[order], groups[order]), groups)


def write_study_copies(study, files):
    """Write `study` to each file with other injected outliers, and return their seeds, angles and file names."""
    rng, truth_tables = np.random.default_rng(5), []
    for file in files:
        da, is_outlier = inject_outliers(rng, study["ALOST1"].abs().to_numpy().reshape(60, 11), 0.005)
        tfs.write(file, study.assign(ALOST1=da.ravel()))
        truth_tables.append(study.loc[is_outlier.ravel(), ["SEED", "ANGLE"]].assign(study=file.name))
    return pd.MultiIndex.from_frame(pd.concat(truth_tables))


def bench_outliers():
    """1000 copies of the real study of 60 seeds and 11 angles, each with other injected outliers, on one core."""
    pin_to_one_core()
    study = tfs.read(find_public_data("accelerator/da/sixdesk_60seeds/da.tfs"))
    original_outliers = lhcml_dist.run("aperture", "real", files=pd.DataFrame(study), **RUN_OPTIONS).tables["outliers"]
    Path("studies").mkdir()
    files = [Path(f"studies/{number:04}.tfs") for number in range(1000)]
    truth, point_count = write_study_copies(study, files), len(files) * len(study)

    seconds, (_, tables) = time_call(lhcml_dist.run, "aperture", "all", files="studies", **RUN_OPTIONS)
    detected = tables["outliers"].set_index(["seed", "angle", "study"]).index
    false_positives = detected[~detected.isin(truth)]
    is_new = ~false_positives.droplevel(2).isin(original_outliers.set_index(["seed", "angle"]).index)
    report_measurement(f"recall of {len(truth)} injected", truth.isin(detected).mean(), 0.95)
    note = f"besides the {len(original_outliers)} of the original study"
    report_measurement("false positives, %", 100 * is_new.sum() / point_count, maximum=0.1, note=note)
    report_measurement("the same with those counted as false", 100 * len(false_positives) / point_count, maximum=0.1)

    read_seconds, frames = time_call(lambda: [tfs.read(file) for file in files])
    loop_seconds, expected_flags = time_call(run_dbscan_loop, frames)
    baseline_seconds = read_seconds + loop_seconds
    points = lhcml_dist.run("aperture", "all", files="studies", detector="dbscan", **RUN_OPTIONS).tables["points"]
    report_measurement("labels that differ from scikit-learn's", (points["outlier"] != expected_flags).sum(), maximum=0)
    report_measurement(
        "times faster, a whole run against reading and loop", baseline_seconds / seconds, 10, note=f"{seconds:.2f} s"
    )
    dbscan_seconds, _ = time_call(run_vectorized_dbscan, points["da"].to_numpy(), np.arange(len(points)) // 60)
    note = f"the loop takes {loop_seconds:.1f} s, and reading {read_seconds:.1f}"
    report_measurement("times faster, the labels alone", loop_seconds / dbscan_seconds, 10, note=note)
    report_measurement(
        "times faster, the command with its report",
        baseline_seconds / measure_command("run", "aperture", "files=studies")[0],
    )


def bench_lifetime():
    """Twenty simulated machines: the true lifetime at the proposal, as a fraction of the stable optimum."""
    fractions, is_unstable = np.zeros((2, 20)), np.zeros((2, 20), bool)
    for seed in range(20):
        job, machine = write_simulation("lifetime", Path(str(seed)), {"seed": seed}), SimulatedMachine.draw_random(seed)
        optimum = pd.read_csv(job.with_name("truth.csv"))["lifetime"][1]
        for index, method in enumerate(("process", "paper")):
            proposal = lhcml_dist.run(job, method=method, **RUN_OPTIONS).summary["proposal"]
            point = np.array([[proposal[name] for name in KNOB_NAMES]])
            fractions[index, seed] = min(1, machine.compute_lifetime(point)[0] / optimum)
            is_unstable[index, seed] = machine.is_unstable(point)[0]
    process_median, paper_median = np.median(np.where(is_unstable, 0, fractions), 1)
    report_measurement("median fraction", process_median, 0.9, note=f"the minimum is {fractions[0].min():.2f}")
    report_measurement(
        "proposals that are unstable", is_unstable[0].sum(), maximum=0, note=f"method=paper: {is_unstable[1].sum()}"
    )
    for name, baseline in (
        ("shortfall over method=paper's", paper_median),
        ("the same if its unstable points count", np.median(fractions[1])),
    ):
        report_measurement(name, (1 - process_median) / (1 - baseline), maximum=0.5, note=f"it reaches {baseline:.2f}")
