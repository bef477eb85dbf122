"""Simulated losses around a jaw stop, in units of the baseline before it.

The shapes follow the paper's description. Their amplitudes and frequencies are assumptions.
"""

import numpy as np
from scipy.signal import lfilter

from lhcml_dist.learn.traces.spikes import WINDOW_SECONDS

_ELAPSED_SECONDS = WINDOW_SECONDS.clip(min=0)
_IS_AFTER_STOP = WINDOW_SECONDS >= 0


def simulate_alignment_spike(rng: np.random.Generator) -> np.ndarray:
    """Return the excess losses of a jaw that scrapes the halo: a spike that decays to a higher baseline."""
    decay = (1 + _ELAPSED_SECONDS / rng.uniform(0.05, 0.6)) ** -rng.uniform(1, 3)
    if rng.random() < 0.15:  # ringing
        decay *= 1 - rng.uniform(0.1, 0.5) * np.sin(np.pi * rng.uniform(4, 15) * _ELAPSED_SECONDS) ** 2
    final_level = 10 ** rng.uniform(-2, -0.8)
    return 10 ** rng.uniform(0.15, 2) * _IS_AFTER_STOP * (final_level + (1 - final_level) * decay)


def simulate_spurious_spike(rng: np.random.Generator) -> np.ndarray:
    """Return excess losses of another cause, with the jaw outside the halo."""
    cause, sample_count = rng.integers(4), len(WINDOW_SECONDS)
    decay = np.exp(-_ELAPSED_SECONDS / 10 ** rng.uniform(-1.2, 0)) * _IS_AFTER_STOP
    if cause == 0:  # vibration of the opposite jaw
        shape = decay * (1 - rng.uniform(0.4, 1) * np.sin(np.pi * rng.uniform(2, 15) * _ELAPSED_SECONDS) ** 2)
    elif cause == 1:  # a beam instability, with up to three later bursts
        burst_times = [0.0, *rng.uniform(0.3, 5, 3)]
        amplitudes = [1.0, *rng.uniform(0, 0.9, 3) * (rng.random(3) < 0.5)]
        shape = np.zeros(sample_count)
        for burst_time, amplitude in zip(burst_times, amplitudes, strict=True):
            shape += amplitude * np.exp(-np.abs(WINDOW_SECONDS - burst_time) / rng.uniform(0.03, 0.6))
    elif cause == 2:  # single-sample glitches
        shape = (WINDOW_SECONDS == 0) + rng.random(sample_count) * (rng.random(sample_count) < 0.004) * _IS_AFTER_STOP
    else:  # a kick, which decays to the previous baseline
        shape = decay
    return 10 ** rng.uniform(0, 1.8) * shape


def add_monitor_noise(rng: np.random.Generator, losses: np.ndarray) -> np.ndarray:
    """Multiply `losses` by log-normal white noise and a slow drift."""
    drift = lfilter([np.sqrt(1 - 0.997**2)], [1, -0.997], rng.normal(size=len(losses)))
    return losses * np.exp(rng.uniform(0.02, 0.06) * drift + rng.normal(0, rng.uniform(0.04, 0.2), len(losses)))
