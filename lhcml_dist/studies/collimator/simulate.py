"""Simulated logs of an alignment campaign, in the layout of an NXCALS export."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.learn.traces.spikes import SAMPLE_RATE, SAMPLES_BEFORE_PEAK, SAMPLES_FROM_PEAK
from lhcml_dist.studies.collimator.settings import CollimatorSimulation
from lhcml_dist.studies.collimator.simulated_losses import (
    add_monitor_noise,
    simulate_alignment_spike,
    simulate_spurious_spike,
)

_STOPS_PER_LOG = 50
_SECONDS_PER_STOP = 14
_PARKING_POSITION_SIGMA = 12.0
_START_NS = pd.Timestamp("2018-04-06", tz="UTC").value


def simulate(settings: CollimatorSimulation, output_directory: Path) -> dict[str, Any]:
    rng, label_rows, beam_rows = np.random.default_rng(settings.seed), [], []
    (output_directory / "logs").mkdir()
    for index, first_stop in enumerate(range(0, settings.stops, _STOPS_PER_LOG)):
        name = f"TCSG.A{index + 1}L7.B{1 + index % 2}"
        centre, sigma = rng.normal(0, 0.5), rng.uniform(0.3, 1)
        log, labels = _simulate_log(rng, name, centre, sigma, min(_STOPS_PER_LOG, settings.stops - first_stop))
        times_ns = _START_NS + index * 10**12 + np.arange(len(log), dtype=np.int64) * 10**9 // SAMPLE_RATE
        log.set_axis(times_ns).to_parquet(output_directory / "logs" / f"{name}.parquet", index=True)
        label_rows += [(name, pd.Timestamp(times_ns[row]).isoformat(" "), label) for row, label in labels.items()]
        expected_centre, expected_sigma = centre + rng.normal(0, 0.5 * sigma), sigma * rng.lognormal(0, 0.08)
        beam_rows.append((name, round(expected_centre, 3), round(expected_sigma, 3)))
    truth = pd.DataFrame(label_rows, columns=["collimator", "time", "label"])
    truth.to_csv(output_directory / "truth.csv", index=False)
    beam = pd.DataFrame(beam_rows, columns=["collimator", "centre", "sigma"])
    beam.to_csv(output_directory / "beam.csv", index=False)
    return {"data": "logs", "labels": "truth.csv", "beam": "beam.csv", "repeats": 3, "trials": 6, "align": 4}


def _simulate_log(
    rng: np.random.Generator, name: str, centre: float, sigma: float, stop_count: int
) -> tuple[pd.DataFrame, dict[int, int]]:
    """Return one collimator's variables at `SAMPLE_RATE`, and the label of each stop by row index."""
    seconds = np.arange(stop_count * _SECONDS_PER_STOP * SAMPLE_RATE) / SAMPLE_RATE
    losses, labels = np.ones(len(seconds)), {}
    waypoints = {side: [(0.0, _PARKING_POSITION_SIGMA)] for side in (1, -1)}  # (seconds, position in sigma)
    for start_seconds in range(0, stop_count * _SECONDS_PER_STOP, _SECONDS_PER_STOP):
        is_aligned, side = rng.random() < 0.68, int(rng.choice([1, -1]))
        start, end = start_seconds * SAMPLE_RATE, (start_seconds + _SECONDS_PER_STOP) * SAMPLE_RATE
        peak = start + int(rng.integers(5 * SAMPLE_RATE, 6 * SAMPLE_RATE))
        excess = simulate_alignment_spike(rng) if is_aligned else simulate_spurious_spike(rng)
        losses[peak - SAMPLES_BEFORE_PEAK : peak + SAMPLES_FROM_PEAK] += excess
        losses[peak + SAMPLES_FROM_PEAK : end] += excess[-1]
        losses[start:end] = add_monitor_noise(rng, losses[start:end]) * 10 ** rng.uniform(-0.5, 0.5)
        stop_position_sigma = rng.uniform(2.8, 4.8) if is_aligned else rng.uniform(3.2, 9)
        waypoints[side] += [
            (start_seconds, waypoints[side][-1][1]),
            (start_seconds + 1.0, _PARKING_POSITION_SIGMA),
            (peak / SAMPLE_RATE, stop_position_sigma),
        ]
        labels[peak] = int(is_aligned)
    variables = {f"BLMTI.06L7.B1E10_{name}:LOSS_FAST": (losses * 10 ** rng.uniform(-7, -6)).astype(np.float32)}
    for side, corner in ((1, "LU"), (-1, "RU")):
        positions = centre + side * sigma * np.interp(seconds, *np.transpose(waypoints[side]))
        positions = (positions + rng.normal(0, 5e-4, len(seconds))).round(4)
        variables[f"{name}:MEAS_LVDT_{corner}"] = np.where(seconds % 1 == 0, positions, np.nan)
    return pd.DataFrame(variables), labels
