"""For each study: small inputs, a job, and a sequence of changes that covers all its settings.

A change is a dict of settings, in which None restores the default, or a function that edits an input in place. Changes
accumulate, so a setting that matters only under another one follows it.
"""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import turn_by_turn

from lhcml_dist.runtime.simulation import write_simulation


@dataclass
class Case:
    write_inputs: object
    """Called with a seed; writes to the directory `in`."""
    job: dict
    changes: list
    unchanged: list = field(default_factory=list)
    """Settings for which no second value can run here."""


def simulate_inputs(study, seed, **keys):
    shutil.rmtree("in", ignore_errors=True)
    write_simulation(study, Path("in"), {"seed": seed, **keys})


def drop_last_row(path):
    Path(path).write_text("".join(Path(path).read_text().splitlines(keepends=True)[:-1]))


def keep_results(name):
    """Copy the latest results, for a setting that takes an earlier run."""
    shutil.copytree("resumed", name, ignore=shutil.ignore_patterns("units", "previous"), dirs_exist_ok=True)


def write_nplm_inputs(seed):
    rng = np.random.default_rng(seed)
    Path("in/runs").mkdir(parents=True, exist_ok=True)
    for name, size in {"reference": 2500, "runs/a": 41, "centres": 12}.items():
        table = pd.DataFrame(rng.normal(size=(size, 3)) * [1, 3, 1], columns=["a", "b", "c"])
        table.assign(w=rng.uniform(1, 2, size)).to_csv(f"in/{name}.csv", index=False)


def write_table_inputs(seed):
    rng = np.random.default_rng(seed)
    Path("in").mkdir(exist_ok=True)
    table = pd.DataFrame(rng.normal(size=(90, 3)) * [1, 30, 1], columns=["a", "b", "c"])
    table["label"] = (table["a"] + rng.normal(size=90) > 0).astype(int)
    table["other"] = (table["c"] + rng.normal(size=90) > 0).astype(int)
    table.assign(fill=np.arange(90) // 6, when=1.7e9 + rng.permutation(90)).to_csv("in/table.csv", index=False)
    Path("in/offset.txt").write_text(str(seed))
    Path("in/helper.py").write_text(f"CENTRE = {seed}")
    Path("in/objective.py").write_text(
        "from helper import CENTRE\ndef compute(x): return (x - CENTRE) ** 2 + len(open('in/offset.txt').read())"
    )
    Path("in/job.yaml").write_text("study: cv\ndata: table.csv\nlabel: label\nmodels: dt\nrepeats: 1\nfolds: 2")


def write_lar_inputs(seed):
    rng = np.random.default_rng(seed)
    Path("in").mkdir(exist_ok=True)
    for name, row_count, start in (("good", 700, 1.7e9), ("data", 200, 1.8e9)):
        table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
        table.loc[100:104, "b"] += 30
        rows = np.arange(row_count)
        times = start + 0.1 * rows + 3 * (rows // 150)
        keys = {"time": times, "stamp": times + 1, "run": 1, "lumi_block": 1 + rows // 100, "block": 1 + rows // 50}
        table.assign(**keys).to_csv(f"in/{name}.csv", index=False)
    Path("in/bursts.csv").write_text("start,end\n1700000009,1700000012\n1800000009,1800000012\n")
    ranges = '<LumiBlockCollection><Run>1</Run><LBRange Start="1" End="6"/></LumiBlockCollection>'
    Path("in/grl.xml").write_text(
        f"<LumiRangeCollection><NamedLumiRange>{ranges}</NamedLumiRange></LumiRangeCollection>"
    )


def write_bpm_inputs(seed):
    simulate_inputs("bpm", seed, kicks=2, monitors=30, turns=128, faulty=0.15)
    names = turn_by_turn.read_tbt("in/kicks/kick_1.sdds").matrices[0].X.index
    rows = "".join(f'"{name}" {50 * index}\n' for index, name in enumerate(names))
    Path("in/twiss.tfs").write_text(f"* NAME S\n$ %s %le\n{rows}")


def split_changes(**settings):
    """One change for each setting, in order."""
    return [{key: value} for key, value in settings.items()]


TABLE_JOB = {"data": "in/table.csv", "label": "label", "columns": ["a", "b", "c"], "folds": 2}
TABLE_CHANGES = [
    *split_changes(seed=1, columns=["a", "b"], label="other", positive=0, scale="none", metric="f1", folds=3),
    {"columns": None, "exclude": ["label", "fill", "when"]},
    *split_changes(exclude=["label", "fill", "when", "a"], groups="fill"),
    {"groups": None},
    {"time": "when"},
    {"time": None, "positive": None, "metric": None},
    {"task": "regression"},
    partial(drop_last_row, "in/table.csv"),
]

CASES = {
    "aperture": Case(
        partial(simulate_inputs, "aperture", studies=1, curves=2, outliers=0.02),
        {"files": "in/studies", "truth": "in/truth.csv"},
        [
            *split_changes(seed=1, fit_turns=50_000, predict_turns=2e6, column="dawsimp", amplitude="alost2"),
            *split_changes(method="paper", detector="lof", angles=40, truth=None, files="in/studies/study_1"),
        ],
    ),
    "bpm": Case(
        write_bpm_inputs,
        {"files": "in/kicks"},
        [
            *split_changes(seed=1, max_peak=2, turns=[0, 100], persistent=1, denoise=True, unit="um", method="lof"),
            *split_changes(model="in/twiss.tfs", files="in/kicks/kick_1.sdds"),
        ],
    ),
    "collimator": Case(
        partial(simulate_inputs, "collimator", stops=40),
        {"data": "in/logs", "labels": "in/truth.csv", "trials": 0, "repeats": 1, "folds": 2, "method": "paper"},
        [
            *split_changes(seed=1, beam="in/beam.csv", repeats=2, folds=3),
            {"repeats": 1, "folds": 2},
            *split_changes(holdout=0.3, tolerance=0.003),
            partial(drop_last_row, "in/truth.csv"),
            {"trials": 1},
            {"method": None, "trials": 0},
            {"recall": 0.7},
            partial(keep_results, "earlier"),
            {"labels": None, "model": "earlier"},
            *split_changes(timezone="Europe/Zurich", align=1),
            {"align": None, "data": "in/logs/*"},
        ],
    ),
    "cv": Case(
        write_table_inputs,
        TABLE_JOB | {"models": ["lr", "dt"], "repeats": 1},
        [
            *split_changes(repeats=2, method="paper", params={"lr": {"C": 0.01}}, models=["lr", "knn"]),
            {"selection": True, "selection_model": "dt"},
            {"selection_model": "lr"},
            {"selection": None, "learning_curves": True},
            {"learning_curves": None, "params": None, "data": ["in/table.csv"]},
            *TABLE_CHANGES,
        ],
    ),
    "lar": Case(
        write_lar_inputs,
        {
            "train": "in/good.csv",
            "data": "in/data.csv",
            "columns": ["a", "b", "c"],
            "window": 8,
            "hidden": 4,
            "epochs": 1,
        },
        [
            *split_changes(seed=1, time="stamp", timezone="Europe/Zurich", names={"lumi_block": "block"}, gap=1),
            *split_changes(bursts="in/bursts.csv", burst_recall=1),
            {"burst_recall": None, "names": None, "grl": "in/grl.xml"},
            *split_changes(false_alarms=0.1, consecutive=1, margin=0.5, block_share=0.5, method="paper"),
            *split_changes(window=6, hidden=3, latent=2, learning_rate=0.1, train_events=400, epochs=3, patience=1),
            {"epochs": 1, "columns": None, "exclude": ["block", "time"]},
            {"exclude": ["block", "time", "c"]},
            {"false_alarms": None, "threshold": 2},
            partial(drop_last_row, "in/data.csv"),
            partial(keep_results, "earlier"),
            dict.fromkeys(["train", "window", "hidden", "latent", "learning_rate", "train_events", "epochs"])
            | dict.fromkeys(["patience", "method", "exclude", "time", "gap", "timezone"])
            | {"model": "earlier"},
            {"data": "in/good.csv"},
        ],
    ),
    "lifetime": Case(
        partial(simulate_inputs, "lifetime", fills=4, scans=2, points=20),
        {"data": "in/logs", "mode": "PRERAMP", "folds": 2, "suggestions": 1},
        [
            *split_changes(seed=1, window=30, knobs=["*TUNE*", "*CHROMA*"], intensity="*BEAM_INTENSITY", beam=1),
            {"limit": 1},
            {"limit": None},
            *split_changes(second="none", tunes=["LHC.B1:TUNE_V", "LHC.B1:TUNE_H"], separation=0.02),
            *split_changes(bounds={"LHC.B1:CHROMATICITY": [10, 15]}, trust=0.8, suggestions=2, folds=3, mode=None),
            *split_changes(timezone="Europe/Zurich", method="paper", data="in/logs/*.csv"),
        ],
    ),
    "nplm": Case(
        write_nplm_inputs,
        {"reference": "in/reference.csv", "data": "in/runs", "toys": 20, "centres": 20, "reference_size": 300},
        [
            *split_changes(seed=1, max_toys=40, exclude=["w"], toys=30, alpha=0.5, size_step=0.2, detail=0),
            *split_changes(method="paper", sigma=2, centres=15, penalty=1e-3, reference_size=400, scale="none"),
            *split_changes(invalid="drop", fit="converged"),
            {"fit": None, "size_step": None, "exclude": None, "columns": ["a", "b"]},
            *split_changes(weights="w", expected=60, centres="in/centres.csv"),
            partial(drop_last_row, "in/centres.csv"),
            partial(drop_last_row, "in/runs/a.csv"),
            partial(drop_last_row, "in/reference.csv"),
            {"centres": 15, "weights": None, "expected": None, "data": None, "batch_size": 30},
            {"scan": True, "scan_centres": [5, 10], "scan_penalties": [1e-3]},
            *split_changes(scan_centres=[5, 12], scan_penalties=[1e-4], batch_size=40, reference=["in/reference.csv"]),
        ],
        unchanged=["solver"],
    ),
    "obsbox": Case(
        partial(simulate_inputs, "obsbox", triggers=6, bunches=8, turns=2048),
        {"files": "in/triggers"},
        [
            *split_changes(seed=1, window=8, threshold=4, cut=0.01, exact_limit=10, clusters=2, store="lustre"),
            partial(keep_results, "earlier"),
            {"clusters": None, "names": "earlier/names.yaml"},
            *split_changes(clustering="earlier", detector="earlier"),
            {"detector": None, "clustering": None, "names": None, "method": "paper", "contamination": 0.1},
            *split_changes(contamination=0.2, components=2, until="detect", files="in/triggers/*"),
        ],
    ),
    "optics": Case(
        partial(simulate_inputs, "optics", cells=3),
        {"model": "in/twiss_elements.dat", "measurement": "in/measurement"},
        [
            *split_changes(spread={"MQ*": 30}, observables=["phase"], measurement=["in/measurement/phase_x.tfs"]),
            {"method": "paper", "regressors": "ridge", "samples": 200, "folds": 2},
            *split_changes(seed=1, spread={"MQ*": 20}, phase_noise=0.01, samples=100, folds=3, save_samples=True),
            {"regressors": ["ridge", "forest"], "folds": 2},
            {"regressors": "ridge", "model": "in/twiss_*.dat"},
        ],
    ),
    "sweep": Case(
        write_table_inputs,
        TABLE_JOB | {"model": "lr", "space": {"C": [0.01, 0.1, 1, 10]}, "trials": 4},
        [
            *split_changes(trials=6, wave=2, prune_after=0, holdout=0.3, sampler="random", cpus_per_worker=2),
            {"model": "knn", "space": {"n_neighbors": [3, 5]}, "trials": 2},
            *TABLE_CHANGES,
            dict.fromkeys(["data", "label", "exclude", "task", "scale", "folds", "model", "holdout"])
            | {"objective": "in/objective.py:compute", "space": {"x": [0, 1, 2]}, "sampler": "grid", "trials": None},
            partial(Path("in/helper.py").write_text, "CENTRE = 22"),
            partial(Path("in/offset.txt").write_text, "longer"),
            *split_changes(direction="maximize", inputs="in/table.csv"),
            {
                "objective": None,
                "inputs": None,
                "job": "in/job.yaml",
                "metric": "best_score",
                "space": {"folds": [2, 3]},
            },
            partial(drop_last_row, "in/table.csv"),
        ],
        unchanged=["timeout"],
    ),
    "vacuum": Case(
        partial(simulate_inputs, "vacuum", fills=3, gauges=12, heated=0.4),
        {"data": "in/fills", "labels": "in/truth.csv", "folds": 2},
        [
            *split_changes(seed=1, recall=0.6, folds=3, timezone="Europe/Zurich"),
            partial(drop_last_row, "in/truth.csv"),
            partial(keep_results, "earlier"),
            {"method": "paper", "trials": 1, "folds": 2},
            {"trials": 2},
            {"method": None, "labels": None, "model": "earlier"},
            *split_changes(gauges="VGPB.10*", data="in/fills/fill_6700.csv"),
        ],
    ),
}
