"""Simulated Timber exports of the end of injection. The effects are standard; their magnitudes are assumed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.studies.lifetime.settings import LifetimeSimulation

KNOB_NAMES = ["LHC.B1:TUNE_H", "LHC.B1:TUNE_V", "LHC.B1:CHROMATICITY", "LHC.B1:OCTUPOLE_CURRENT"]
_LOWER_BOUNDS, NOMINAL_SETTINGS, _UPPER_BOUNDS = np.array(
    [[0.255, 0.275, 3, 5], [0.28, 0.31, 15, 45], [0.315, 0.33, 20, 60]]
)
_MIN_SEPARATION = 0.01
_KNOB_JITTER = np.array([6e-4, 6e-4, 0.5, 1])
_SAMPLING_SECONDS, _READINGS_PER_POINT, _FILLS_PER_FILE = 3, 20, 20
_RESONANCES = np.array(
    [
        (m, n, p)
        for m in range(11)
        for n in range(11 - m)
        for p in range(1, 5)
        if m + n >= 3 and np.gcd.reduce([m, n, p]) == 1
    ]
)


@dataclass(frozen=True)
class SimulatedMachine:
    strengths: np.ndarray
    """The strength of each resonance m Qx + n Qy = p."""
    min_damping: float
    """The damping below which the beam is unstable."""

    @classmethod
    def draw_random(cls, seed: int) -> SimulatedMachine:
        rng = np.random.default_rng([seed, 1])
        return cls(
            2.0 * 0.5 ** _RESONANCES[:, :2].sum(1) * rng.lognormal(0, 0.8, len(_RESONANCES)), rng.uniform(0.5, 0.8)
        )

    def compute_lifetime(self, settings: np.ndarray) -> np.ndarray:
        """Return hours. Chromaticity and octupoles spread the tunes over the resonances, and shrink the aperture."""
        spread = np.sqrt(0.003**2 + (2e-4 * settings[:, 2]) ** 2 + (5e-5 * settings[:, 3]) ** 2)
        distances = (settings[:, :2] @ _RESONANCES[:, :2].T - _RESONANCES[:, 2]) / np.hypot(*_RESONANCES[:, :2].T)
        resonance_loss_rate = np.exp(-((distances / spread[:, None]) ** 2) / 2) @ self.strengths
        return 1 / (
            0.025 + 0.015 * (settings[:, 2] / 15) ** 2 + 0.015 * (settings[:, 3] / 45) ** 2 + resonance_loss_rate
        )

    def is_unstable(self, settings: np.ndarray) -> np.ndarray:
        """Chromaticity and octupoles provide damping, which coupling reduces where the tunes are close."""
        squared_separation = (settings[:, 0] - settings[:, 1]) ** 2
        damping = 0.4 * settings[:, 2] / 15 + 0.6 * settings[:, 3] / 45
        return damping * squared_separation / (squared_separation + 0.006**2) < self.min_damping

    def find_optimum(self) -> np.ndarray:
        """Return the stable settings with the longest lifetime, subject to the minimum tune separation."""
        rng, best = np.random.default_rng(0), NOMINAL_SETTINGS[None]
        for step_size in (None, 0.05, 0.01, 0.002):
            candidates = best[rng.integers(len(best), size=40_000)]
            candidates = (
                rng.uniform(_LOWER_BOUNDS, _UPPER_BOUNDS, candidates.shape)
                if step_size is None
                else rng.normal(candidates, step_size * (_UPPER_BOUNDS - _LOWER_BOUNDS))
            )
            candidates = np.vstack([best, candidates.clip(_LOWER_BOUNDS, _UPPER_BOUNDS)])
            candidates = candidates[
                ~self.is_unstable(candidates) & (np.abs(candidates[:, 0] - candidates[:, 1]) >= _MIN_SEPARATION)
            ]
            best = candidates[np.argsort(-self.compute_lifetime(candidates))[:50]]
        return best[0]


def simulate(settings: LifetimeSimulation, output_directory: Path) -> dict[str, Any]:
    rng, machine, fills = np.random.default_rng(settings.seed), SimulatedMachine.draw_random(settings.seed), []
    for number in range(settings.fills + settings.scans):
        points = np.tile(rng.normal(NOMINAL_SETTINGS, _KNOB_JITTER), (5, 1))
        if number >= settings.fills:
            points = rng.uniform(_LOWER_BOUNDS, _UPPER_BOUNDS, (settings.points, len(KNOB_NAMES)))
            points[:, 2:] = points[0, 2:]
        fills.append(_simulate_fill(rng, machine, 7000 + number, points))
    (output_directory / "logs").mkdir()
    for start in range(0, len(fills), _FILLS_PER_FILE):
        path = output_directory / "logs" / f"fills_from_{7000 + start}.csv"
        pd.concat(fills[start : start + _FILLS_PER_FILE]).to_csv(
            path, index_label="Timestamp (UNIX_TIME)", float_format="%.8g"
        )
    truth = np.array([NOMINAL_SETTINGS, machine.find_optimum()])
    table = pd.DataFrame(truth, pd.Index(["nominal", "best"], name="point"), KNOB_NAMES)
    table.assign(lifetime=machine.compute_lifetime(truth)).to_csv(output_directory / "truth.csv")
    return {"data": "logs", "mode": "PRERAMP"}


def _simulate_fill(
    rng: np.random.Generator, machine: SimulatedMachine, number: int, points: np.ndarray
) -> pd.DataFrame:
    """Return the log of one fill: injections, one minute at each of `points`, and a dump."""
    knob_values = np.repeat(np.vstack([points[:1], points]), _READINGS_PER_POINT, 0)
    is_unstable = machine.is_unstable(knob_values)
    loss_rate = (1 + 0.3 * is_unstable) / machine.compute_lifetime(knob_values) * rng.lognormal(0, 0.08)
    loss_rate *= np.repeat(rng.lognormal(0, 0.05, len(points) + 1), _READINGS_PER_POINT)
    growth_rate = np.where(is_unstable, rng.uniform(2, 6), 0.15)
    intensity, emittance = (
        np.exp(np.append(0, slopes).cumsum() * _SAMPLING_SECONDS / 3600) for slopes in (-loss_rate, growth_rate)
    )
    intensity[:_READINGS_PER_POINT] *= np.ceil((1 + np.arange(_READINGS_PER_POINT)) / 5) / 4
    intensity, emittance = np.append(intensity, [0, 0]), np.append(emittance, [np.nan] * 2)
    times = (1_525_000_000 + 20_000 * (number - 7000) + _SAMPLING_SECONDS * np.arange(len(intensity))) * 10**6
    columns = {
        "HX:FILLN": pd.Series([number], times[:1]),
        "HX:BMODE": pd.Series(["INJPHYS", "PRERAMP", "BEAMDUMP"], times[[0, _READINGS_PER_POINT, -2]]),
        "LHC.BCTDC.A6R4.B1:BEAM_INTENSITY": pd.Series(rng.normal(2.5e14 * intensity, 2e9), times),
        "LHC.BSRT.5R4.B1:AVERAGE_EMITTANCE": pd.Series(2 * emittance * rng.normal(1, 0.001, len(times)), times),
    }
    change_times = times[: len(knob_values) : _READINGS_PER_POINT]
    columns |= {
        name: pd.Series(values, change_times).drop_duplicates()
        for name, values in zip(KNOB_NAMES, knob_values[::_READINGS_PER_POINT].T, strict=True)
    }
    return pd.DataFrame(columns)
