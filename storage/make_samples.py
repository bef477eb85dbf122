"""Write the frozen samples of the current format version: a run of each study and a campaign, from simulated input.

Run `python -m storage.make_samples [OUTPUT_DIRECTORY]` in the checkout. The default is storage/samples/vN.
"""

import argparse
import contextlib
import gzip
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.store.files import list_files
from lhcml_dist.store.run_directory import FORMAT_VERSION, LOG, PROGRESS, REPORT, UNITS
from lhcml_dist.studies.base import list_study_names
from tests.support import campaigns

ROOT = Path(__file__).absolute().parents[1]
PUBLIC_DIRECTORY = "/data"
"""Replaces the working directory in stored paths."""
RUN_OPTIONS = {"report": False, "workers": 0}
SIMULATION_KEYS: dict[str, dict[str, Any]] = {
    "aperture": {"studies": 1, "curves": 2, "outliers": 0.02},
    "bpm": {"kicks": 1, "monitors": 24, "turns": 64, "faulty": 0.2},
    "collimator": {"stops": 40},
    "cv": {"rows": 100},
    "lifetime": {"fills": 4, "scans": 2, "points": 30},
    "nplm": {"reference_size": 2500, "batch_size": 50, "good": 1, "faulty": 0},
    "obsbox": {"triggers": 3, "bunches": 4, "turns": 2048},
    "optics": {"cells": 3},
    "sweep": {"rows": 100},
    "vacuum": {"fills": 2, "gauges": 12, "heated": 0.4},
}
JOB_KEYS: dict[str, dict[str, Any]] = {
    "collimator": {"align": 0, "trials": 0, "repeats": 1, "folds": 2},
    "cv": {"models": ["lr", "dt"], "repeats": 1, "folds": 3},
    "lar": {"train": "lar/good.csv", "data": "lar/data.csv", "window": 16, "hidden": 8, "latent": 4},
    "lifetime": {"folds": 2},
    "nplm": {"columns": ["t1", "hits"], "toys": 100, "max_toys": 100, "reference_size": 500},
    "sweep": {"model": "gb", "space": {"n_estimators": [2, 3]}, "trials": 3, "folds": 2},
    "vacuum": {"folds": 2},
}
BUNDLED_INPUTS = {"lar": "data.csv", "nplm": "runs"}
"""The inputs that the tests score again with a sample's saved model."""
TRANSIENT_FILES = shutil.ignore_patterns(".*", UNITS, LOG, PROGRESS, REPORT, "work", "locks")


def write_lar_inputs(directory: Path) -> None:
    """Three channels, with a burst in `data.csv`. The study's own simulator writes much larger files."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for name, row_count, burst_height in (("good", 600, 0), ("data", 200, 30)):
        table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
        table.loc[100:103, "b"] += burst_height
        table.insert(0, "time", 1_700_000_000 + rng.exponential(0.1, row_count).cumsum())
        table.round(3).to_csv(directory / f"{name}.csv", index=False)


def write_study_sample(study: str, sample_directory: Path) -> None:
    job: str | Path = study
    if study == "lar":
        write_lar_inputs(Path(study))
    else:
        job = write_simulation(study, Path(study), SIMULATION_KEYS[study])
    lhcml_dist.run(job, Path(study, "results").absolute(), **JOB_KEYS.get(study, {}), **RUN_OPTIONS)
    shutil.copytree(Path(study, "results"), sample_directory / "results", ignore=TRANSIENT_FILES)
    if name := BUNDLED_INPUTS.get(study):
        Path(study, name).copy_into(sample_directory)


def write_campaign_sample(sample_directory: Path) -> None:
    """Two versions. The second has one finding, in run_3.csv."""
    Path("campaign").mkdir()
    with contextlib.chdir("campaign"):
        stages = {"triggers": campaigns.TRIGGERS, "tubes": campaigns.TUBES}
        file = campaigns.write_campaign(stages={name: keys | {"removed": "keep"} for name, keys in stages.items()})
        campaigns.write_reference()
        pd.read_csv("reference.csv", nrows=2000).round(2).to_csv("reference.csv", index=False)
        for night in (0, 3):
            campaigns.write_night_inputs(night)
            if (outcome := lhcml_dist.run_campaign(file))["status"]:
                sys.exit(f"The campaign failed: {outcome}")
        shutil.copytree("results", sample_directory / "results", ignore=TRANSIENT_FILES)
        Path(file).copy_into(sample_directory)


def remove_local_paths(samples_directory: Path, working_directory: Path) -> None:
    """Replace `working_directory` in JSON files and tables, and exit if any file still has a path of this machine."""
    local_paths = [working_directory.name, f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/"]
    for path in list_files(samples_directory):
        if path.suffix == ".json":
            path.write_text(path.read_text().replace(str(working_directory), PUBLIC_DIRECTORY))
        elif path.suffix == ".parquet" and str(working_directory) in read_as_text(path):
            table = pd.read_parquet(path)
            for name in table.select_dtypes("str"):
                table[name] = table[name].str.replace(str(working_directory), PUBLIC_DIRECTORY)
            table.to_parquet(path, index=False)
        text = read_as_text(path)
        if leaked_paths := [local_path for local_path in local_paths if local_path in text]:
            sys.exit(f"{path.relative_to(samples_directory)} contains the local path {leaked_paths[0]}.")


def read_as_text(path: Path) -> str:
    match path.suffix:
        case ".gz":
            return gzip.decompress(path.read_bytes()).decode()
        case ".parquet":
            return pd.read_parquet(path).to_csv()
        case ".npz":
            with np.load(path) as arrays:
                return " ".join(str(array.tolist()) for array in arrays.values() if array.dtype.kind in "US")
    return path.read_text(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default=ROOT / f"storage/samples/v{FORMAT_VERSION}")
    output_directory = parser.parse_args().output_directory.absolute()
    if output_directory.exists():
        sys.exit(f"{output_directory} exists already. Frozen samples are never overwritten.")
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        samples_directory = Path.cwd() / "samples"
        for study in list_study_names():
            write_study_sample(study, samples_directory / study)
        write_campaign_sample(samples_directory / "campaign")
        remove_local_paths(samples_directory, Path.cwd())
        shutil.copytree(samples_directory, output_directory)
    print(f"Wrote {output_directory}")


if __name__ == "__main__":
    main()
