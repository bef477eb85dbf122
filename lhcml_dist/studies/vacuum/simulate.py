"""Simulated Timber exports of vacuum gauges. The effects are those in the paper; their amplitudes are assumptions."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from lhcml_dist.studies.vacuum.settings import VacuumSimulation

_STEP_COUNT = 2000
_START_US = pd.Timestamp("2018-06-01", tz="UTC").value // 1000
_DAY_US = 86_400_000_000


def simulate(settings: VacuumSimulation, output_directory: Path) -> dict[str, Any]:
    rng, label_rows = np.random.default_rng(settings.seed), []
    (output_directory / "fills").mkdir()
    for fill_index in range(settings.fills):
        fill_number = 6700 + fill_index
        hours, intensity, energy = _simulate_beam(rng)
        times_us = _START_US + fill_index * _DAY_US + (hours * 3.6e9).astype(np.int64)
        variables = {
            "HX:FILLN": pd.Series([fill_number], times_us[:1]),
            "LHC.BOFSU:OFSU_ENERGY": pd.Series(6500 * energy, times_us)[::4],
            "LHC.BCTDC.A6R4.B1:BEAM_INTENSITY": pd.Series(3e14 * intensity, times_us)[::4],
        }
        for index in range(settings.gauges):
            gauge = f"VGPB.{100 + index}.{4 + index % 3}L{1 + index % 8}.B.PR"
            is_heated = rng.random() < settings.heated
            random_steps = rng.choice(_STEP_COUNT, int(rng.integers(160, 490)), replace=False)
            logged_steps = np.union1d(random_steps, [0, _STEP_COUNT - 1])
            pressures = _simulate_pressure(rng, hours, intensity, energy, is_heated)[logged_steps]
            variables[gauge] = pd.Series([float(f"{value:.1e}") for value in pressures], times_us[logged_steps])
            label_rows.append((fill_number, gauge, int(is_heated)))
        path = output_directory / "fills" / f"fill_{fill_number}.csv"
        pd.DataFrame(variables).to_csv(path, index_label="Timestamp (UNIX_TIME)", float_format="%.6g")
    pd.DataFrame(label_rows, columns=["fill", "gauge", "label"]).to_csv(output_directory / "truth.csv", index=False)
    return {"data": "fills", "labels": "truth.csv"}


def _simulate_beam(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the time in hours, and the relative intensity and energy: twelve injections, a ramp, decay and a dump."""
    duration, injection_end = rng.uniform(5, 15), rng.uniform(0.7, 1.5)
    hours = np.linspace(0, duration, _STEP_COUNT)
    injection_counts = np.floor(12 * (hours - 0.2).clip(0, injection_end - 0.2) / (injection_end - 0.2))
    intensity = injection_counts / 12 * rng.uniform(0.6, 1)
    intensity *= np.exp(-(hours - injection_end - 0.6).clip(min=0) / rng.uniform(15, 40)) * (hours < 0.93 * duration)
    ramp_hours = [injection_end + 0.1, injection_end + 0.45, 0.94 * duration, 0.98 * duration]
    return hours, intensity, np.interp(hours, ramp_hours, [0.07, 1, 1, 0.07])


def _simulate_pressure(
    rng: np.random.Generator, hours: np.ndarray, intensity: np.ndarray, energy: np.ndarray, is_heated: bool
) -> np.ndarray:
    desorption_terms = [
        intensity ** rng.uniform(1, 3),  # beam losses
        intensity * energy ** rng.uniform(2, 5),  # synchrotron light
        intensity**3 * np.exp(-hours / rng.uniform(1, 6)),  # electron cloud, with conditioning
    ]
    relative_rise = 10 ** rng.uniform(-1, 1.5, 3) * (rng.random(3) < 0.7) @ np.array(desorption_terms)
    for start in rng.uniform(0, hours[-1], rng.poisson(1.5)):  # spikes unrelated to heating
        amplitude = (1 + relative_rise.mean()) * 10 ** rng.uniform(-0.5, 0.7)
        relative_rise += amplitude * (hours >= start) * np.exp(-np.abs(hours - start) / 0.03)
    if is_heated:
        outgassing = _simulate_outgassing(rng, hours, intensity)
        amplitude = (1 + relative_rise[outgassing.argmax()]) * 10 ** rng.uniform(-0.3, 0.9)
        relative_rise += amplitude * outgassing / outgassing.max()
    drift = _apply_low_pass(rng.normal(size=len(hours)), hours, 1.0)
    noise = rng.uniform(0.01, 0.06) * drift / drift.std() + rng.normal(0, rng.uniform(0.01, 0.08), len(hours))
    return 10 ** rng.uniform(-11, -8) * (1 + _apply_low_pass(relative_rise, hours, 0.01)) * np.exp(noise)


def _simulate_outgassing(rng: np.random.Generator, hours: np.ndarray, intensity: np.ndarray) -> np.ndarray:
    if rng.random() < 0.6:  # a component heats up over hours
        temperature = _apply_low_pass(intensity**2, hours, rng.uniform(0.7, 3))
        return np.expm1(rng.uniform(2, 6) * temperature / temperature.max())
    starts = rng.uniform(0.2, 0.8, rng.integers(1, 4)) * hours[-1]  # a loose contact heats intermittently
    active_counts = sum((hours > start) & (hours < start + rng.uniform(0.2, 1)) for start in starts)
    return _apply_low_pass(intensity * active_counts, hours, 0.1)


def _apply_low_pass(values: np.ndarray, hours: np.ndarray, time_constant_hours: float) -> np.ndarray:
    decay_factor = np.exp(-hours[1] / time_constant_hours)
    return lfilter([1 - decay_factor], [1, -decay_factor], values)
