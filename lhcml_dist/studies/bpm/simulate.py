"""Simulates kicks of a ring with the LHC's names, tunes and noise, and injects monitor faults."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.formats.kicks import PLANES, Turns, write_turns
from lhcml_dist.studies.bpm.settings import BpmSimulation

FAULT_TYPES = ("noise", "spikes", "tune", "frozen", "step", "zeros")
_TUNES, _NOISE_MM = (0.27, 0.322), 0.085


def inject_fault(rng: np.random.Generator, readings: np.ndarray, fault_type: str, noise: float) -> np.ndarray:
    """Return one monitor's `readings` with a fault of random size, in units of a healthy monitor's `noise`."""
    readings, turn_count = readings.copy(), len(readings)
    start = rng.integers(turn_count // 10, turn_count - turn_count // 10)
    if fault_type == "noise":
        readings += rng.normal(0, noise * rng.uniform(3, 12), turn_count)
    elif fault_type == "spikes":
        indices = rng.choice(turn_count, rng.integers(1, 6), replace=False)
        readings[indices] += noise * rng.uniform(10, 60, len(indices)) * rng.choice([-1, 1], len(indices))
    elif fault_type == "tune":
        from scipy.signal import hilbert

        tune_shift, orbit = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, -1.3), readings.mean()
        readings = orbit + (hilbert(readings - orbit) * np.exp(2j * np.pi * tune_shift * np.arange(turn_count))).real
    elif fault_type == "frozen":
        readings[start : start + rng.integers(5, turn_count)] = readings[start]
    elif fault_type == "step":
        readings[start:] += noise * rng.uniform(3, 20) * rng.choice([-1, 1])
    else:
        readings[rng.choice(turn_count, rng.integers(1, 20), replace=False)] = 0
    return readings


def simulate_kick(
    rng: np.random.Generator, monitor_count: int, turn_count: int, noise: float = _NOISE_MM
) -> list[Turns]:
    """Return both planes of a kick without faults, in mm."""
    locations = [(cell, side, point) for point in range(1, 9) for side in "LR" for cell in range(1, 35)]
    locations = [locations[index] for index in np.linspace(0, len(locations) - 1, monitor_count).astype(int)]
    names = np.array([f"{'BPMS' if cell < 4 else 'BPM'}.{cell}{side}{point}.B1" for cell, side, point in locations])
    cells = np.array([cell for cell, _, _ in locations])[:, None]
    turns, phases = np.arange(turn_count), rng.uniform(0, 1, (4, monitor_count, 1))
    planes = []
    for index, plane in enumerate(PLANES):
        beta = np.where(cells < 4, 10 ** rng.uniform(1.5, 3.5, cells.shape), np.where(cells % 2 == index, 175, 32))
        main_line, coupling_line = (
            np.cos(2 * np.pi * (_TUNES[line] * turns + phases[2 * index + line])) for line in (index, 1 - index)
        )
        positions = 0.1 * np.sqrt(beta) * (main_line + 0.05 * coupling_line) + rng.normal(0, 0.4, cells.shape)
        monitor_noise = noise * np.where(cells < 4, 1.7, 1) * rng.lognormal(0, 0.06, cells.shape)
        planes.append(Turns(plane, 0, names, positions + monitor_noise * rng.normal(size=positions.shape)))
    return planes


def simulate(settings: BpmSimulation, output_directory: Path) -> dict[str, Any]:
    rng, shape = np.random.default_rng(settings.seed), (len(PLANES), settings.monitors)
    is_persistent, fault_types = rng.random(shape) < settings.faulty / 2, rng.choice(FAULT_TYPES, shape)
    truth_rows = []
    for number in range(1, settings.kicks + 1):
        file_name, planes = f"kick_{number}.sdds", simulate_kick(rng, settings.monitors, settings.turns)
        for plane_index, row in np.argwhere(is_persistent | (rng.random(shape) < settings.faulty / 2)):
            turns, fault_type = planes[plane_index], fault_types[plane_index, row]
            turns.positions[row] = inject_fault(rng, turns.positions[row], fault_type, _NOISE_MM)
            truth_rows.append((file_name, turns.plane, turns.names[row], fault_type))
        write_turns(output_directory / "kicks" / file_name, planes)
    truth = pd.DataFrame(truth_rows, columns=["file", "plane", "name", "fault"])
    truth.to_csv(output_directory / "truth.csv", index=False)
    return {"files": "kicks"}
