"""Writes a simulated reference, and batches with and without faults."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.studies.nplm import events
from lhcml_dist.studies.nplm.settings import NplmSimulation

_DRIFT_TUBE_FAULTS = {
    "cathode_50": {"cathode": 0.5},
    "cathode_25": {"cathode": 0.25},
    "threshold_50": {"threshold": 0.5},
    "threshold_25": {"threshold": 0.25},
}


def simulate(settings: NplmSimulation, output_directory: Path) -> dict[str, Any]:
    """Write the reference, runs/ and truth.csv, and return the keys of a job that tests them."""
    rng, is_drift_tubes = np.random.default_rng(settings.seed), settings.kind == "drift_tubes"
    batch_size = settings.batch_size or (500 if is_drift_tubes else 2000)

    def write_events(name: str, values: np.ndarray) -> str:
        if is_drift_tubes:
            frame = pd.DataFrame(values, columns=events.DRIFT_TUBE_COLUMNS).round(4).astype({"hits": int})
        else:
            frame = pd.DataFrame(values, columns=["x"])
        path = output_directory / f"{name}.{settings.format}"
        path.parent.mkdir(exist_ok=True)
        write_frame = frame.to_csv if settings.format == "csv" else frame.to_parquet
        write_frame(path, index=False)
        return path.name

    draw_reference = events.draw_drift_tubes if is_drift_tubes else events.draw_benchmark_background
    job: dict[str, Any] = {"reference": write_events("reference", draw_reference(rng, settings.reference_size))}
    fault_kinds = list(_DRIFT_TUBE_FAULTS if is_drift_tubes else events.BENCHMARK_SIGNALS)
    truth = []
    for run_number, fault in enumerate(["none"] * settings.good + fault_kinds * settings.faulty, 1):
        if is_drift_tubes:
            values = events.draw_drift_tubes(rng, batch_size, **_DRIFT_TUBE_FAULTS.get(fault, {}))
        else:
            values = events.draw_benchmark_batch(rng, batch_size, fault)
        truth.append((write_events(f"runs/run_{run_number:04}", values), fault))
    pd.DataFrame(truth, columns=["batch", "fault"]).to_csv(output_directory / "truth.csv", index=False)
    job |= {"data": "runs"} if truth else {"batch_size": batch_size}
    return job if is_drift_tubes else job | {"expected": batch_size}
