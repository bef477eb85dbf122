"""Simulated events: muons in a drift-tube chamber, and the one-dimensional benchmark of the NPLM papers."""

import numpy as np

DRIFT_TUBE_COLUMNS = ("t1", "t2", "t3", "t4", "slope", "hits")
BENCHMARK_SIGNALS = ("tail", "bulk", "excess")

_CELL_WIDTH_MM = 42.0
_CELL_HEIGHT_MM = 13.0
_DRIFT_SPEED_MM_NS = 0.054
_RESOLUTION_NS = 5.0


def draw_drift_tubes(rng: np.random.Generator, size: int, cathode: float = 1.0, threshold: float = 1.0) -> np.ndarray:
    """Draw drift times in four staggered layers (ns), the track's angle from vertical (rad) and hits per second.

    `cathode` and `threshold` are fractions of the nominal voltages. The geometry and drift speed are those of
    CMS-type chambers; the strength of each fault is a modelling choice, not a measurement.
    """
    angle = np.arcsin(0.8 * (2 * rng.beta(2.5, 2.5, size) - 1))
    layers = np.arange(4)
    position = (
        rng.uniform(0, _CELL_WIDTH_MM, (size, 1))
        + np.tan(angle)[:, None] * _CELL_HEIGHT_MM * (layers - 1.5)
        + layers % 2 * _CELL_WIDTH_MM / 2
    )
    distance = np.abs(position % _CELL_WIDTH_MM - _CELL_WIDTH_MM / 2)
    # A low cathode voltage lowers the field, and so the drift speed, towards the cell's edge.
    times = distance / _DRIFT_SPEED_MM_NS * (1 + 0.16 * (1 - cathode) * (2 * distance / _CELL_WIDTH_MM) ** 2)
    # A low threshold fires earlier on each pulse and admits noise. Noise or a delta ray can precede the signal.
    noise = np.expm1(4 * (1 - threshold))
    times -= 4 * (1 - threshold)
    is_early = rng.random(times.shape) < 0.03 + 0.006 * noise
    times = np.where(is_early, times * rng.random(times.shape), times) + rng.normal(0, _RESOLUTION_NS, times.shape)
    hits = rng.poisson(rng.gamma(40, 3, size) + 2 * noise)
    return np.column_stack([times, angle + rng.normal(0, 0.01, size), hits])


def draw_benchmark_background(rng: np.random.Generator, size: int) -> np.ndarray:
    """Draw background events, with density 8 exp(-8x)."""
    return rng.exponential(1 / 8, (size, 1))


def draw_benchmark_batch(rng: np.random.Generator, expected: float, signal: str | None = None) -> np.ndarray:
    """Draw a Poisson number of background events, plus one of the three signals of arXiv:2204.02317."""
    signal_events = np.empty(0)
    if signal == "tail":
        signal_events = rng.normal(0.8, 0.02, rng.poisson(10))
    elif signal == "bulk":
        signal_events = rng.normal(0.2, 0.02, rng.poisson(90))
    elif signal == "excess":
        signal_events = rng.gamma(3, 1 / 8, rng.poisson(90))
    return rng.permutation(np.vstack([draw_benchmark_background(rng, rng.poisson(expected)), signal_events[:, None]]))
