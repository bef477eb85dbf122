"""Cross-validation and sweeps compared with scikit-learn and Ray Tune. `REPEATS=30` runs the baselines in full."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import datasets, ensemble, model_selection

import lhcml_dist
from benchmarks.tools import find_public_data, measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.splits import RowStructure
from tests.support.reference_implementations import create_scikit_learn_models

os.environ["PYTHONWARNINGS"] = "ignore"
warnings.simplefilter("ignore")
REPEATS = int(os.environ.get("REPEATS", 2))
SEARCH_BOUNDS = {
    "learning_rate": (0.01, 0.5),
    "num_leaves": (4, 64),
    "min_child_samples": (2, 100),
    "colsample_bytree": (0.2, 1.0),
}
FIXED_PARAMS = {"n_estimators": 50, "n_jobs": 1, "verbose": -1}


def read_magic():
    table = pd.read_csv(find_public_data("data_quality/magic/magic04.csv"))
    return table.assign(label=(table.pop("class") == "g").astype(int))


def time_cross_val_score(estimator, table, repeat_count):
    """Return scikit-learn's seconds, and its precision in each fold."""
    folds = model_selection.RepeatedStratifiedKFold(n_splits=10, n_repeats=repeat_count, random_state=0)
    x = table.drop(columns="label").to_numpy()
    return time_call(
        model_selection.cross_val_score, estimator, x, table["label"], cv=folds, scoring="precision", n_jobs=2
    )


def bench_six_models():
    """6446 x 5 of MAGIC, 30 x 10, two cores. The baseline runs REPEATS of the 30, and its time is scaled."""
    table = read_magic().sample(6446, random_state=0).iloc[:, [0, 1, 2, 8, 9, -1]]
    table.to_csv("table.csv", index=False)
    seconds = measure_command("run", "cv", "data=table.csv", "label=label", "metric=precision", "--out", "out")[0]
    scores = lhcml_dist.load("out").tables["scores"]
    precisions = scores[scores["repeat"] < REPEATS].groupby("model")["precision"].mean()
    estimators, baseline_seconds = create_scikit_learn_models(), {}
    time_cross_val_score(estimators["lr"], table, 1)  # starts joblib's workers
    for name, estimator in {**estimators, "ensemble": ensemble.VotingClassifier(list(estimators.items()))}.items():
        elapsed, baseline_scores = time_cross_val_score(estimator, table, REPEATS)
        baseline_seconds[name] = elapsed * 30 / REPEATS
        difference = precisions[name] - baseline_scores.mean()
        report_measurement(
            f"{name}: precision minus the baseline's", difference, minimum=-0.005, note=f"({precisions[name]:.4f})"
        )
    total = sum(baseline_seconds.values())
    report_measurement("ratio", total / seconds, minimum=5, note=f"({seconds:.0f} s against {total:.0f} s)")
    report_measurement("ratio without the baseline's ensemble", (total - baseline_seconds["ensemble"]) / seconds)


def bench_imported():
    """ExtraTreesClassifier by import path on MAGIC, 30 x 10, two cores."""
    table, name = read_magic(), "sklearn.ensemble.ExtraTreesClassifier"
    settings = {"data": table, "label": "label", "models": name, "repeats": 30, "workers": 2, "report": False}
    seconds, result = time_call(lhcml_dist.run, "cv", **settings)
    baseline_seconds, baseline_scores = time_cross_val_score(ensemble.ExtraTreesClassifier(random_state=0), table, 30)
    max_difference = np.abs(result.tables["scores"]["precision"] - baseline_scores).max()
    report_measurement("largest difference in a fold's precision", max_difference, maximum=0)
    report_measurement("ratio", baseline_seconds / seconds, minimum=1, note=f"({seconds:.0f} s)")


def time_randomized_search(table, seed):
    """Return the seconds and the best score of 100 trials of RandomizedSearchCV, on the rows that a sweep searches."""
    from lightgbm import LGBMClassifier

    data = Dataset(table.drop(columns="label").to_numpy(float), table["label"].to_numpy(), 2)
    data = data.select_subset(RowStructure().split_holdout(data, 0.2, seed)[0])
    candidates = {}
    for index, (name, (low, high)) in enumerate(SEARCH_BOUNDS.items()):
        values = stats.loguniform(low, high).rvs(5000, random_state=index)
        candidates[name] = values.round().astype(int) if isinstance(low, int) else values
    estimator = LGBMClassifier(**FIXED_PARAMS, random_state=seed)
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=seed)
    search = model_selection.RandomizedSearchCV(
        estimator, candidates, n_iter=100, cv=folds, scoring="roc_auc", refit=False, random_state=seed
    )
    return time_call(search.fit, data.x, data.y)[0], search.best_score_


def time_sweep_to_score(table, seed, target_score, out):
    """Return the seconds until a sweep's trial reaches `target_score`, with the overhead spread over all trials."""
    space = {name: {"low": low, "high": high, "log": True} for name, (low, high) in SEARCH_BOUNDS.items()}
    settings = {"model": "lightgbm.LGBMClassifier", "space": space | FIXED_PARAMS, "metric": "roc_auc", "trials": 120}
    seconds, result = time_call(
        lhcml_dist.run, "sweep", out, data=table, label="label", seed=seed, workers=0, report=False, **settings
    )
    trials = result.tables["trials"]
    elapsed = (trials["seconds"] + (seconds - trials["seconds"].sum()) / len(trials)).cumsum()
    return min(elapsed[(trials["state"] == "complete") & (trials["score"] >= target_score)], default=np.inf)


def bench_sweep():
    """CPU time to reach RandomizedSearchCV's best of 100, with the same model, space and folds; one core."""
    pin_to_one_core()
    digits = datasets.load_digits(as_frame=True).frame
    tables = {
        "MAGIC": read_magic().sample(2500, random_state=0),
        "digits, odd or even": digits.assign(label=digits.pop("target") % 2),
    }
    for title, table in tables.items():
        ratios = []
        for seed in range(5):
            baseline_seconds, baseline_score = time_randomized_search(table, seed)
            ratios.append(time_sweep_to_score(table, seed, baseline_score, f"{title}{seed}") / baseline_seconds)
        note = str(np.round(ratios, 2))
        report_measurement(
            f"{title}: median fraction of the baseline's time", np.median(ratios), maximum=1 / 3, note=note
        )


def measure_trial_overhead(sampler):
    """Return the seconds per trial of an objective that does no work."""
    Path("trivial.py").write_text("def f(x):\n    return x * x\n")
    arguments = ["objective=trivial.py:f", "space={x: {low: -1.0, high: 1.0}}", f"sampler={sampler}", "report=false"]
    (short_seconds, short_gb), (long_seconds, long_gb) = (
        measure_command("run", "sweep", *arguments, f"trials={count}", "--workers", 2, "--out", f"{sampler}{count}")
        for count in (1000, 10_000)
    )
    seconds_per_trial = (long_seconds - short_seconds) / 9000
    report_measurement(f"{sampler}: ms per trial", 1000 * seconds_per_trial)
    title = f"{sampler}: peak memory at 10,000 trials over that at 1000"
    report_measurement(title, long_gb / short_gb, maximum=1.15, note=f"({long_gb:.2f} GB)")
    return seconds_per_trial


def bench_overhead():
    """Trials that do no work, on two workers."""
    from lhcml_dist.engines.ray_cluster import start_cluster
    from lhcml_dist.engines.resources import Pool, detect_resources

    measure_trial_overhead("random")
    tpe_seconds = measure_trial_overhead("tpe")
    with start_cluster(Pool(2, 1, 0, detect_resources())):
        from ray import tune

        for reuse_actors, trial_count in ((False, 12), (True, 200)):
            tuner = tune.Tuner(
                lambda params: {"y": params["x"] ** 2},
                param_space={"x": tune.uniform(-1, 1)},
                tune_config=tune.TuneConfig(num_samples=trial_count, reuse_actors=reuse_actors),
                run_config=tune.RunConfig(storage_path=str(Path("tune").absolute()), verbose=0),
            )
            seconds = time_call(tuner.fit)[0] / trial_count
            title = f"Ray Tune, reuse_actors={reuse_actors}, over tpe"
            report_measurement(title, seconds / tpe_seconds, minimum=5, note=f"({1000 * seconds:.0f} ms per trial)")
