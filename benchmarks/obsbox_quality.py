"""Detection and clustering accuracy on simulated triggers, with seeds that were not used to design the study."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import lhcml_dist
from benchmarks.tools import report_measurement
from lhcml_dist.runtime.simulation import write_simulation


def run_simulated_job(job, **settings):
    """Return the table `triggers`, and the ground truth joined with the table `anomalies`."""
    tables = lhcml_dist.run(job, report=False, workers=0, **settings).tables
    truth = pd.read_csv(job.parent / "truth.csv")
    return tables["triggers"], truth.merge(tables["anomalies"], "left", ["file", "slot"], suffixes=("_true", ""))


def bench_detection():
    """300 triggers, of which 150 hold an event; and a quiet night of 150."""
    settings = {"bunches": 150, "turns": 16384, "planes": "all"}
    job = write_simulation("obsbox", Path("night"), {**settings, "triggers": 300, "seed": 701})
    quiet_job = write_simulation("obsbox", Path("quiet"), {**settings, "triggers": 150, "unstable": 0, "seed": 702})
    for method in ("excursion", "paper"):
        is_default = method == "excursion"
        triggers, truth = run_simulated_job(job, method=method)
        recall = truth["score"].notna().mean()
        report_measurement(f"{method}: recall of {len(truth)} bunches", recall, minimum=0.99 if is_default else None)
        false_alarm_rate = triggers.loc[~triggers["file"].isin(truth["file"]), "anomalous"].mean()
        report_measurement(
            f"{method}: fraction of quiet triggers flagged", false_alarm_rate, maximum=0.01 if is_default else None
        )
        alarm_count = run_simulated_job(quiet_job, method=method)[0]["anomalous"].sum()
        report_measurement(f"{method}: alarms on the quiet night", alarm_count, maximum=0 if is_default else None)
        if is_default:
            errors = (truth["growth_time_s"] / truth["growth_time_s_true"] - 1).abs().dropna()
            report_measurement(
                "median error of the growth time", errors.median(), note=f"(90%: {errors.quantile(0.9):.3f})"
            )
        else:
            _, truth = run_simulated_job(job, method=method, contamination=len(truth) / triggers["bunches"].sum())
            report_measurement("paper, with the true contamination: recall", truth["score"].notna().mean())
        detected = truth.dropna(subset="cluster")
        rand_index = adjusted_rand_score(detected["kind"], detected["cluster"])
        report_measurement(f"{method}: adjusted Rand index", rand_index, minimum=0.9 if is_default else None)
    exact, approximate = (run_simulated_job(job, exact_limit=limit)[1]["cluster"].fillna(0) for limit in (15_000, 70))
    report_measurement(
        "70 representatives against exact clustering: adjusted Rand index", adjusted_rand_score(exact, approximate)
    )
