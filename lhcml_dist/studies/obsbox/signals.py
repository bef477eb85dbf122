"""Simulated bunch positions. Noise, offsets and amplitudes follow published records; the shapes are idealised."""

import numpy as np
from scipy.special import expit

SLOT_COUNT = 3564
EVENT_KINDS = ("growing", "saturating", "coupled", "ac_dipole", "injection")
_TUNES = {"H": 0.31, "V": 0.32}
_ABORT_GAP_START = 3443
_TRAIN_LENGTH = 48


def generate_filling_scheme(rng: np.random.Generator, bunch_count: int) -> np.ndarray:
    """Return the filled slots: trains before the abort gap, with kicker gaps that shrink as the ring fills."""
    max_gap = max(0, _ABORT_GAP_START - bunch_count) // (bunch_count // _TRAIN_LENGTH + 1)
    gap = min(int(rng.integers(7, 32)), max_gap)
    slots = np.arange(bunch_count) + np.arange(bunch_count) // _TRAIN_LENGTH * gap
    return slots + rng.integers(max(1, _ABORT_GAP_START - slots.max(initial=0)))


def generate_quiet_positions(rng: np.random.Generator, bunch_count: int, turn_count: int) -> np.ndarray:
    """Return counts with shape (bunch, turn): noise and an offset per bunch, a slow drift, and some orbit steps."""
    positions = rng.standard_normal((bunch_count, turn_count), np.float32)
    positions *= rng.uniform(9, 18) * rng.lognormal(0, 0.15, (bunch_count, 1)).astype(np.float32)
    positions += rng.uniform(250, 2800, (bunch_count, 1)).astype(np.float32)
    drift = rng.uniform(25, 50) * np.sin(np.linspace(0, rng.uniform(1, 9), turn_count) + rng.uniform(0, 7))
    positions += drift.astype(np.float32)
    for bunch in np.flatnonzero(rng.random(bunch_count) < 0.1):
        turn, step = rng.integers(turn_count), rng.normal(0, 150)
        positions[bunch, turn:] += step
        positions[bunch, turn : turn + 3] += 4 * step
    return positions


def add_event(
    rng: np.random.Generator, positions: np.ndarray, kind: str, plane: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """Add one event to `positions`. Return the affected rows, their peak mean |dx|, and the growth time in turns."""
    bunch_count, turn_count = positions.shape
    row_count = min(bunch_count, int(rng.integers(6, 13) if kind in ("coupled", "injection") else rng.integers(1, 4)))
    rows = rng.integers(bunch_count - row_count + 1) + np.arange(row_count)
    shape, growth_turns = _generate_burst_shape(rng, kind, turn_count)
    tune = _TUNES[plane] + rng.uniform(-0.04, 0.005)
    peaks = np.exp(rng.uniform(np.log(100), np.log(1400))) * rng.uniform(0.8, 1, row_count)
    for index, (row, peak) in enumerate(zip(rows, peaks, strict=True)):
        amplitude = peak / (4 / np.pi * np.sin(np.pi * tune))
        positions[row] += amplitude * shape * np.sin(2 * np.pi * tune * np.arange(turn_count) + 0.7 * index)
        if kind == "injection":
            positions[row, shape == 0] = 0
    return rows, peaks, growth_turns


def _generate_burst_shape(rng: np.random.Generator, kind: str, turn_count: int) -> tuple[np.ndarray, float]:
    """Return an amplitude with peak 1, and its growth time in turns. Durations scale with `turn_count`."""
    t, growth = np.arange(turn_count) / turn_count, rng.uniform(0.02, 0.05)
    if kind == "growing":  # until the record ends
        return np.exp((t - 1) / (2 * growth)), 2 * growth * turn_count
    if kind == "saturating":
        return expit((t - rng.uniform(0.25, 0.65)) / growth), growth * turn_count
    if kind == "coupled":  # ended by the damper or by losses
        elapsed = t - rng.uniform(0.25, 0.65)
        return np.exp(np.minimum(elapsed / growth, -elapsed / (growth * rng.uniform(1.2, 2)))), growth * turn_count
    if kind == "ac_dipole":  # ramps of 2000 turns around a plateau of 6600; one in five starts before the record
        start = rng.uniform(-0.06, -0.02) if rng.random() < 0.2 else rng.uniform(0.02, 0.8)
        return np.interp(t - start, np.array([0, 2000, 8600, 10600]) / 65536, [0, 1, 1, 0]), np.nan
    elapsed = t - rng.uniform(0.05, 0.8)
    return (elapsed >= 0) * np.exp(-np.abs(elapsed) / rng.uniform(0.01, 0.03)), np.nan
